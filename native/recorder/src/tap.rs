//! A bounded queue of trace bytes for a live reader. A slow reader gets gaps.

use std::collections::VecDeque;
use std::sync::Mutex;

use ferrotrace_format::{Frame, Framer};

use crate::lane::Gap;
use crate::locked;
use crate::outlet::Parcel;

/// What a queued frame costs beside its bytes.
const OVERHEAD: usize = 64;

#[derive(Default)]
struct Queue {
    chunks: VecDeque<Vec<u8>>,
    bytes: usize,
    framer: Framer,
    gap: Option<Gap>,
    behind: bool,
}

impl Queue {
    fn push(&mut self, frame: &Frame) {
        let mut chunk = Vec::with_capacity(frame.size());
        self.framer.write(frame, &mut chunk);
        self.bytes += chunk.len() + OVERHEAD;
        self.chunks.push_back(chunk);
    }

    fn close_gap(&mut self) {
        if let Some(parcel) = self.gap.take().and_then(|gap| Parcel::of_gaps(&mut [gap])) {
            self.push(&parcel.frame);
        }
    }
}

pub struct Tap {
    capacity: usize,
    queue: Mutex<Queue>,
}

impl Tap {
    pub fn new(capacity: usize) -> Self {
        Tap { capacity, queue: Mutex::default() }
    }

    /// Queues a frame that may not be lost.
    pub fn push(&self, frame: &Frame) {
        let mut queue = locked(&self.queue);
        queue.close_gap();
        queue.push(frame);
    }

    /// Queues the parcel if there is room.
    pub fn offer(&self, parcel: &Parcel) -> bool {
        let mut queue = locked(&self.queue);
        let fits = queue.bytes == 0 || queue.bytes + parcel.frame.size() <= self.capacity;
        if fits {
            queue.close_gap();
            queue.push(&parcel.frame);
        } else {
            parcel.lose(&mut queue.gap, "slow_reader");
        }
        queue.behind = !fits;
        fits
    }

    /// Whether the last parcel did not fit.
    pub fn is_behind(&self) -> bool {
        locked(&self.queue).behind
    }

    pub fn pull(&self) -> Option<Vec<u8>> {
        let mut queue = locked(&self.queue);
        queue.chunks.pop_front().inspect(|chunk| queue.bytes -= chunk.len() + OVERHEAD)
    }
}
