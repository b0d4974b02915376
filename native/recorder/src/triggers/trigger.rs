//! What a trigger waits for, and the counting that decides which hits fire it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use ferrotrace_format::Kind;

/// What makes a hit. Durations are nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    /// A call that carries the trigger's bit.
    Call,
    /// Such a call returns.
    Return,
    /// Such a call raises, and the host says that the class fits.
    Exception,
    /// Such a call has run this long.
    Slow(i64),
    /// A process exits, and the host says that the reason fits.
    Exit,
    /// A garbage collection took this long.
    LongGc(i64),
    /// Any event of this kind.
    Event(Kind),
    /// The host says so: a mark, a signal, a log event or a threshold.
    Told,
}

/// An action that takes effect in the callback.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Gate {
    Suspend,
    Resume,
    Toggle,
    SuspendThis,
    ResumeThis,
}

/// One trigger.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub struct Trigger {
    pub on: Condition,
    pub gates: Vec<Gate>,
    /// Whether it has other actions, for which the trace's process is told.
    pub notifies: bool,
    pub skip: u64,
    pub times: Option<u64>,
    pub cooldown: i64,
}

pub struct Armed {
    pub trigger: Trigger,
    skipped: AtomicU64,
    fired: AtomicU64,
    quiet_until: AtomicI64,
}

impl Armed {
    pub fn new(trigger: Trigger) -> Self {
        let (skipped, fired) = (AtomicU64::new(0), AtomicU64::new(0));
        Armed { trigger, skipped, fired, quiet_until: AtomicI64::new(i64::MIN) }
    }

    /// Counts a hit, and says whether it fires. Exact however many threads race.
    pub fn hit(&self, time: i64) -> bool {
        let Trigger { skip, times, cooldown, .. } = self.trigger;
        let count_up_to = |counter: &AtomicU64, most: u64| {
            counter
                .fetch_update(Relaxed, Relaxed, |count| (count < most).then(|| count + 1))
                .is_ok()
        };
        let cool = |until: i64| (time >= until).then(|| time.saturating_add(cooldown));
        !count_up_to(&self.skipped, skip)
            && (cooldown == 0 || self.quiet_until.fetch_update(Relaxed, Relaxed, cool).is_ok())
            && times.is_none_or(|times| count_up_to(&self.fired, times))
    }
}
