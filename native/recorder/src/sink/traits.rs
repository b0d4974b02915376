//! What every destination does.

use std::collections::HashSet;
use std::io;

use ferrotrace_format::{Frame, FrameKind, Keyed, Word};

use super::block::EncodedBlock;
use crate::reason::Reason;

/// A destination for a trace's blocks. An error ends the trace. The sink still gets the calls that
/// follow, so that it can say what it lost.
#[allow(unused_variables)]
pub trait Sink: Send {
    /// Writes what comes before the first block.
    fn begin(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Takes a block or a watermark, and says whether it kept it.
    fn write_block(&mut self, block: &EncodedBlock) -> io::Result<bool>;

    /// Takes the last watermark again, after a sweep that found no event.
    fn repeat_watermark(&mut self, watermark: &EncodedBlock) -> io::Result<()> {
        Ok(())
    }

    /// Takes a frame that is about the trace, such as a new clock.
    fn write_frame(&mut self, frame: &Frame) -> io::Result<()> {
        Ok(())
    }

    /// Hears that more is known of these processes.
    fn update_names(&mut self, processes: &HashSet<Word>) -> io::Result<()> {
        Ok(())
    }

    /// Writes the end.
    fn finish(&mut self, ending: Ending) -> io::Result<()> {
        Ok(())
    }
}

/// How a trace ended.
#[derive(Clone, Copy)]
pub struct Ending {
    pub reason: Reason,
    /// The events that the ring has given up.
    pub overwritten: u64,
}

impl Ending {
    pub fn frame(self) -> Frame {
        end_frame(self.reason.name(), self.overwritten)
    }
}

/// The last frame of a file.
pub fn end_frame(reason: &str, overwritten: u64) -> Frame {
    let pairs = [("reason".into(), reason.into()), ("overwritten".into(), overwritten.to_string())];
    Frame::of_value(FrameKind::End, &Keyed::from(pairs))
}
