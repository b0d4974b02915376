//! Reads one block. A block decodes alone: it defines every name that its events use.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::bytes::{Input, Malformed, Result, ensure};
use crate::event::{Body, Event, Kind};
use crate::external;
use crate::term::{Function, Id, Term};
use crate::wire::{MAX_SYMBOLS, head, symbol};

/// The most symbols that are remembered from block to block.
const MAX_KNOWN: usize = 20_000;

/// Symbols by their bytes. Blocks define much the same ones, and sharing them saves their memory
/// and lets a fold know one by its address.
#[derive(Default)]
pub struct Known(HashMap<Box<[u8]>, Symbol>);

impl Known {
    fn symbol(&mut self, input: &mut Input) -> Result<Symbol> {
        let all = input.0;
        let (kind, bytes) = (input.byte()?, input.sized()?);
        let whole = &all[..all.len() - input.0.len()];
        if let Some(symbol) = self.0.get(whole) {
            return Ok(symbol.clone());
        }
        if self.0.len() == MAX_KNOWN {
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
    fn parse(kind: u8, bytes: &[u8]) -> Result<Self> {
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

/// A block, and a position in it.
pub struct Block {
    pub stream: u32,
    pub sequence: u64,
    pub symbols: Vec<Symbol>,
    bytes: Vec<u8>,
    /// Where the next event starts.
    at: usize,
    /// The current event, which `advance` has checked against the symbols.
    pub time: i64,
    kind: Kind,
    tracee: Option<Arc<Id>>,
    function: Option<usize>,
    body: Range<usize>,
}

impl Block {
    /// Positioned before the first event.
    pub fn parse(bytes: Vec<u8>, known: &mut Known) -> Result<Self> {
        let mut input = Input(&bytes);
        let stream = u32::from_le_bytes(input.array()?);
        let sequence = u64::from_le_bytes(input.array()?);
        let [time, _last] = input.times()?;
        let count = input.index()?;
        ensure(count <= MAX_SYMBOLS)?;
        let symbols = (0..count).map(|_| known.symbol(&mut input)).collect::<Result<_>>()?;
        let at = bytes.len() - input.0.len();
        let (kind, tracee, function, body) = (Kind::Other, None, None, 0..0);
        Ok(Block { stream, sequence, symbols, bytes, at, time, kind, tracee, function, body })
    }

    /// Roughly the memory that the block holds.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + 2 * self.bytes.len() + 128 * self.symbols.len()
    }

    /// Moves to the next event of a known kind. False at the end.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<bool> {
        let mut input = Input(&self.bytes[self.at..]);
        while let Ok(first) = input.byte() {
            if first & head::NEW_TRACEE != 0 {
                self.tracee = match self.symbols.get(input.index()?.wrapping_sub(1)) {
                    Some(Symbol::Id(id)) => Some(id.clone()),
                    _ => None,
                };
            }
            self.time = self.time.checked_add_unsigned(input.varint()?).ok_or(Malformed)?;
            if first & head::SHORT != 0 {
                let number = input.symbol()?;
                ensure(Symbol::function(&self.symbols, number).is_some())?;
                self.function = Some(number);
            } else {
                let number = input.sized()?.len();
                let end = self.bytes.len() - input.0.len();
                (self.function, self.body) = (None, end - number..end);
            }
            if let Some(&kind) = Kind::ALL.get(usize::from(first & head::KIND)) {
                (self.kind, self.at) = (kind, self.bytes.len() - input.0.len());
                return Ok(true);
            }
        }
        Ok(false)
    }

    #[inline(always)]
    pub fn event(&self) -> Event<'_> {
        let tracee = self.tracee.as_ref();
        let body = match self.function.and_then(|index| Symbol::function(&self.symbols, index)) {
            Some(function) => Body::Short(function),
            None => Body::Long(&self.bytes[self.body.clone()]),
        };
        Event { time: self.time, kind: self.kind, tracee, body, symbols: &self.symbols }
    }
}
