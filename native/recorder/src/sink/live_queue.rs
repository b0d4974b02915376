//! A bounded queue of trace bytes for a live reader. A slow reader gets gaps.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::sync::{Arc, Mutex};

use ferrotrace_format::{Frame, Framer, Word};

use super::block::EncodedBlock;
use super::metadata::Metadata;
use super::names::Described;
use super::traits::{Ending, Sink};
use crate::gap::{Gap, GapCause};
use crate::sync::locked;

/// What a queued frame costs beside its bytes.
const OVERHEAD: usize = 64;

#[derive(Default)]
struct Queue {
    chunks: VecDeque<Vec<u8>>,
    bytes: usize,
    /// All that have ever been queued.
    total_bytes: u64,
    framer: Framer,
    gap: Option<Gap>,
    /// Whether the last block did not fit.
    is_behind: bool,
    described: Described,
}

impl Queue {
    fn push(&mut self, frame: &Frame) {
        let mut chunk = Vec::with_capacity(frame.size());
        self.framer.write(frame, &mut chunk);
        self.bytes += chunk.len() + OVERHEAD;
        self.total_bytes += chunk.len() as u64;
        self.chunks.push_back(chunk);
    }

    fn close_gap(&mut self) {
        if let Some(block) = self.gap.take().and_then(|gap| EncodedBlock::of_gaps(&mut [gap])) {
            self.push(&block.frame);
        }
    }
}

/// Clones share one queue: the drain writes to it, and the reader pulls from it.
#[derive(Clone)]
pub struct LiveQueue {
    capacity: usize,
    queue: Arc<Mutex<Queue>>,
    metadata: Arc<Metadata>,
}

impl LiveQueue {
    pub fn new(capacity: usize, metadata: Arc<Metadata>) -> Self {
        LiveQueue { capacity, queue: Arc::default(), metadata }
    }

    pub fn total_bytes(&self) -> u64 {
        locked(&self.queue).total_bytes
    }

    /// The next bytes, which together are an ordinary trace.
    pub fn pull(&self) -> Option<Vec<u8>> {
        let mut queue = locked(&self.queue);
        queue.chunks.pop_front().inspect(|chunk| queue.bytes -= chunk.len() + OVERHEAD)
    }
}

impl Sink for LiveQueue {
    fn begin(&mut self) -> io::Result<()> {
        self.metadata.opening().iter().try_for_each(|frame| self.write_frame(frame))
    }

    fn write_block(&mut self, block: &EncodedBlock) -> io::Result<bool> {
        if block.rare {
            return Ok(false);
        }
        let mut queue = locked(&self.queue);
        let fits =
            queue.bytes == 0 || queue.bytes + block.frame.size() <= block.room(self.capacity);
        if fits {
            queue.close_gap();
            let new = queue.described.add(&block.processes);
            self.metadata.names_frame(new).inspect(|names| queue.push(names));
            queue.push(&block.frame);
        } else {
            block.lose(&mut queue.gap, GapCause::SlowReader);
        }
        queue.is_behind = !fits;
        Ok(fits)
    }

    /// A reader that has missed the last watermark holds its events back until it gets one.
    fn repeat_watermark(&mut self, watermark: &EncodedBlock) -> io::Result<()> {
        if locked(&self.queue).is_behind {
            self.write_block(watermark)?;
        }
        Ok(())
    }

    /// These frames are few and may not be lost, so they are queued even if there is no room.
    fn write_frame(&mut self, frame: &Frame) -> io::Result<()> {
        let mut queue = locked(&self.queue);
        queue.close_gap();
        queue.push(frame);
        Ok(())
    }

    /// Names are not worth a place in a full queue.
    fn update_names(&mut self, processes: &HashSet<Word>) -> io::Result<()> {
        let mut queue = locked(&self.queue);
        if queue.bytes < self.capacity {
            let known = queue.described.among(processes);
            self.metadata.names_frame(known).inspect(|names| queue.push(names));
        }
        Ok(())
    }

    fn finish(&mut self, ending: Ending) -> io::Result<()> {
        self.write_frame(&ending.frame())
    }
}
