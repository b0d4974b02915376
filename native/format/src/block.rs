//! Reads one block. A block decodes alone: it defines every name that its events use.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::block_writer::{Namer, Word};
use crate::bytes::{Input, Malformed, Result, ensure};
use crate::event::{Body, Event};
use crate::external;
use crate::kinds::Kind;
use crate::term::{Function, Id, Term};
use crate::term_decoder::TermDecoder;
use crate::wire::{MAX_SYMBOLS, head, symbol};

/// The most symbols that are remembered from block to block.
const MAX_KNOWN: usize = 20_000;

/// Symbols by their bytes. Blocks define much the same ones, and sharing them saves their memory
/// and lets a fold know one by its address.
#[derive(Default)]
pub struct Known(FxHashMap<Box<[u8]>, Symbol>);

impl Known {
    pub fn symbol(&mut self, input: &mut Input) -> Result<Symbol> {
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

/// Decodes the one term in [`crate::BlockWriter::fragment`]'s bytes, whose symbols were these words.
pub fn decode_fragment(bytes: &[u8], words: &[Word], namer: &impl Namer) -> Result<Term> {
    let symbol = |&word: &Word| {
        let mut name = Vec::new();
        namer.name(word, &mut name);
        Symbol::parse(symbol::TERM, &name)
    };
    let symbols = words.iter().map(symbol).collect::<Result<Vec<_>>>()?;
    TermDecoder::new(Input(bytes), &symbols).term()
}

/// An event's place in its block. `Block::after` has checked it against the bytes and symbols.
#[derive(Clone, Copy)]
pub struct Position {
    pub time: i64,
    kind: Kind,
    /// A symbol's number, which need not be that of a pid, or of any symbol.
    tracee: usize,
    /// A short event's symbol, or where a long one's body starts.
    body: usize,
    is_short: bool,
    /// Where the next event starts.
    end: usize,
}

/// A block, and a position in it.
pub struct Block {
    pub stream: u32,
    pub sequence: u64,
    pub symbols: Vec<Symbol>,
    pub at: Position,
    bytes: Vec<u8>,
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
        let end = bytes.len() - input.0.len();
        let (kind, tracee) = (Kind::Other, usize::MAX);
        let at = Position { time, kind, tracee, body: end, is_short: false, end };
        Ok(Block { stream, sequence, symbols, at, bytes })
    }

    /// Roughly the memory that the block holds.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + 2 * self.bytes.len() + 128 * self.symbols.len()
    }

    /// Moves to the next event of a known kind. False at the end.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<bool> {
        Ok(self.after(self.at)?.map(|next| self.at = next).is_some())
    }

    /// Gives the events that follow up to the time `last`, and then moves as `advance` does.
    #[inline(always)]
    pub fn run(&mut self, last: i64, mut take: impl FnMut(&Event)) -> Result<bool> {
        let mut at = self.at;
        while let Some(next) = self.after(at)? {
            at = next;
            if at.time > last {
                self.at = at;
                return Ok(true);
            }
            take(&self.event_at(at));
        }
        Ok(false)
    }

    #[inline(always)]
    fn after(
        &self,
        Position { mut time, mut tracee, end, .. }: Position,
    ) -> Result<Option<Position>> {
        let mut input = Input(&self.bytes[end..]);
        let offset = |input: &Input| self.bytes.len() - input.0.len();
        while let Ok(first) = input.byte() {
            if first & head::NEW_TRACEE != 0 {
                tracee = input.index()?.wrapping_sub(1);
            }
            time = time.checked_add_unsigned(input.short_varint()?).ok_or(Malformed)?;
            let is_short = first & head::SHORT != 0;
            let body = if is_short {
                let number = input.symbol()?;
                Symbol::function(&self.symbols, number).map(|_| number).ok_or(Malformed)?
            } else {
                let length = input.sized()?.len();
                offset(&input) - length
            };
            if let Some(&kind) = Kind::ALL.get(usize::from(first & head::KIND)) {
                return Ok(Some(Position {
                    time,
                    kind,
                    tracee,
                    body,
                    is_short,
                    end: offset(&input),
                }));
            }
        }
        Ok(None)
    }

    #[inline(always)]
    pub fn event(&self) -> Event<'_> {
        self.event_at(self.at)
    }

    #[inline(always)]
    fn event_at(&self, at: Position) -> Event<'_> {
        let tracee = match self.symbols.get(at.tracee) {
            Some(Symbol::Id(id)) => Some(id),
            _ => None,
        };
        let body = match at.is_short.then(|| Symbol::function(&self.symbols, at.body)).flatten() {
            Some(function) => Body::Short(function),
            None => Body::Long(&self.bytes[at.body..at.end]),
        };
        Event { time: at.time, kind: at.kind, tracee, body, symbols: &self.symbols }
    }
}
