//! `detail => stats`: calls are counted in the callback, by function and shown values.
//!
//! All lanes share one table of `keys` and one set of `counters`, both of a fixed size and without
//! locks. Each lane's `counting` adds to a small cache of its own, so that schedulers seldom write
//! to the same memory. The drain empties the counters into a record at each interval.

mod counters;
mod counting;
mod keys;
mod mutes;
mod report;
mod timings;

pub use counting::{Addend, Counting};
pub use mutes::Muted;
pub use report::{Report, Row};

use self::counters::Counters;
use self::keys::Keys;
use self::timings::Timings;

/// What the lanes of one trace share.
pub struct Statistics {
    keys: Keys,
    counters: Counters,
    timings: Timings,
}

impl Statistics {
    pub fn new() -> Self {
        Statistics { keys: Keys::new(), counters: Counters::new(), timings: Timings::new() }
    }
}
