//! What a recorder reports of itself.

use std::ops::Range;

use ferrotrace_format::{FunctionKey, Kind};

use crate::reason::Reason;

/// A trace's counts so far.
#[derive(Debug, Clone, Default)]
pub struct Stats {
    /// Events that were put in a block.
    pub accepted: u64,
    /// Events that a callback had to drop.
    pub refused: u64,
    /// Accepted events that have reached a destination.
    pub kept: u64,
    /// Accepted events that no destination took.
    pub lost: u64,
    /// Kept events that a rotation or the ring has given up since.
    pub overwritten: u64,
    /// Bytes written to files, or else held by the ring.
    pub bytes: u64,
    /// The sequence numbers of the files that exist. A file that is not rotated has number zero.
    pub file_numbers: Range<u64>,
    /// The nanoseconds that the ring spans.
    pub ring_span: Option<u64>,
    /// The times that per-process state or a trigger's action did not fit its table.
    pub untracked: u64,
    /// Whether [`crate::Recorder::set_held`] keeps events from it.
    pub is_held: bool,
    /// `None` while it runs.
    pub reason: Option<Reason>,
}

/// What a total is a count of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Counted {
    Function(FunctionKey),
    Tag(Kind),
}

/// An estimate from the callbacks that were timed.
#[derive(Debug, Clone, Copy, Default)]
pub struct Cost {
    /// How many events there were, recorded or not.
    pub events: u64,
    /// How long they took.
    pub nanoseconds: u64,
}

impl Cost {
    pub(crate) fn add(&mut self, other: Cost) {
        self.events += other.events;
        self.nanoseconds += other.nanoseconds;
    }
}

/// What a trace with a budget has cost since the last reading.
#[derive(Debug, Clone, Default)]
pub struct MeterReading {
    /// How often the VM called back, also where no event came of it.
    pub callbacks: u64,
    /// About how many calls gave no event, as their pattern refused them.
    pub refused_calls: u64,
    /// The cost of all events.
    pub total: Cost,
    /// The cost of some of them, by function or kind. It shows their proportions.
    pub heat: Vec<(Counted, Cost)>,
    /// The nanoseconds of CPU that the trace's own threads have used.
    pub own_threads: u64,
}
