//! Tells the keys whose values are redacted. `ferrotrace_secrets` has the list for `common`.

use crate::term::{Boxed, Constants, Env, Term};

/// No longer name is taken for one of the common secrets.
const MAX_NAME: usize = 64;

pub struct Secrets {
    keys: Constants,
    /// In lower case, and with no `_` or `-`.
    endings: Vec<String>,
}

impl Secrets {
    /// `None` if nothing is secret.
    pub fn new(keys: Vec<Term>, endings: Vec<String>) -> Option<Self> {
        let is_needed = !keys.is_empty() || !endings.is_empty();
        is_needed.then(|| Secrets { keys: Constants::new(keys), endings })
    }

    #[inline(never)]
    pub fn has<'a>(&self, env: Env<'a>, key: Term<'a>) -> bool {
        self.keys.terms().iter().any(|secret| key.is_identical(*secret))
            || !self.endings.is_empty() && self.has_ending(env, key)
    }

    fn has_ending<'a>(&self, env: Env<'a>, key: Term<'a>) -> bool {
        let mut buffer = [0; MAX_NAME + 1];
        let Some(name) = name(env, key, &mut buffer).filter(|name| name.len() <= MAX_NAME) else {
            return false;
        };
        self.endings.iter().any(|ending| {
            let mut letters = name.iter().rev().filter(|byte| !b"_-".contains(byte));
            let is_next = |wanted| letters.next().map(u8::to_ascii_lowercase) == Some(wanted);
            ending.bytes().rev().all(is_next)
        })
    }
}

/// The bytes of an atom, a binary or a string.
fn name<'a: 'b, 'b>(env: Env<'a>, key: Term<'a>, buffer: &'b mut [u8]) -> Option<&'b [u8]> {
    if key.atom().is_some() {
        env.atom_name(key, buffer)
    } else if key.is_cell() {
        let (mut length, mut rest) = (0, key);
        while !rest.is_nil() {
            let (character, tail) = env.cell(rest)?;
            *buffer.get_mut(length)? = character.small()?.try_into().ok()?;
            (length, rest) = (length + 1, tail);
        }
        Some(&buffer[..length])
    } else if let Boxed::Binary(bytes) = env.is_binary(key).then(|| env.boxed(key))? {
        Some(bytes)
    } else {
        None
    }
}
