//! The limits that all of a trace's threads share. One that is off costs a test of an `Option`.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::config::Rate;

const COUNT_BITS: u32 = 32;

/// Counts events in fixed windows from the start of the trace.
pub struct RateLimit {
    rate: Rate,
    start: i64,
    /// The window's number above its count.
    state: AtomicU64,
}

impl RateLimit {
    pub fn new(rate: Rate, start: i64) -> Self {
        let rate =
            Rate { count: rate.count.min((1 << COUNT_BITS) - 1), window: rate.window.max(1) };
        RateLimit { rate, start, state: AtomicU64::new(0) }
    }

    pub fn allows(&self, time: i64) -> bool {
        let window = (time.abs_diff(self.start) / self.rate.window) as u32;
        let count = |state: u64| {
            // A thread that read the clock just before another opened the next window joins it.
            if window.wrapping_sub((state >> COUNT_BITS) as u32) as i32 > 0 {
                Some(u64::from(window) << COUNT_BITS | 1)
            } else {
                (u64::from(state as u32) < self.rate.count).then_some(state + 1)
            }
        };
        self.state.fetch_update(Relaxed, Relaxed, count).is_ok()
    }
}

/// Hands out exactly so many tickets, however many threads race.
pub struct Tickets(AtomicU64);

impl Tickets {
    pub fn new(count: u64) -> Self {
        Tickets(AtomicU64::new(count))
    }

    /// How many are left after this one.
    pub fn take(&self) -> Option<u64> {
        self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).ok().map(|left| left - 1)
    }
}
