//! When a scheduler takes its next sample, and how much CPU time each sample stands for.
//!
//! A timer on a thread's CPU clock fires only at the kernel's tick. The VM's timers keep their phase to
//! that tick, so of work that a timer starts it would always see the same part. A scheduler that works is
//! therefore sampled by the wall clock, at random intervals. That wakes it when it sleeps, so one that has
//! been idle for a while goes back to its CPU clock, which costs nothing until it works again.
//!
//! All times are nanoseconds. The signal handler runs this, so it neither allocates nor panics.

/// What a signal costs a thread that was asleep. That time is ours, and not the node's.
const WAKING: u64 = 30_000;
/// A signal that is this late has waited for a core, or for the kernel.
const LATE: u64 = 1_000_000;
/// A thread is idle if it works for less than this part of such a time.
const IDLE_PART: u64 = 100;
const IDLE_WINDOW: u64 = 500_000_000;
/// An idle thread is looked at again after this long at the earliest.
const LOOK_INTERVAL: u64 = 50_000_000;
/// A sample makes up for this part of the difference between the samples so far and the CPU clock.
const CORRECTION: i64 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    Cpu = 0,
    Wall = 1,
}

/// What a signal has found its thread doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Running,
    Asleep,
    /// It was waiting inside a NIF, whose system call has now failed with `EINTR`.
    Disturbed,
}

/// A reading of both clocks.
#[derive(Clone, Copy)]
pub struct Now {
    pub wall: u64,
    pub cpu: u64,
}

pub struct Pacing {
    /// The clock whose timer runs.
    pub clock: Clock,
    /// False for a thread that waits inside NIFs. Its CPU clock never interrupts it there.
    may_be_woken: bool,
    /// The CPU clock as far as it is accounted for, and the part of that which is in no sample yet.
    counted: u64,
    owed: i64,
    /// When the wall clock's timer is due.
    due: u64,
    /// Since when it is watched for being idle, and its work since.
    window_start: u64,
    window_work: u64,
    random: u64,
}

impl Pacing {
    pub fn new(now: Now, may_be_woken: bool, seed: u64) -> Self {
        Pacing {
            clock: Clock::Cpu,
            may_be_woken,
            counted: now.cpu,
            owed: 0,
            due: 0,
            window_start: now.wall,
            window_work: 0,
            random: seed | 1,
        }
    }

    /// Counts the thread's work up to now, less what is `ours`, and gives it.
    fn count(&mut self, now: Now, ours: u64) -> u64 {
        let work = now.cpu.saturating_sub(self.counted).saturating_sub(ours);
        self.counted = now.cpu;
        self.owed = self.owed.saturating_add_unsigned(work);
        self.window_work = self.window_work.saturating_add(work);
        work
    }

    /// Chooses the clock by the thread's work, if it has been watched for so long.
    fn review(&mut self, now: Now, window: u64) {
        let elapsed = now.wall.saturating_sub(self.window_start);
        if elapsed >= window {
            self.choose(now, self.window_work >= elapsed / IDLE_PART);
        }
    }

    fn choose(&mut self, now: Now, is_working: bool) {
        self.clock = if is_working && self.may_be_woken { Clock::Wall } else { Clock::Cpu };
        (self.window_start, self.window_work) = (now.wall, 0);
    }

    /// Takes a signal of the running timer. Gives the CPU time that a sample now stands for, or zero.
    pub fn on_signal(&mut self, now: Now, activity: Activity, period: u64) -> u64 {
        let weight = if self.clock == Clock::Cpu {
            self.count(now, 0);
            self.review(now, 0);
            self.owed.max(0)
        } else if activity == Activity::Running {
            let work = self.count(now, 0);
            let is_late = now.wall > self.due.saturating_add(LATE);
            let usual = if is_late { work.min(period) } else { period } as i64;
            self.review(now, IDLE_WINDOW);
            usual.saturating_add(self.owed.saturating_sub(usual) / CORRECTION).max(0)
        } else {
            self.count(now, WAKING);
            self.may_be_woken &= activity != Activity::Disturbed;
            self.review(now, if self.may_be_woken { IDLE_WINDOW } else { 0 });
            0
        };
        self.owed = self.owed.saturating_sub(weight);
        weight as u64
    }

    /// Work can keep clear of the kernel's ticks for ever, so another thread looks now and then.
    pub fn is_due_for_a_look(&self, wall: u64) -> bool {
        let has_waited = wall.saturating_sub(self.window_start) >= LOOK_INTERVAL;
        self.clock == Clock::Cpu && self.may_be_woken && has_waited
    }

    pub fn on_look(&mut self, now: Now) {
        self.count(now, 0);
        self.review(now, 0);
    }

    /// Leaves out what the thread has used since it was last counted, which is the handler's own work.
    pub fn skip_to(&mut self, cpu: u64) {
        self.counted = cpu;
    }

    /// The time until the next signal: from half a period to one and a half.
    pub fn next_interval(&mut self, wall: u64, period: u64) -> u64 {
        self.random ^= self.random << 13;
        self.random ^= self.random >> 7;
        self.random ^= self.random << 17;
        let interval = period / 2 + self.random.checked_rem(period).unwrap_or(0);
        self.due = wall.saturating_add(interval);
        interval
    }
}
