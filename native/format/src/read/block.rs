//! Reads one block. A block decodes alone: it defines every name that its events use.

use std::ops::ControlFlow;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::event::{Contents, Event, Events};
use super::position::{self, AT_A_TIME, Position};
use super::symbol::{Symbol, SymbolCache};
use super::term_decoder::TermDecoder;
use crate::layout::bytes::{Input, Result, ensure};
use crate::layout::wire::{MAX_SYMBOLS, symbol};
use crate::term::Term;
use crate::write::block_writer::{Namer, Word};

/// The number of the next block that any reader parses.
static NEXT_NUMBER: AtomicU32 = AtomicU32::new(1);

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

/// A block, and a position in it.
pub struct Block {
    pub stream: u32,
    pub sequence: u64,
    pub contents: Contents,
    /// That of the current event.
    pub at: Position,
    /// Those from `next` on follow it.
    found: Vec<Position>,
    next: usize,
    /// Whether the bytes after those follow the format, as far as is known.
    rest: Result<()>,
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
        let mut symbols = Vec::with_capacity(count.min(input.0.len()));
        for _ in 0..count {
            symbols.push(known.symbol(&mut input)?);
        }
        let at = Position::before(time, (bytes.len() - input.0.len()) as u32);
        // An event takes at least three bytes.
        let found = Vec::with_capacity(AT_A_TIME.min(1 + bytes.len() / 3));
        let contents = Contents { number: NEXT_NUMBER.fetch_add(1, Relaxed), symbols, bytes };
        Ok(Block { stream, sequence, contents, at, found, next: 0, rest: Ok(()) })
    }

    /// Roughly the memory that the block holds. It does not change as its events are taken.
    pub fn weight(&self) -> usize {
        let Contents { bytes, symbols, .. } = &self.contents;
        size_of::<Self>()
            + 2 * bytes.len()
            + 128 * symbols.len()
            + size_of::<Position>() * self.found.capacity()
    }

    /// Finds more events if all that were found are used up. False at the end.
    #[inline(always)]
    fn has_more(&mut self) -> Result<bool> {
        if self.next == self.found.len() && self.rest.is_ok() {
            let Contents { bytes, symbols, .. } = &self.contents;
            (self.next, self.rest) = (0, position::find(bytes, symbols, self.at, &mut self.found));
        }
        if self.next < self.found.len() { Ok(true) } else { self.rest.map(|()| false) }
    }

    /// Moves to the next event of a known kind. False at the end.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<bool> {
        let has_more = self.has_more()?;
        if has_more {
            (self.at, self.next) = (self.found[self.next], self.next + 1);
        }
        Ok(has_more)
    }

    /// Gives the events that follow, up to the time `last`, and then moves on as `advance` does.
    /// If `take` gives false, this breaks off at the last event that it took. Else it has to take all.
    #[inline(always)]
    pub fn run(
        &mut self,
        last: i64,
        mut take: impl FnMut(&mut Events) -> bool,
    ) -> ControlFlow<(), Result<bool>> {
        while self.has_more() == Ok(true) && self.found[self.next].time <= last {
            let ahead = &self.found[self.next..];
            let due = ahead.partition_point(|position| position.time <= last);
            let mut events = Events { positions: ahead[..due].iter(), contents: &self.contents };
            let goes_on = take(&mut events);
            self.next += due - events.positions.len();
            self.at = self.found[..self.next].last().copied().unwrap_or(self.at);
            if !goes_on {
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(self.advance())
    }

    #[inline(always)]
    pub fn event(&self) -> Event<'_> {
        Event::new(&self.at, &self.contents)
    }
}
