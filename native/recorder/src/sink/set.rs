//! Hands every block to all of a trace's sinks.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use ferrotrace_format::{Frame, Word};

use super::background::Background;
use super::block::EncodedBlock;
use super::receipt::{Deliveries, Receipt};
use super::traits::{Ending, Sink};
use crate::handle::Handle;

pub struct Sinks {
    /// Those that the drain thread writes itself, and those that have a thread of their own.
    pub direct: Vec<Box<dyn Sink>>,
    pub background: Vec<Background>,
    pub handle: Arc<Handle>,
    pub deliveries: Arc<Deliveries>,
}

impl Sinks {
    fn each_direct(&mut self, mut write: impl FnMut(&mut dyn Sink) -> io::Result<()>) {
        for sink in &mut self.direct {
            if let Err(error) = write(&mut **sink) {
                self.handle.fail(&error);
            }
        }
    }

    pub fn begin(&mut self) {
        self.each_direct(|sink| sink.begin());
    }

    pub fn write_block(&mut self, block: EncodedBlock) {
        let receipt = Arc::new(Receipt::new(block.events, self.deliveries.clone()));
        self.each_direct(|sink| {
            if sink.write_block(&block)? {
                receipt.keep();
            }
            Ok(())
        });
        self.background.iter_mut().for_each(|sink| sink.write_block(&block, &receipt));
    }

    pub fn repeat_watermark(&mut self, watermark: EncodedBlock) {
        self.each_direct(|sink| sink.repeat_watermark(&watermark));
    }

    pub fn write_frame(&mut self, frame: Frame) {
        self.each_direct(|sink| sink.write_frame(&frame));
        self.background.iter_mut().for_each(|sink| sink.write_frame(&frame));
    }

    pub fn update_names(&mut self, processes: HashSet<Word>) {
        self.each_direct(|sink| sink.update_names(&processes));
        self.background.iter_mut().for_each(|sink| sink.update_names(&processes));
    }

    /// Waits a short time until every sink has written all that it was given.
    pub fn settle(&mut self) {
        self.background.iter_mut().for_each(Background::settle);
    }

    /// Returns once every sink has written its end.
    pub fn finish(&mut self, ending: Ending) {
        self.each_direct(|sink| sink.finish(ending));
        self.background.iter_mut().for_each(|sink| sink.finish(ending));
        self.background.clear();
    }
}
