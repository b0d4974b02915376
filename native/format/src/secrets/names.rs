//! Tells the keys whose values are secret. This is the only list of them.

use crate::term::Term;

/// Under `common`, a key is secret if its name ends in one of these. Case, `_` and `-` do not count.
const COMMON: [&str; 25] = [
    "password",
    "passwordconfirmation",
    "passwordhash",
    "passwd",
    "passphrase",
    "secret",
    "secrets",
    "secretkey",
    "secretkeybase",
    "privatekey",
    "accesskey",
    "apikey",
    "signingkey",
    "encryptionkey",
    "masterkey",
    "token",
    "jwt",
    "authorization",
    "credentials",
    "cookie",
    "cookies",
    "creditcard",
    "cardnumber",
    "cvv",
    "ssn",
];
/// These are common too, but often have a plain word under them, such as `guest`.
const SESSIONS: [&str; 2] = ["session", "sessionid"];
/// A longer text is no key's name.
pub const MAX_NAME: usize = 255;
/// Each key is compared with all of them.
const MAX_NAMES: usize = 256;

/// What the option `redact` names.
#[derive(Debug, Default, Clone)]
pub struct SecretNames {
    names: Vec<String>,
    has_common: bool,
    /// Keys that are no names, and strings beyond ASCII, which are compared as terms.
    pub(super) terms: Vec<Term>,
}

/// The last letters of a name in lower case, without `_` and `-`.
struct Ending {
    letters: [u8; Self::LENGTH],
    start: usize,
}

impl Ending {
    const LENGTH: usize = 20;

    fn of(name: &[u8]) -> Self {
        let mut ending = Ending { letters: [0; Self::LENGTH], start: Self::LENGTH };
        let letters = name.iter().rev().take(MAX_NAME).filter(|byte| !b"_-".contains(byte));
        for letter in letters.take(Self::LENGTH) {
            ending.start -= 1;
            ending.letters[ending.start] = letter.to_ascii_lowercase();
        }
        ending
    }

    fn is_among(&self, endings: &[&str]) -> bool {
        let letters = &self.letters[self.start..];
        let last = letters.last_chunk::<2>();
        endings.iter().map(|ending| ending.as_bytes()).any(|ending| {
            // Nearly every name fails this first, which takes no call.
            ending.last_chunk() == last && letters.ends_with(ending)
        })
    }
}

impl SecretNames {
    /// These names in any letter case, and with `has_common` the usual ones too.
    pub fn new(names: Vec<String>, has_common: bool) -> Self {
        SecretNames { names, has_common, terms: Vec::new() }
    }

    /// Adds keys of any type.
    pub fn with_terms(self, terms: Vec<Term>) -> Self {
        SecretNames { terms, ..self }
    }

    /// Under `common`, adds a name that the program itself calls secret. False if that changes nothing.
    pub(super) fn declare(&mut self, name: String) -> bool {
        let is_new = self.has_common && self.names.len() < MAX_NAMES && !self.has(name.as_bytes());
        self.names.extend(is_new.then_some(name));
        is_new
    }

    /// Whether no key is secret.
    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.terms.is_empty() && !self.has_common
    }

    pub(super) fn has_common(&self) -> bool {
        self.has_common
    }

    /// Whether the name is secret. A form's `user[password]` counts by its last part.
    pub fn has(&self, name: &[u8]) -> bool {
        if self.names.iter().any(|secret| secret.as_bytes().eq_ignore_ascii_case(name)) {
            return true;
        }
        if let Some(inner) = name.strip_suffix(b"]") {
            let start = inner.iter().rposition(|&byte| byte == b'[');
            return start.is_some_and(|at| !inner.ends_with(b"]") && self.has(&inner[at + 1..]));
        }
        self.has_common && {
            let ending = Ending::of(name);
            ending.is_among(&COMMON) || ending.is_among(&SESSIONS)
        }
    }

    /// The text of a spec or of options, up to its first bracket, if a pattern in it names a secret key.
    /// All patterns go, as a guard can have the value too.
    pub(super) fn without_patterns(&self, text: &str) -> Option<String> {
        let (before, patterns) = text.split_at(text.find(['(', '{'])?);
        let is_mark = |character: char| !character.is_alphanumeric() && !"_-".contains(character);
        let is_named = patterns.split(is_mark).any(|word| self.has(word.as_bytes()));
        is_named.then(|| format!("{before}…"))
    }
}

/// Whether a secret key is one that names a session.
pub(super) fn is_session(name: &[u8]) -> bool {
    Ending::of(name).is_among(&SESSIONS)
}

/// Whether a secret key is an HTTP header whose value has spaces in it.
pub(super) fn is_header(name: &[u8]) -> bool {
    Ending::of(name).is_among(&["authorization", "cookie"])
}
