//! The limits that all of a trace's threads share. One that is off costs a test of an `Option`.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// At most `count` events in each `window` nanoseconds.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs)]
pub struct Rate {
    pub count: u64,
    pub window: u64,
}

/// The limits on a trace's events.
pub struct Limits {
    pub max_events: Option<Tickets>,
    /// Above this rate events are dropped.
    pub max_rate: Option<RateLimit>,
    /// Above this rate the trace ends.
    pub end_rate: Option<RateLimit>,
}

impl Limits {
    /// `None` if none of the three is set.
    pub fn new(
        max_events: Option<u64>,
        max_rate: Option<Rate>,
        end_rate: Option<Rate>,
        start: i64,
    ) -> Option<Self> {
        (max_events.is_some() || max_rate.is_some() || end_rate.is_some()).then(|| Limits {
            max_events: max_events.map(Tickets::new),
            max_rate: max_rate.map(|rate| RateLimit::new(rate, start)),
            end_rate: end_rate.map(|rate| RateLimit::new(rate, start)),
        })
    }
}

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
