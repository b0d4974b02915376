//! Tells the keys whose values are redacted.

use ferrotrace_format::SecretNames;

use crate::term::{Boxed, Constants, Env, Term};

/// A longer string is taken for no name.
const NAME_BYTES: usize = 512;

pub struct Secrets {
    /// Those that have no name, or one that is not ASCII.
    keys: Constants,
    names: SecretNames,
}

impl Secrets {
    /// `None` if nothing is secret.
    pub fn new(keys: Vec<Term>, names: SecretNames) -> Option<Self> {
        let is_needed = !keys.is_empty() || !names.is_empty();
        is_needed.then(|| Secrets { keys: Constants::new(keys), names })
    }

    #[inline(never)]
    pub fn has<'a>(&self, env: Env<'a>, key: Term<'a>) -> bool {
        self.keys.terms().iter().any(|secret| key.is_identical(*secret))
            || name(env, key, &mut [0; NAME_BYTES]).is_some_and(|name| self.names.has(name))
    }
}

/// The bytes of an atom, a binary or a string. Only the ASCII among them is sure to be right.
fn name<'a: 'b, 'b>(
    env: Env<'a>,
    key: Term<'a>,
    buffer: &'b mut [u8; NAME_BYTES],
) -> Option<&'b [u8]> {
    if key.atom().is_some() {
        match env.atom_name(key, buffer).map(<[u8]>::len) {
            Some(length) => Some(&buffer[..length]),
            // It is not Latin-1, and the VM's text for it has quotes.
            None => key.text(NAME_BYTES, buffer).strip_suffix(b"'"),
        }
    } else if key.is_cell() {
        let (mut length, mut rest) = (0, key);
        while !rest.is_nil() {
            let (character, tail) = env.cell(rest)?;
            *buffer.get_mut(length)? = character.small()?.try_into().unwrap_or(u8::MAX);
            (length, rest) = (length + 1, tail);
        }
        Some(&buffer[..length])
    } else if let Boxed::Binary(bytes) = env.is_binary(key).then(|| env.boxed(key))? {
        Some(bytes)
    } else {
        None
    }
}

/// Whether the term is what follows a key and its value in the iterator of a map.
pub fn is_iterator<'a>(env: Env<'a>, next: Term<'a>) -> bool {
    next.is(crate::atoms::none())
        || env.tuple(next).is_some_and(|items| items.len() == 3)
        || env.cell(next).is_some_and(|(_, tail)| env.map_size(tail).is_some())
}
