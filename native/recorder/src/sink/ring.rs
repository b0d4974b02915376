//! The flight recorder: the latest blocks.
//!
//! Threads' blocks overlap in time, so when one is evicted the others still hold older events,
//! with holes between them. A snapshot therefore starts after the newest evicted event, its floor,
//! and stops at the last watermark, its ceiling. Rare events have a second copy in a reserve of
//! their own, which shows below the floor.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};

use super::block::EncodedBlock;
use super::traits::Sink;
use crate::sync::locked;

/// The reserve's part of a ring is one in this many.
pub const RESERVE: usize = 16;
/// What a block takes in memory beside its frame and processes.
const OVERHEAD: usize = 128;

#[derive(Clone, Default)]
struct Blocks {
    blocks: VecDeque<EncodedBlock>,
    bytes: usize,
}

fn weight(block: &EncodedBlock) -> usize {
    block.frame.size() + size_of_val(&*block.processes) + OVERHEAD
}

impl Blocks {
    fn push(&mut self, block: EncodedBlock) {
        self.bytes += weight(&block);
        self.blocks.push_back(block);
    }

    fn evict_above(&mut self, bytes: usize) -> Option<EncodedBlock> {
        let oldest = (self.bytes > bytes).then(|| self.blocks.pop_front())??;
        self.bytes -= weight(&oldest);
        Some(oldest)
    }
}

#[derive(Clone)]
pub struct Ring {
    pub capacity: usize,
    main: Blocks,
    rare: Blocks,
    pub floor: i64,
    pub ceiling: i64,
    pub overwritten: u64,
}

impl Ring {
    pub fn new(capacity: usize, start: i64) -> Self {
        let (main, rare) = Default::default();
        Ring { capacity, main, rare, floor: start - 1, ceiling: start - 1, overwritten: 0 }
    }

    fn push(&mut self, block: &EncodedBlock) {
        if block.is_watermark() {
            self.ceiling = block.span.1;
        }
        if block.rare { &mut self.rare } else { &mut self.main }.push(block.clone());
        while self.rare.evict_above(self.capacity / RESERVE).is_some() {}
        self.shrink_to(self.capacity - self.capacity / RESERVE);
    }

    fn shrink_to(&mut self, bytes: usize) {
        while let Some(oldest) = self.main.evict_above(bytes) {
            if !oldest.is_watermark() {
                self.floor = self.floor.max(oldest.span.1);
                self.overwritten += oldest.events;
            }
        }
    }

    /// Gives up the oldest blocks until this many bytes of the capacity are free.
    pub fn make_room(&mut self, bytes: usize) {
        self.shrink_to(self.capacity.saturating_sub(bytes + self.rare.bytes));
    }

    pub fn bytes(&self) -> u64 {
        (self.main.bytes + self.rare.bytes) as u64
    }

    pub fn span(&self) -> u64 {
        (self.ceiling - self.floor).max(0) as u64
    }

    pub fn clear(&mut self) {
        (self.main, self.rare) = Default::default();
    }

    pub fn blocks(&self) -> impl Iterator<Item = &EncodedBlock> {
        self.rare.blocks.iter().chain(&self.main.blocks)
    }
}

impl Sink for Arc<Mutex<Ring>> {
    fn write_block(&mut self, block: &EncodedBlock) -> io::Result<bool> {
        locked(self).push(block);
        Ok(true)
    }
}
