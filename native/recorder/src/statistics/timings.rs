//! Remembers the key and the start of each open call, for when it returns.
//!
//! A process has places of its own for its first few frames. Deeper ones share a table in which a
//! newer frame can push an older one out.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU64};

use crate::triggers::{FramePlace, PROCESS_PLACES};

const OWN_FRAMES: usize = 8;
const SHARED_FRAMES: usize = 1 << 16;
/// In place of a key: the call was not counted.
const UNCOUNTED: usize = 0xffff;

#[derive(Default)]
struct Timing {
    /// The frame's process and depth, above 16 bits for the key.
    owner: AtomicU64,
    start: AtomicI64,
}

/// What became of a call's timing.
pub enum Found {
    Counted { key: usize, start: i64 },
    Uncounted,
    PushedOut,
}

pub struct Timings(Box<[Timing]>);

fn tag(frame: FramePlace) -> u64 {
    u64::from(frame.process) << 32 | u64::from(frame.depth)
}

impl Timings {
    pub fn new() -> Self {
        Timings(
            (0..PROCESS_PLACES * OWN_FRAMES + SHARED_FRAMES).map(|_| Timing::default()).collect(),
        )
    }

    /// One process's deep frames lie in a row, so they do not push each other out.
    #[inline(always)]
    fn timing(&self, frame: FramePlace) -> &Timing {
        let (process, depth) = (frame.process as usize, frame.depth as usize);
        &self.0[match depth {
            ..OWN_FRAMES => process * OWN_FRAMES + depth,
            _ => PROCESS_PLACES * OWN_FRAMES + (process * 40_503 + depth) % SHARED_FRAMES,
        }]
    }

    #[inline]
    pub fn open(&self, frame: FramePlace, key: Option<usize>, start: i64) {
        let timing = self.timing(frame);
        timing.owner.store(tag(frame) << 16 | key.unwrap_or(UNCOUNTED) as u64, Relaxed);
        timing.start.store(start, Release);
    }

    #[inline]
    pub fn find(&self, frame: FramePlace) -> Found {
        let timing = self.timing(frame);
        let (start, owner) = (timing.start.load(Acquire), timing.owner.load(Relaxed));
        match owner as usize & UNCOUNTED {
            _ if owner >> 16 != tag(frame) => Found::PushedOut,
            UNCOUNTED => Found::Uncounted,
            key => Found::Counted { key, start },
        }
    }
}
