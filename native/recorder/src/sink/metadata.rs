//! What a file says about its trace beside the events: the header, the clock and process names.

use std::sync::{Arc, Mutex};

use ferrotrace_format::{Frame, FrameKind, Keyed, Namer, Word};

use super::names::ProcessNames;
use crate::sync::locked;

pub struct Metadata {
    pub header: Mutex<Keyed>,
    /// A monotonic time, and the wall time that it was.
    pub clock: Mutex<[i64; 2]>,
    pub names: Mutex<ProcessNames>,
    namer: Arc<dyn Namer + Send + Sync>,
}

impl Metadata {
    pub fn new(header: Keyed, clock: [i64; 2], namer: Arc<dyn Namer + Send + Sync>) -> Self {
        Metadata { header: header.into(), clock: clock.into(), names: Mutex::default(), namer }
    }

    /// The frames that a file begins with.
    pub fn opening(&self) -> [Frame; 2] {
        [self.header_frame(Keyed::new()), self.clock_frame()]
    }

    /// The header, with more keys.
    pub fn header_frame(&self, more: Keyed) -> Frame {
        let mut header = locked(&self.header).clone();
        header.extend(more);
        Frame::of_value(FrameKind::Header, &header)
    }

    pub fn clock_frame(&self) -> Frame {
        Frame::of_times(FrameKind::Clock, &*locked(&self.clock))
    }

    /// `None` if nothing is known of any of the processes.
    pub fn names_frame(&self, processes: impl IntoIterator<Item = Word>) -> Option<Frame> {
        locked(&self.names).frame(processes, &*self.namer)
    }
}
