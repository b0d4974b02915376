//! Reads one block. A block decodes alone: it defines every name that its events use.

use std::ops::ControlFlow;

use super::event::{Body, Event};
use super::symbol::{Symbol, SymbolCache};
use super::term_decoder::TermDecoder;
use crate::kinds::Kind;
use crate::layout::bytes::{Input, Malformed, Result, ensure};
use crate::layout::wire::{MAX_SYMBOLS, head, symbol};
use crate::term::Term;
use crate::write::block_writer::{Namer, Word};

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
    pub fn parse(bytes: Vec<u8>, known: &mut SymbolCache) -> Result<Self> {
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

    /// Gives the events that follow, up to the time `last`, and then moves on as `advance` does.
    /// If `take` gives false, this breaks off at that event.
    #[inline(always)]
    pub fn run(
        &mut self,
        last: i64,
        mut take: impl FnMut(&Event) -> bool,
    ) -> ControlFlow<(), Result<bool>> {
        let mut at = self.at;
        loop {
            match self.after(at) {
                Ok(Some(next)) => at = next,
                ended => return ControlFlow::Continue(ended.map(|_| false)),
            }
            if at.time > last {
                self.at = at;
                return ControlFlow::Continue(Ok(true));
            } else if !take(&self.event_at(at)) {
                self.at = at;
                return ControlFlow::Break(());
            }
        }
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
