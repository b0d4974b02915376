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
    /// For the budget: calls of `enabled`, from an arbitrary start.
    pub callbacks: u64,
    /// For the budget: the bytes of events before compression.
    pub raw_bytes: u64,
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
