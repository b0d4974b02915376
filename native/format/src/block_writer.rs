//! Appends events to a block. This is the hot path: within its [`Shape`] it never allocates.
//!
//! The writer knows atoms, pids and ports only as machine words. They get their names when the
//! block is encoded, which happens on another thread.

use std::collections::TryReserveError;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::bytes::{put_sized, put_tagged, put_varint};
use crate::kinds::{Kind, RecordKind};
use crate::term::CutKind;
use crate::wire::{field, head, symbol, tag};

/// An atom, local pid or local port, as the VM holds it. Never zero.
pub type Word = u64;

/// A function, by the words of its names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct FunctionKey {
    pub module: Word,
    pub name: Word,
    pub arity: u8,
}

/// Knows what words stand for.
pub trait Namer {
    /// Appends the word's term in the external format, without the version byte.
    fn name(&self, word: Word, out: &mut Vec<u8>);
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
    bytes: Vec<u8>,
    symbols: Vec<Entry>,
    buckets: Vec<Bucket>,
    shape: Shape,
    tracee: Word,
    last_time: i64,
    first_time: i64,
    /// Where the open long event's body starts.
    body: usize,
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
            bytes: reserved(shape.byte_room())?,
            symbols: reserved(shape.symbol_room())?,
            buckets: reserved(shape.buckets())?,
            shape,
            tracee: 0,
            last_time: 0,
            first_time: 0,
            body: 0,
            stream: 0,
            sequence: 0,
        })
    }

    /// Empties the block, for events from `time` on. Call this before the first event.
    pub fn start(&mut self, stream: u32, sequence: u64, time: i64) {
        self.bytes.clear();
        self.symbols.clear();
        self.buckets.resize(self.shape.buckets(), [0; 2]);
        (self.stream, self.sequence, self.tracee) = (stream, sequence, 0);
        (self.first_time, self.last_time) = (time, time);
    }

    /// Whether the block has reached its size. Until then the biggest event still fits.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes.len() >= self.shape.bytes || self.symbols.len() >= self.shape.symbols()
    }

    /// From this symbol on, there is room only for those of the open event's outline.
    #[inline]
    pub fn symbol_limit(&self) -> u32 {
        (self.symbols.capacity() - Shape::PARTS) as u32
    }

    /// The bytes of events so far.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// All that was written since `start`, for a block that is used to encode one term.
    #[inline]
    pub fn fragment(&self) -> &[u8] {
        &self.bytes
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
            self.tagged(first, elapsed);
        } else {
            self.change_tracee(first, tracee);
            put_varint(&mut self.bytes, elapsed);
        }
    }

    fn change_tracee(&mut self, first: u8, tracee: Word) {
        self.tracee = tracee;
        self.bytes.push(first | head::NEW_TRACEE);
        let number = if tracee == 0 { 0 } else { self.intern(tracee, 0, 0) + 1 };
        put_varint(&mut self.bytes, number.into());
    }

    /// A whole event that holds only a function's name.
    #[inline(always)]
    pub fn short(&mut self, kind: Kind, tracee: Word, time: i64, function: u32) {
        self.head(kind as u8 | head::SHORT, tracee, time);
        put_varint(&mut self.bytes, function.into());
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
        self.body = self.bytes.len() + 1;
        self.bytes.extend_from_slice(&[0, flags]);
        if let Some(caller) = fields.caller {
            put_varint(&mut self.bytes, caller.map_or(0, |index| u64::from(index) + 1));
        }
    }

    /// Closes a long event by filling in its length, for which `begin` left one byte.
    #[inline]
    pub fn finish(&mut self) {
        let (body, end) = (self.body, self.bytes.len());
        let length = end - body;
        self.bytes[body - 1] = length as u8;
        if length >= 0x80 {
            self.bytes[body - 1] |= 0x80;
            put_varint(&mut self.bytes, (length >> 7) as u64);
            let more = self.bytes.len() - end;
            self.bytes[body..].rotate_right(more);
        }
    }

    /// Where the writer is now.
    #[inline]
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint(self.bytes.len(), self.symbols.len())
    }

    /// Takes back the terms written since the checkpoint.
    pub fn rewind(&mut self, checkpoint: Checkpoint) {
        self.bytes.truncate(checkpoint.0);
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
        put_varint(out, self.symbols.len() as u64);
        let mut definition = Vec::new();
        for entry in &self.symbols {
            definition.clear();
            namer.name(entry.module, &mut definition);
            if entry.name != 0 {
                namer.name(entry.name, &mut definition);
                definition.push(entry.arity as u8);
            }
            out.push(if entry.name == 0 { symbol::TERM } else { symbol::FUNCTION });
            put_sized(out, &definition);
        }
        out.extend_from_slice(&self.bytes);
    }
}

/// The terms of a long event. A container's elements follow it.
impl BlockWriter {
    #[inline(always)]
    fn tagged(&mut self, tag: u8, number: u64) {
        put_tagged(&mut self.bytes, Some(tag), number);
    }

    /// An integer.
    #[inline(always)]
    pub fn integer(&mut self, value: i64) {
        if (0..tag::SMALL_SYMBOL.into()).contains(&value) {
            self.bytes.push(value as u8);
        } else {
            self.tagged(tag::INTEGER, ((value << 1) ^ (value >> 63)) as u64);
        }
    }

    /// An atom, local pid or local port. Gives its symbol.
    #[inline(always)]
    pub fn word(&mut self, word: Word) -> u32 {
        let index = self.intern(word, 0, 0);
        self.symbol(index);
        index
    }

    /// A symbol. A function's reads as `{M, F, Arity}`.
    #[inline(always)]
    pub fn symbol(&mut self, index: u32) {
        if index < (tag::SMALL_TUPLE - tag::SMALL_SYMBOL).into() {
            self.bytes.push(tag::SMALL_SYMBOL + index as u8);
        } else {
            self.tagged(tag::SYMBOL, index.into());
        }
    }

    /// `{M, F, Arguments}`, for a function's symbol. Every argument has to follow.
    #[inline]
    pub fn call(&mut self, function: u32) {
        self.tagged(tag::CALL, function.into());
    }

    /// A tuple.
    #[inline(always)]
    pub fn tuple(&mut self, size: usize) {
        if size < (tag::SMALL_TUPLE_END - tag::SMALL_TUPLE).into() {
            self.bytes.push(tag::SMALL_TUPLE + size as u8);
        } else {
            self.tagged(tag::TUPLE, size as u64);
        }
    }

    /// A map; keys and values alternate.
    #[inline]
    pub fn map(&mut self, size: usize) {
        self.tagged(tag::MAP, size as u64);
    }

    /// A list, which [`Self::end`], [`Self::tail`] or [`Self::rest`] closes.
    #[inline]
    pub fn list(&mut self) {
        self.bytes.push(tag::LIST);
    }

    /// Closes a proper list.
    #[inline]
    pub fn end(&mut self) {
        self.bytes.push(tag::END);
    }

    /// Closes an improper list, whose tail follows.
    pub fn tail(&mut self) {
        self.bytes.push(tag::TAIL);
    }

    /// Closes a list, tuple or map whose other elements are left out.
    pub fn rest(&mut self) {
        self.bytes.push(tag::REST);
    }

    /// The empty list.
    #[inline]
    pub fn nil(&mut self) {
        self.bytes.push(tag::NIL);
    }

    /// A float.
    #[inline]
    pub fn float(&mut self, value: f64) {
        let mut bytes = [tag::FLOAT; 9];
        bytes[1..].copy_from_slice(&value.to_le_bytes());
        self.bytes.extend_from_slice(&bytes);
    }

    /// A binary.
    #[inline(always)]
    pub fn whole_binary(&mut self, bytes: &[u8]) {
        self.tagged(tag::BINARY, bytes.len() as u64);
        self.bytes.extend_from_slice(bytes);
    }

    /// The first bytes, or all, of a binary of `size` bytes.
    pub fn binary(&mut self, prefix: &[u8], size: usize) {
        if prefix.len() == size {
            self.whole_binary(prefix);
        } else {
            self.tagged(tag::BINARY_PREFIX, size as u64);
            put_sized(&mut self.bytes, prefix);
        }
    }

    /// A term that [`crate::external::parse`] takes.
    pub fn external(&mut self, bytes: &[u8]) {
        self.bytes.push(tag::EXTERNAL);
        put_sized(&mut self.bytes, bytes);
    }

    /// An atom by its text.
    pub fn atom(&mut self, name: &str) {
        self.bytes.push(tag::ATOM);
        put_sized(&mut self.bytes, name.as_bytes());
    }

    /// A term that is left out whole.
    #[inline]
    pub fn cut(&mut self, kind: CutKind, name: &[u8]) {
        self.bytes.extend_from_slice(&[tag::CUT, kind as u8]);
        put_sized(&mut self.bytes, name);
    }
}
