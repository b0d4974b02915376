//! Appends events to a block. This is the hot path: within its [`Shape`] it never allocates.
//!
//! The writer knows atoms, pids and ports only as machine words. They get their names when the
//! block is encoded, which happens on another thread.

mod draft;
mod early;
mod output;
mod terms;
mod words;

use std::collections::TryReserveError;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::kinds::Kind;
use crate::layout::bytes::varint;
use crate::layout::wire::{field, head, symbol};
use crate::records::RecordKind;

pub use draft::Cursor;
use early::EarlyWords;
use output::Output;
pub use words::{FunctionKey, Namer, Word};

/// For a block that has no symbols.
pub struct Nameless;

impl Namer for Nameless {
    fn name(&self, _: Word, _: &mut Vec<u8>) {}
}

/// The sizes of a block.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    /// The block is full at this many bytes of events.
    pub bytes: usize,
    /// The budget for the terms of one event.
    pub term_bytes: usize,
    /// How many atoms and pids one event may add. Past them its terms are cut.
    pub event_symbols: usize,
}

impl Shape {
    /// What an atom or pid counts for in an event's budget, whether or not it is new to the block.
    pub const SYMBOL_COST: usize = 4;
    /// An event's outline survives any budget: up to 255 arguments, and a few other parts.
    const PARTS: usize = 270;

    fn symbols(self) -> usize {
        (self.bytes / 32).max(16)
    }

    fn byte_room(self) -> usize {
        self.bytes + self.term_bytes + 16 * Self::PARTS
    }

    fn symbol_room(self) -> usize {
        self.symbols() + self.event_symbols + Self::PARTS
    }

    fn buckets(self) -> usize {
        self.symbols().next_power_of_two()
    }

    /// All the memory of one block.
    pub fn memory(self) -> usize {
        size_of::<BlockWriter>()
            + self.byte_room()
            + output::MAX_ROOM
            + self.symbol_room() * size_of::<Entry>()
            + self.buckets() * size_of::<Bucket>()
    }
}

/// Which optional parts a long event has. Its terms follow in this order, after the message.
#[derive(Default, Clone, Copy)]
#[allow(missing_docs)]
pub struct Fields {
    pub extra: bool,
    pub match_result: bool,
    pub scheduler: bool,
    /// This call's result will be traced.
    pub returns: bool,
    /// A match result that is a function's symbol, or `undefined`. It has no term.
    pub caller: Option<Option<u32>>,
    /// This `in` is on a dirty I/O scheduler.
    pub dirty_io: bool,
}

/// A place to go back to, inside one event.
#[derive(Clone, Copy)]
pub struct Checkpoint(usize, usize);

/// A function, or with a zero `name` the single word in `module`.
#[derive(Clone, Copy)]
struct Entry {
    module: Word,
    name: Word,
    arity: u32,
    calls: u32,
}

/// The two symbols that last hashed here. They are hints, checked against the table, so they need
/// no clearing; a symbol that falls out is defined again.
type Bucket = [u32; 2];

/// A block being filled.
pub struct BlockWriter {
    bytes: Output,
    symbols: Vec<Entry>,
    buckets: Vec<Bucket>,
    early: EarlyWords,
    shape: Shape,
    tracee: Word,
    last_time: i64,
    first_time: i64,
    /// Where the open long event's body starts.
    body: usize,
    /// The bytes that are left for a long event's length: two, if the last one needed more than one.
    length_bytes: usize,
    stream: u32,
    sequence: u64,
}

impl BlockWriter {
    /// Reserves all the memory that the block will use, and touches none of it.
    pub fn new(shape: Shape) -> Result<Self, TryReserveError> {
        fn reserved<T>(count: usize) -> Result<Vec<T>, TryReserveError> {
            let mut items = Vec::new();
            items.try_reserve_exact(count).map(|()| items)
        }
        Ok(BlockWriter {
            bytes: Output::new(shape.byte_room())?,
            symbols: reserved(shape.symbol_room())?,
            buckets: reserved(shape.buckets())?,
            early: EarlyWords::new(),
            shape,
            tracee: 0,
            last_time: 0,
            first_time: 0,
            body: 0,
            length_bytes: 1,
            stream: 0,
            sequence: 0,
        })
    }

    /// Empties the block, for events from `time` on. Call this before the first event.
    pub fn start(&mut self, stream: u32, sequence: u64, time: i64) {
        self.rewind(Checkpoint(0, 0));
        self.buckets.resize(self.shape.buckets(), [0; 2]);
        (self.stream, self.sequence, self.tracee) = (stream, sequence, 0);
        (self.first_time, self.last_time) = (time, time);
    }

    /// Whether the block has reached its size. Until then the biggest event still fits.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes.size() >= self.shape.bytes || self.symbols.len() >= self.shape.symbols()
    }

    /// From this symbol on, there is room only for those of the open event's outline.
    #[inline]
    pub fn symbol_limit(&self) -> u32 {
        (self.shape.symbol_room() - Shape::PARTS) as u32
    }

    /// Whether the last few symbols are all that is left, and those are for the VM's own parts.
    #[inline]
    pub fn is_out_of_symbols(&self) -> bool {
        self.symbols.len() + 8 >= self.shape.symbol_room()
    }

    /// The bytes of events so far.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.bytes.size()
    }

    /// All that was written since `start`, for a block that is used to encode one term.
    #[inline]
    pub fn fragment(&self) -> &[u8] {
        self.bytes.written()
    }

    /// The times of the first and the last event.
    pub fn span(&self) -> (i64, i64) {
        (self.first_time, self.last_time)
    }

    #[inline(always)]
    fn intern(&mut self, module: Word, name: Word, arity: u32) -> u32 {
        let mixed =
            (module ^ name.rotate_left(24) ^ u64::from(arity)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let at = (mixed >> 40) as usize & self.buckets.len().wrapping_sub(1);
        let bucket = self.buckets[at];
        for index in bucket {
            let entry = self.symbols.get(index as usize);
            if entry.is_some_and(|e| {
                e.module == module && e.name == name && (name == 0 || e.arity == arity)
            }) {
                return index;
            }
        }
        self.define(at, Entry { module, name, arity, calls: 0 })
    }

    #[cold]
    fn define(&mut self, at: usize, entry: Entry) -> u32 {
        let index = self.symbols.len() as u32;
        self.symbols.push(entry);
        self.buckets[at] = [index, self.buckets[at][0]];
        index
    }

    /// The symbol of an atom, local pid or local port.
    #[inline(always)]
    pub fn word_symbol(&mut self, word: Word) -> u32 {
        self.early_symbol(word).unwrap_or_else(|| self.intern_word(word))
    }

    /// The same for most of the words that the block has had from its start. It defines none.
    #[inline(always)]
    pub fn early_symbol(&self, word: Word) -> Option<u32> {
        self.early.find(word)
    }

    #[inline(never)]
    fn intern_word(&mut self, word: Word) -> u32 {
        let symbol = self.intern(word, 0, 0);
        self.early.remember(word, symbol);
        symbol
    }

    /// A function's symbol.
    #[inline(always)]
    pub fn function(&mut self, key: FunctionKey) -> u32 {
        self.intern(key.module, key.name, key.arity.into())
    }

    /// A function's symbol, counting one call to it.
    #[inline(always)]
    pub fn called(&mut self, key: FunctionKey) -> u32 {
        let index = self.function(key);
        self.symbols[index as usize].calls += 1;
        index
    }

    /// The calls counted since `start`. A function can come more than once.
    pub fn calls(&self) -> impl Iterator<Item = (FunctionKey, u32)> {
        self.symbols.iter().filter(|entry| entry.calls > 0).map(|entry| {
            let &Entry { module, name, arity, calls } = entry;
            (FunctionKey { module, name, arity: arity as u8 }, calls)
        })
    }

    /// The atoms, pids and ports that the block names. One can come more than once.
    pub fn words(&self) -> impl Iterator<Item = Word> {
        self.symbols.iter().filter(|entry| entry.name == 0).map(|entry| entry.module)
    }

    /// The modules of the functions that the block names. One can come more than once.
    pub fn modules(&self) -> impl Iterator<Item = Word> {
        self.symbols.iter().filter(|entry| entry.name != 0).map(|entry| entry.module)
    }

    /// Zero is no tracee. A time before the last event's is moved up to it.
    #[inline(always)]
    fn head(&mut self, first: u8, tracee: Word, time: i64) {
        let time = time.max(self.last_time);
        let elapsed = time.abs_diff(std::mem::replace(&mut self.last_time, time));
        if tracee == self.tracee {
            self.bytes.tagged(Some(first), elapsed);
        } else {
            self.change_tracee(first, tracee);
            self.bytes.varint(elapsed);
        }
    }

    fn change_tracee(&mut self, first: u8, tracee: Word) {
        self.tracee = tracee;
        self.bytes.push([first | head::NEW_TRACEE]);
        let number = if tracee == 0 { 0 } else { self.word_symbol(tracee) + 1 };
        self.bytes.varint(number.into());
    }

    /// A whole event that holds only a function's name.
    #[inline(always)]
    pub fn short(&mut self, kind: Kind, tracee: Word, time: i64, function: u32) {
        self.head(kind as u8 | head::SHORT, tracee, time);
        self.bytes.varint(function.into());
    }

    /// Opens a long event. Its terms follow, then [`Self::finish`].
    #[inline(always)]
    pub fn begin(&mut self, kind: Kind, tracee: Word, time: i64, fields: Fields) {
        self.head(kind as u8, tracee, time);
        let flags = (u8::from(fields.extra) * field::EXTRA)
            | (u8::from(fields.match_result) * field::MATCH_RESULT)
            | (u8::from(fields.scheduler) * field::SCHEDULER)
            | (u8::from(fields.returns) * field::RETURNS)
            | (u8::from(fields.dirty_io) * field::DIRTY_IO)
            | (u8::from(fields.caller.is_some()) * field::CALLER);
        self.body = self.bytes.size() + self.length_bytes;
        self.bytes.push_first([0, flags, flags], self.length_bytes + 1);
        if let Some(caller) = fields.caller {
            self.bytes.varint(caller.map_or(0, |index| u64::from(index) + 1));
        }
    }

    /// Closes a long event by filling in its length. The event has to be moved if `begin` left too
    /// little room for that. If it left too much, the varint ends in a zero.
    #[inline(always)]
    pub fn finish(&mut self) {
        let (body, room) = (self.body, self.length_bytes);
        let bytes = self.bytes.written_mut();
        let length = bytes.len() - body;
        if room == 2 {
            bytes[body - 2] = length as u8 | 0x80;
        }
        let last = length >> (7 * (room - 1));
        bytes[body - 1] = last as u8;
        if last >= 0x80 {
            self.lengthen(last >> 7);
        }
        self.length_bytes = if length < 0x80 { 1 } else { 2 };
    }

    /// Goes on with the varint that stands before the open event's body.
    #[inline(never)]
    fn lengthen(&mut self, rest: usize) {
        let end = self.bytes.size();
        self.bytes.written_mut()[self.body - 1] |= 0x80;
        self.bytes.varint(rest as u64);
        let more = self.bytes.size() - end;
        self.bytes.written_mut()[self.body..].rotate_right(more);
    }

    /// Where the writer is now.
    #[inline]
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint(self.bytes.size(), self.symbols.len())
    }

    /// Takes back the terms written since the checkpoint.
    #[inline]
    pub fn rewind(&mut self, checkpoint: Checkpoint) {
        self.early.truncate(checkpoint.1, self.symbols.len());
        self.bytes.set_size(checkpoint.0);
        self.symbols.truncate(checkpoint.1);
    }

    /// Runs `write`, which writes whole events. If it panics, the block is left as it was, and
    /// the result is false.
    #[inline(always)]
    pub fn attempt(&mut self, write: impl FnOnce(&mut Self)) -> bool {
        let (checkpoint, tracee, last_time) = (self.checkpoint(), self.tracee, self.last_time);
        let is_written = catch_unwind(AssertUnwindSafe(|| write(self))).is_ok();
        if !is_written {
            self.rewind(checkpoint);
            (self.tracee, self.last_time) = (tracee, last_time);
        }
        is_written
    }

    /// A whole gap record: from `time` on, `count` events are missing.
    pub fn gap(&mut self, time: i64, count: u64, cause: &str) {
        self.begin(Kind::Record, 0, time, Fields::default());
        self.atom(RecordKind::Gap.name());
        self.map(2);
        self.atom("count");
        self.integer(count as i64);
        self.atom("cause");
        self.atom(cause);
        self.finish();
    }

    /// Appends the finished block, as the payload of a frame.
    pub fn encode(&self, namer: &impl Namer, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.stream.to_le_bytes());
        out.extend_from_slice(&self.sequence.to_le_bytes());
        out.extend_from_slice(&self.first_time.to_le_bytes());
        out.extend_from_slice(&self.last_time.to_le_bytes());
        out.extend(varint(self.symbols.len() as u64));
        let mut definition = Vec::new();
        for entry in &self.symbols {
            definition.clear();
            namer.name(entry.module, &mut definition);
            if entry.name != 0 {
                namer.name(entry.name, &mut definition);
                definition.push(entry.arity as u8);
            }
            out.push(if entry.name == 0 { symbol::TERM } else { symbol::FUNCTION });
            out.extend(varint(definition.len() as u64));
            out.extend_from_slice(&definition);
        }
        out.extend_from_slice(self.bytes.written());
    }
}
