//! Hands every block to all of a trace's sinks, and counts the events that reach any of them.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;

use ferrotrace_format::{Frame, Word};

use super::block::EncodedBlock;
use super::traits::{Ending, Sink};
use crate::handle::Handle;

/// What became of the events that the lanes accepted.
#[derive(Default)]
pub struct Deliveries {
    /// They have reached a destination.
    pub kept: AtomicU64,
    /// No destination took them.
    pub lost: AtomicU64,
}

pub struct Sinks {
    sinks: Vec<Box<dyn Sink>>,
    handle: Arc<Handle>,
    deliveries: Arc<Deliveries>,
}

impl Sinks {
    pub fn new(
        sinks: Vec<Box<dyn Sink>>,
        handle: Arc<Handle>,
        deliveries: Arc<Deliveries>,
    ) -> Self {
        Sinks { sinks, handle, deliveries }
    }

    fn each(&mut self, mut write: impl FnMut(&mut dyn Sink) -> io::Result<()>) {
        for sink in &mut self.sinks {
            if let Err(error) = write(&mut **sink) {
                self.handle.fail(&error);
            }
        }
    }

    pub fn begin(&mut self) {
        self.each(|sink| sink.begin());
    }

    pub fn write_block(&mut self, block: EncodedBlock) {
        let mut is_kept = false;
        self.each(|sink| sink.write_block(&block).map(|kept| is_kept |= kept));
        let count = if is_kept { &self.deliveries.kept } else { &self.deliveries.lost };
        count.fetch_add(block.events, Release);
    }

    pub fn repeat_watermark(&mut self, watermark: EncodedBlock) {
        self.each(|sink| sink.repeat_watermark(&watermark));
    }

    pub fn write_frame(&mut self, frame: Frame) {
        self.each(|sink| sink.write_frame(&frame));
    }

    pub fn update_names(&mut self, processes: HashSet<Word>) {
        self.each(|sink| sink.update_names(&processes));
    }

    pub fn finish(&mut self, ending: Ending) {
        self.each(|sink| sink.finish(ending));
    }
}
