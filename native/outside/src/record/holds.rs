//! Tells when a process keeps a normal scheduler in one native call.
//!
//! The VM adds to a process's reductions only when that leaves its scheduler. So a scheduler that has the same
//! process with the same reductions at two looks has had no other between them.

use std::time::{Duration, Instant};

use ferrotrace_format::records::CodePlace;

/// A time slice takes about a millisecond.
const LONG: Duration = Duration::from_millis(100);

/// What one look has found of a process that is in a native call.
pub struct InCall {
    pub at: Instant,
    /// Its pid and its reductions.
    pub running: (u64, u64),
    pub is_asleep: bool,
    pub cpu_time: Option<u64>,
    pub stack: Vec<CodePlace>,
}

/// One call, as far as it has gone.
pub struct Hold {
    pub latest: InCall,
    /// A thread that waits for a core seems to stay in a call too. So only the time counts in which it has slept or run.
    pub asleep: Duration,
    pub running: Duration,
    pub was_reported: bool,
}

impl Hold {
    pub fn new(latest: InCall) -> Self {
        Hold { latest, asleep: Duration::ZERO, running: Duration::ZERO, was_reported: false }
    }

    pub fn goes_on_with(&self, seen: &InCall) -> bool {
        let innermost = |one: &InCall| one.stack.first().map(|place| place.function.clone());
        self.latest.running == seen.running && innermost(&self.latest) == innermost(seen)
    }

    pub fn extend(&mut self, seen: InCall) {
        if seen.is_asleep && self.latest.is_asleep {
            self.asleep += seen.at.duration_since(self.latest.at);
        }
        let cpu =
            seen.cpu_time.zip(self.latest.cpu_time).map(|(now, before)| now.saturating_sub(before));
        self.running += Duration::from_nanos(cpu.unwrap_or(0));
        self.latest = seen;
    }

    pub fn is_long(&self) -> bool {
        self.asleep + self.running >= LONG
    }
}
