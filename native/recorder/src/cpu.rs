//! Adds up the CPU time of a trace's own threads, for its budget.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// One new thread's share of a total in nanoseconds.
pub struct ThreadCpu {
    total: Arc<AtomicU64>,
    clock: fn() -> Option<Duration>,
    charged: Duration,
}

impl ThreadCpu {
    pub fn new(total: Arc<AtomicU64>, clock: fn() -> Option<Duration>) -> Self {
        ThreadCpu { total, clock, charged: Duration::ZERO }
    }

    /// Adds what the calling thread has used since the last call.
    pub fn charge(&mut self) {
        let used = (self.clock)().unwrap_or(self.charged);
        let more = used.saturating_sub(std::mem::replace(&mut self.charged, used));
        self.total.fetch_add(more.as_nanos() as u64, Relaxed);
    }
}
