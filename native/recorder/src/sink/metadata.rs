//! What a file says about its trace beside the events: the header, the clock, process names
//! and the definitions of records.

use std::sync::{Arc, Mutex};

use ferrotrace_format::{Frame, FrameKind, Keyed, Namer, Word};

use super::definitions::Definitions;
use super::names::ProcessNames;
use crate::sync::locked;

pub struct Metadata {
    pub header: Mutex<Keyed>,
    /// A monotonic time, and the wall time that it was.
    pub clock: Mutex<[i64; 2]>,
    pub names: Mutex<ProcessNames>,
    pub definitions: Mutex<Definitions>,
    namer: Arc<dyn Namer + Send + Sync>,
}

impl Metadata {
    pub fn new(header: Keyed, clock: [i64; 2], namer: Arc<dyn Namer + Send + Sync>) -> Self {
        let (names, definitions) = Default::default();
        Metadata { header: header.into(), clock: clock.into(), names, definitions, namer }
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

    /// `None` if the trace uses no record, or if the frame would take much of so many bytes.
    pub fn records_frame(&self, room: u64) -> Option<Frame> {
        locked(&self.definitions).frame((room / 8) as usize)
    }

    /// `None` if nothing is known of any of the processes.
    pub fn names_frame(&self, processes: impl IntoIterator<Item = Word>) -> Option<Frame> {
        locked(&self.names).frame(processes, &*self.namer)
    }
}
