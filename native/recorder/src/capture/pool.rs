//! All of a trace's blocks, each either free, in a lane, or full and waiting for the drain.
//!
//! A block has a fixed cell, and a bit in one of two sets while it lies there. Whoever clears the
//! bit owns the cell, so no operation ever waits for another thread.

use std::collections::TryReserveError;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use ferrotrace_format::{BlockWriter, Shape};

use crate::sync::{AtomicU64, TryLock};

pub struct Block {
    pub writer: BlockWriter,
    /// The VM's events in it.
    pub events: u64,
    /// The events that its gap records stand for.
    pub gapped: u64,
    /// Whether it holds the ring's second copy of rare events.
    pub rare: bool,
    /// Rises with each block that the trace starts.
    pub sequence: u64,
    cell: usize,
}

struct Bits(Box<[AtomicU64]>);

impl Bits {
    fn new(count: usize) -> Self {
        Bits((0..count.div_ceil(64)).map(|_| AtomicU64::new(0)).collect())
    }

    fn insert(&self, index: usize) {
        self.0[index / 64].fetch_or(1 << (index % 64), Release);
    }

    /// The lowest first, so that a calm trace keeps using the same few blocks.
    fn take_one(&self) -> Option<usize> {
        self.0.iter().enumerate().find_map(|(at, word)| {
            let without_lowest = |bits: u64| (bits != 0).then(|| bits & (bits - 1));
            let bits = word.fetch_update(AcqRel, Acquire, without_lowest).ok()?;
            Some(at * 64 + bits.trailing_zeros() as usize)
        })
    }

    fn take_all(&self) -> impl Iterator<Item = usize> {
        self.0.iter().enumerate().flat_map(|(at, word)| {
            let bits = word.swap(0, AcqRel);
            (0..64).filter(move |bit| bits >> bit & 1 == 1).map(move |bit| at * 64 + bit)
        })
    }
}

pub struct Pool {
    cells: Box<[TryLock<Option<Box<Block>>>]>,
    free: Bits,
    full: Bits,
    started: AtomicU64,
}

impl Pool {
    pub fn new(shape: Shape, count: usize) -> Result<Self, TryReserveError> {
        let cells = (0..count).map(|_| TryLock::new(None)).collect();
        let (free, full, started) = (Bits::new(count), Bits::new(count), AtomicU64::new(0));
        let pool = Pool { cells, free, full, started };
        for cell in 0..count {
            let writer = BlockWriter::new(shape)?;
            pool.recycle(Box::new(Block {
                writer,
                events: 0,
                gapped: 0,
                rare: false,
                sequence: 0,
                cell,
            }));
        }
        Ok(pool)
    }

    fn put(&self, block: Box<Block>, set: &Bits) {
        let index = block.cell;
        // Nobody else touches a cell while its block is out, so the lock is free.
        if let Some(mut cell) = self.cells[index].try_lock() {
            *cell = Some(block);
        }
        set.insert(index);
    }

    fn take(&self, index: usize) -> Option<Box<Block>> {
        self.cells[index].try_lock()?.take()
    }

    /// An empty block for events from `time` on.
    pub fn start(&self, stream: u32, time: i64) -> Option<Box<Block>> {
        let mut block = self.take(self.free.take_one()?)?;
        (block.events, block.gapped) = (0, 0);
        block.rare = stream == ferrotrace_format::RARE_STREAM;
        block.sequence = self.started.fetch_add(1, AcqRel);
        block.writer.start(stream, block.sequence, time);
        Some(block)
    }

    /// Whether the drain should be woken for this block. Waking a thread costs the callback as
    /// much as dozens of events do, so with plenty of blocks a few are let pile up.
    pub fn is_worth_waking(&self, block: &Block) -> bool {
        block.sequence.is_multiple_of((self.cells.len() as u64 / 32).clamp(1, 4))
    }

    pub fn seal(&self, block: Box<Block>) {
        self.put(block, &self.full);
    }

    /// Every block that was sealed before this call, oldest first.
    pub fn sealed(&self) -> impl Iterator<Item = Box<Block>> {
        let mut blocks: Vec<_> =
            self.full.take_all().filter_map(|index| self.take(index)).collect();
        blocks.sort_by_key(|block| block.sequence);
        blocks.into_iter()
    }

    pub fn recycle(&self, block: Box<Block>) {
        self.put(block, &self.free);
    }
}
