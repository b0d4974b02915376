//! The atoms, identifiers and functions that a block defines, and that its events refer to by number.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::layout::bytes::{Input, Malformed, Result};
use crate::layout::wire::symbol;
use crate::term::{Function, Id, Term, external};

/// The most symbols that are remembered from block to block.
const MAX_CACHED: usize = 20_000;

/// Symbols by their bytes. Blocks define much the same ones, and sharing them saves their memory
/// and lets a fold know one by its address.
#[derive(Default)]
pub struct SymbolCache(FxHashMap<Box<[u8]>, Symbol>);

impl SymbolCache {
    pub fn symbol(&mut self, input: &mut Input) -> Result<Symbol> {
        let all = input.0;
        let (kind, bytes) = (input.byte()?, input.sized()?);
        let whole = &all[..all.len() - input.0.len()];
        if let Some(symbol) = self.0.get(whole) {
            return Ok(symbol.clone());
        }
        if self.0.len() == MAX_CACHED {
            self.0.clear();
        }
        let symbol = Symbol::parse(kind, bytes)?;
        self.0.extend((whole.len() < 200).then(|| (whole.into(), symbol.clone())));
        Ok(symbol)
    }
}

#[derive(Clone)]
pub enum Symbol {
    Atom(Arc<str>),
    Id(Arc<Id>),
    Function(Arc<Function>),
}

impl Symbol {
    pub fn parse(kind: u8, bytes: &[u8]) -> Result<Self> {
        match kind {
            symbol::TERM => match external::parse(bytes)? {
                Term::Atom(name) => Ok(Symbol::Atom(name)),
                Term::Id(id) => Ok(Symbol::Id(id)),
                _ => Err(Malformed),
            },
            symbol::FUNCTION => {
                let input = &mut Input(bytes);
                let (module, name) = (external::atom(input)?, external::atom(input)?);
                Ok(Symbol::Function(Arc::new(Function { module, name, arity: input.byte()? })))
            }
            _ => Err(Malformed),
        }
    }

    pub fn atoms(&self, visit: &mut dyn FnMut(&str)) {
        match self {
            Symbol::Atom(name) => visit(name),
            Symbol::Id(id) => visit(&id.node),
            Symbol::Function(function) => {
                visit(&function.module);
                visit(&function.name);
            }
        }
    }

    #[inline]
    pub fn function(symbols: &[Symbol], index: usize) -> Option<&Arc<Function>> {
        match symbols.get(index)? {
            Symbol::Function(function) => Some(function),
            _ => None,
        }
    }
}
