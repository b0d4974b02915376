//! What a replay cannot tell of the calls' times.

use crate::driver::MutedSet;

/// Everything that makes the times of calls less than whole.
#[derive(Debug, Default, Clone)]
pub struct Caveats {
    /// Calls whose end the trace does not have.
    pub unfinished: u64,
    /// Calls whose end the trace did not ask for.
    pub untimed: u64,
    /// Nanoseconds that no function could be given, as calls are missing.
    pub unattributed: i64,
    /// Nanoseconds in calls, of which it is not known whether they were running or waiting.
    pub unknown_state: i64,
    /// Processes that were spawned in the trace, less those of them that were seen to exit.
    pub surviving_children: u64,
    /// Whether a table of the analysis was full.
    pub overflowed: bool,
    pub(super) muted: MutedSet,
}

impl Caveats {
    /// Forgets the counts and times so far.
    pub(super) fn restart(&mut self) {
        (self.unfinished, self.untimed, self.unattributed, self.unknown_state) = Default::default();
    }
}
