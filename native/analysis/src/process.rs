//! A traced process or port, and the clock that says how it spends its time.

use std::ops::{Add, AddAssign, Sub};
use std::sync::Arc;

use ferrotrace_format::{Id, Kind};

/// Nanoseconds, by what the process did in them.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Spent {
    /// All of them.
    pub wall: i64,
    /// Scheduled out: in a `receive`, or in a run queue.
    pub waiting: i64,
    /// Collecting garbage.
    pub gc: i64,
}

impl Spent {
    /// The rest.
    pub fn running(self) -> i64 {
        self.wall.saturating_sub(self.waiting).saturating_sub(self.gc)
    }
}

/// For times of one process's clock, which cannot overflow.
impl Add for Spent {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Spent {
            wall: self.wall + other.wall,
            waiting: self.waiting + other.waiting,
            gc: self.gc + other.gc,
        }
    }
}

/// For sums over many.
impl AddAssign for Spent {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        // No time is negative, which makes this cheaper than `saturating_add`.
        let add = |sum: &mut i64, more| *sum = sum.checked_add(more).unwrap_or(i64::MAX);
        add(&mut self.wall, other.wall);
        add(&mut self.waiting, other.waiting);
        add(&mut self.gc, other.gc);
    }
}

impl Sub for Spent {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        let (wall, waiting) = (self.wall - other.wall, self.waiting - other.waiting);
        Spent { wall, waiting, gc: self.gc - other.gc }
    }
}

/// A process or port of one trace.
pub struct Process {
    /// A small number, which is another's once this one is retired.
    pub slot: usize,
    /// Its pid.
    pub id: Arc<Id>,
    /// Its trace's [`ferrotrace_format::Meta::identity`].
    pub trace: u64,
    /// The wall time of its first event.
    pub first: i64,
    /// Since then.
    pub clock: Spent,
    pub(crate) out: bool,
    collecting: bool,
}

impl Process {
    pub(crate) fn new(slot: usize, id: Arc<Id>, trace: u64, first: i64) -> Self {
        Process { slot, id, trace, first, clock: Spent::default(), out: false, collecting: false }
    }

    /// The wall time that its clock has reached.
    pub fn now(&self) -> i64 {
        self.first + self.clock.wall
    }

    #[inline]
    pub(crate) fn advance(&mut self, time: i64) {
        let elapsed = (time - self.now()).max(0);
        self.clock.wall += elapsed;
        if self.collecting {
            self.clock.gc += elapsed;
        } else if self.out {
            self.clock.waiting += elapsed;
        }
    }

    #[inline]
    pub(crate) fn step(&mut self, kind: Kind, time: i64) {
        use Kind::*;
        // It was out, even if that began before the trace.
        self.out |= matches!(kind, In | InExiting);
        self.advance(time);
        match kind {
            Call | ReturnTo | ReturnFrom | ExceptionFrom | Exit => self.forget_state(),
            In | InExiting | OutExited => self.out = false,
            Out | OutExiting => self.out = true,
            GcMinorStart | GcMajorStart => self.collecting = true,
            GcMinorEnd | GcMajorEnd => self.collecting = false,
            _ => {}
        }
    }

    pub(crate) fn forget_state(&mut self) {
        (self.out, self.collecting) = (false, false);
    }
}
