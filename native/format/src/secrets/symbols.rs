//! A block's symbols, each of which is judged once for all of the block's events.

use std::ops::Range;

use super::code::SecretPlaces;
use super::edits::Edits;
use super::values::SecretValues;
use crate::layout::bytes::{Input, Result, ensure, varint};
use crate::layout::wire::{MAX_SYMBOLS, symbol};
use crate::read::symbol::{Symbol, SymbolCache};
use crate::term::external;

/// What an atom, a pid or a function means for the terms around it.
#[derive(Default, Clone, Copy)]
pub struct Verdict {
    /// An atom's name, or a function's, is a secret key.
    pub is_key: bool,
    /// A record of this name has a secret field, or this function has a secret argument.
    pub has_secret_places: bool,
    pub is_cookie: bool,
    /// Whether a term that stays has it.
    pub is_kept: bool,
    /// Whether a call of this function has had arguments.
    pub was_called: bool,
}

pub struct Symbols {
    pub all: Vec<Symbol>,
    pub verdicts: Vec<Verdict>,
    /// Where each is defined in the block.
    places: Vec<Range<usize>>,
}

impl Symbols {
    /// `input` is the rest of a block of `size` bytes, from the count of its symbols on.
    pub fn read(
        input: &mut Input,
        size: usize,
        cache: &mut SymbolCache,
        values: &SecretValues,
        code: &SecretPlaces,
    ) -> Result<Self> {
        let count = input.index()?;
        ensure(count <= MAX_SYMBOLS)?;
        let mut symbols = Symbols { all: Vec::new(), verdicts: Vec::new(), places: Vec::new() };
        for _ in 0..count {
            let start = size - input.0.len();
            let symbol = cache.symbol(input)?;
            symbols.places.push(start..size - input.0.len());
            symbols.verdicts.push(judge(&symbol, values, code));
            symbols.all.push(symbol);
        }
        Ok(symbols)
    }

    /// Takes the names out of the atoms that only hidden terms had.
    pub fn erase_hidden(&self) -> Edits {
        let (mut edits, mut blank) = (Edits::default(), Vec::new());
        external::write_atom("", &mut blank);
        for ((symbol, verdict), place) in self.all.iter().zip(&self.verdicts).zip(&self.places) {
            if matches!(symbol, Symbol::Atom(_)) && !verdict.is_kept {
                edits.replace(place.clone(), |out| {
                    out.push(symbol::TERM);
                    out.extend(varint(blank.len() as u64));
                    out.extend(&blank);
                });
            }
        }
        edits
    }
}

pub fn judge_atom(name: &[u8], values: &SecretValues, code: &SecretPlaces) -> Verdict {
    Verdict {
        is_key: values.names.has(name),
        has_secret_places: !code.records(name).is_empty(),
        is_cookie: values.is_cookie(name),
        ..Verdict::default()
    }
}

fn judge(symbol: &Symbol, values: &SecretValues, code: &SecretPlaces) -> Verdict {
    match symbol {
        Symbol::Atom(name) => judge_atom(name.as_bytes(), values, code),
        Symbol::Function(function) => Verdict {
            is_key: values.names.has(function.name.as_bytes()),
            has_secret_places: !code.arguments(function).is_empty(),
            ..Verdict::default()
        },
        Symbol::Id(_) => Verdict::default(),
    }
}
