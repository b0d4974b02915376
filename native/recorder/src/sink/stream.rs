//! A trace's bytes on their way to a controller on another node, up to a size in all.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use ferrotrace_format::{Frame, Word};

use super::block::EncodedBlock;
use super::live_queue::LiveQueue;
use super::traits::{Ending, Sink};
use crate::gap::{Gap, GapCause};
use crate::handle::Handle;
use crate::reason::Reason;

/// Kept free for the names that go before a block, the last gap record and the end.
const CLOSING_BYTES: u64 = 1000;

/// A stream to a controller.
#[derive(Debug, Clone, Copy)]
pub struct StreamConfig {
    /// The bytes that may wait for the controller. They come out of `buffer`.
    pub queue_bytes: usize,
    /// Reaching so many in all ends the trace.
    pub max_bytes: u64,
}

pub struct Stream {
    queue: LiveQueue,
    max_bytes: u64,
    handle: Arc<Handle>,
    is_full: bool,
    /// The events that it has missed since it was full.
    gap: Option<Gap>,
}

impl Stream {
    pub fn new(queue: LiveQueue, max_bytes: u64, handle: Arc<Handle>) -> Self {
        Stream { queue, max_bytes, handle, is_full: false, gap: None }
    }
}

impl Sink for Stream {
    fn begin(&mut self) -> io::Result<()> {
        self.queue.begin()
    }

    fn write_block(&mut self, block: &EncodedBlock) -> io::Result<bool> {
        if block.rare {
            return Ok(false);
        }
        self.is_full |=
            self.queue.total_bytes() + block.frame.size() as u64 + CLOSING_BYTES > self.max_bytes;
        if self.is_full {
            block.lose(&mut self.gap, GapCause::MaxBytes);
            self.handle.end(Reason::MaxBytes);
            return Ok(false);
        }
        self.queue.write_block(block)
    }

    fn repeat_watermark(&mut self, watermark: &EncodedBlock) -> io::Result<()> {
        if self.is_full { Ok(()) } else { self.queue.repeat_watermark(watermark) }
    }

    fn write_frame(&mut self, frame: &Frame) -> io::Result<()> {
        if self.is_full { Ok(()) } else { self.queue.write_frame(frame) }
    }

    fn update_names(&mut self, processes: &HashSet<Word>) -> io::Result<()> {
        if self.is_full { Ok(()) } else { self.queue.update_names(processes) }
    }

    fn finish(&mut self, ending: Ending) -> io::Result<()> {
        if let Some(gap) = self.gap.and_then(|gap| EncodedBlock::of_gaps(&mut [gap])) {
            self.queue.write_frame(&gap.frame)?;
        }
        self.queue.finish(ending)
    }
}
