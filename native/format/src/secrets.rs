//! The names of the keys whose values are kept out of a trace, and taking such values out afterwards.

use std::borrow::Cow;

use crate::bytes::Result;
use crate::event::{Event, Parts};
use crate::kinds::RecordKind;
use crate::term::{CutKind, Term};

/// Under `common`, a key is secret if its name ends in one of these. Case, `_` and `-` do not count.
const COMMON: &str = "password passwordconfirmation passwordhash passwd passphrase secret secretkey \
    secretkeybase privatekey accesskey apikey token authorization credentials cookie cookies session \
    creditcard cardnumber cvv ssn";
/// Only so many bytes at the end of a name are looked at.
const MAX_NAME: usize = 255;

/// Tells secret keys by their names.
#[derive(Default, Clone)]
pub struct SecretNames {
    names: Vec<String>,
    endings: Vec<&'static str>,
}

impl SecretNames {
    /// These names in any letter case, and with `has_common` the usual ones too.
    pub fn new(names: Vec<String>, has_common: bool) -> Self {
        SecretNames { names, endings: COMMON.split(' ').filter(|_| has_common).collect() }
    }

    /// Whether no name is secret.
    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.endings.is_empty()
    }

    /// Whether the name is secret. This allocates nothing, so a callback may call it.
    pub fn has(&self, name: &[u8]) -> bool {
        let has_ending = |ending: &&str| {
            let mut letters = name.iter().rev().take(MAX_NAME).filter(|byte| !b"_-".contains(byte));
            let is_next = |wanted| letters.next().map(u8::to_ascii_lowercase) == Some(wanted);
            ending.bytes().rev().all(is_next)
        };
        self.names.iter().any(|secret| secret.as_bytes().eq_ignore_ascii_case(name))
            || self.endings.iter().any(has_ending)
    }

    /// The parts of an event, with every secret value redacted as by [`Self::scrub`].
    pub fn scrubbed(&self, event: &Event, found: &mut impl FnMut(String)) -> Result<Parts> {
        let mut parts = event.parts()?;
        if parts.record_kind() == Some(RecordKind::Updated) {
            self.scrub_changes(&mut parts.message);
        }
        let Parts { label, message, extra, match_result, .. } = &mut parts;
        let terms = [label, extra, match_result].into_iter().flatten().chain([message]);
        terms.for_each(|term| self.scrub(term, found));
        Ok(parts)
    }

    /// The spec of an update can have a secret in a pattern, as text or as a match spec.
    fn scrub_changes(&self, data: &mut Term) {
        let mut is_named = false;
        data.each(&mut |term| {
            let text = name(term).unwrap_or_default();
            is_named |= self.has(text.as_bytes()) || self.scrub_text(&text).is_some();
        });
        if let (true, Term::Map(pairs)) = (is_named, data) {
            let changes = pairs.iter_mut().filter(|(key, _)| key.as_atom() == Some("changes"));
            changes.for_each(|(_, changes)| *changes = redacted());
        }
    }

    /// Redacts every value that stands under a secret key, in a map, a pair or a map's iterator.
    /// `found` hears the key of each that had anything to hide.
    pub fn scrub(&self, term: &mut Term, found: &mut impl FnMut(String)) {
        match term {
            Term::Map(pairs) => {
                pairs.iter_mut().for_each(|(key, value)| self.scrub_pair(key, value, found));
            }
            Term::Tuple(items) => match &mut items[..] {
                [key, value] => self.scrub_pair(key, value, found),
                [key, value, next] if is_iterator(next) => {
                    self.scrub_pair(key, value, found);
                    self.scrub(next, found);
                }
                items => items.iter_mut().for_each(|item| self.scrub(item, found)),
            },
            Term::List(items) | Term::Improper(items) => {
                items.iter_mut().for_each(|item| self.scrub(item, found));
            }
            Term::Cut(cut) => self.scrub(&mut cut.prefix, found),
            _ => {}
        }
    }

    fn scrub_pair(&self, key: &mut Term, value: &mut Term, found: &mut impl FnMut(String)) {
        self.scrub(key, found);
        let Some(name) = name(key).filter(|name| self.has(name.as_bytes())) else {
            return self.scrub(value, found);
        };
        let is_empty = match value {
            Term::Cut(cut) => cut.prefix == Term::Binary([].into()),
            Term::Atom(name) => matches!(&**name, "nil" | "undefined"),
            Term::List(items) => items.is_empty(),
            Term::Map(pairs) => pairs.is_empty(),
            _ => false,
        };
        if !is_empty {
            found(name.into());
        }
        *value = redacted();
    }

    /// The text of a spec or of options, up to its first bracket, if a secret key is named in a pattern.
    pub fn scrub_text(&self, text: &str) -> Option<String> {
        let (before, patterns) = text.split_at(text.find(['(', '{'])?);
        let is_mark = |character: char| !character.is_alphanumeric() && !"_-".contains(character);
        let is_named = patterns.split(is_mark).any(|word| self.has(word.as_bytes()));
        is_named.then(|| format!("{before}…"))
    }
}

fn redacted() -> Term {
    Term::cut(CutKind::Redacted, Term::Binary([].into()), None)
}

/// The text of an atom, a binary or a string.
fn name(term: &Term) -> Option<Cow<'_, str>> {
    let character = |code: &Term| char::from_u32(code.as_integer()?.try_into().ok()?);
    match term {
        Term::Atom(name) => Some(Cow::Borrowed(name)),
        Term::Binary(bytes) => Some(String::from_utf8_lossy(bytes)),
        Term::List(codes) => {
            codes.iter().map(character).collect::<Option<String>>().map(Cow::Owned)
        }
        _ => None,
    }
}

/// Whether the term is what follows a key and its value in the iterator of a map.
fn is_iterator(next: &Term) -> bool {
    match next {
        Term::Atom(name) => &**name == "none",
        Term::Tuple(items) => items.len() == 3,
        Term::Improper(items) => matches!(items[..], [_, Term::Map(_) | Term::Cut(_)]),
        // What was cut could have been any of these.
        Term::Cut(cut) => matches!(cut.kind, CutKind::Tuple | CutKind::List),
        _ => false,
    }
}
