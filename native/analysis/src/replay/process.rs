//! A traced process or port, and the clock that says how it spends its time.

use std::ops::{Add, AddAssign, Sub};
use std::sync::Arc;

use ferrotrace_format::{Event, Id, Kind};

/// Nanoseconds, by what the process did in them.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct TimeSplit {
    /// All of them.
    pub wall: i64,
    /// Off the CPU: in a `receive`, in a run queue, or in a call on a dirty I/O scheduler.
    pub waiting: i64,
    /// Collecting garbage.
    pub gc: i64,
    /// Running or waiting: the events that would tell which are missing.
    pub unknown: i64,
}

impl TimeSplit {
    /// The rest.
    pub fn running(self) -> i64 {
        self.wall.saturating_sub(self.waiting).saturating_sub(self.gc).saturating_sub(self.unknown)
    }
}

/// For times of one process's clock, which cannot overflow.
impl Add for TimeSplit {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        TimeSplit {
            wall: self.wall + other.wall,
            waiting: self.waiting + other.waiting,
            gc: self.gc + other.gc,
            unknown: self.unknown + other.unknown,
        }
    }
}

/// For sums over many.
impl AddAssign for TimeSplit {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        // No time is negative, which makes this cheaper than `saturating_add`.
        let add = |sum: &mut i64, more| *sum = sum.checked_add(more).unwrap_or(i64::MAX);
        add(&mut self.wall, other.wall);
        add(&mut self.waiting, other.waiting);
        add(&mut self.gc, other.gc);
        add(&mut self.unknown, other.unknown);
    }
}

impl Sub for TimeSplit {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        let (wall, waiting) = (self.wall - other.wall, self.waiting - other.waiting);
        TimeSplit { wall, waiting, gc: self.gc - other.gc, unknown: self.unknown - other.unknown }
    }
}

/// Whether a process is on a CPU, as far as its events tell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    /// No event has told yet. It counts as running, unless the next one schedules it in.
    NoEventYet,
    Running,
    Out,
    /// On a dirty I/O scheduler, where it waits for the operating system.
    DirtyIo,
    Unknown,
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
    pub clock: TimeSplit,
    pub(crate) state: State,
    pub(crate) is_collecting: bool,
}

impl Process {
    pub(crate) fn new(slot: usize, id: Arc<Id>, trace: u64, first: i64) -> Self {
        let (clock, state) = (TimeSplit::default(), State::NoEventYet);
        Process { slot, id, trace, first, clock, state, is_collecting: false }
    }

    /// The wall time that its clock has reached.
    pub fn now(&self) -> i64 {
        self.first + self.clock.wall
    }

    /// Moves the clock of a process that is known to be running.
    #[inline]
    pub(crate) fn run_until(&mut self, time: i64) {
        self.clock.wall += (time - self.now()).max(0);
    }

    /// Moves the clock, and gives what it has added.
    #[inline]
    pub(crate) fn advance(&mut self, time: i64) -> TimeSplit {
        let wall = (time - self.now()).max(0);
        let mut elapsed = TimeSplit { wall, ..TimeSplit::default() };
        match self.state {
            _ if self.is_collecting => elapsed.gc = wall,
            State::Out | State::DirtyIo => elapsed.waiting = wall,
            State::Unknown => elapsed.unknown = wall,
            State::NoEventYet | State::Running => {}
        }
        self.clock += elapsed;
        elapsed
    }

    /// Learns from the next event what the state has been since the last one.
    #[inline]
    pub(crate) fn look_back(&mut self, kind: Kind) {
        use Kind::*;
        self.state = match (self.state, kind) {
            // It was out, even if that began before the trace.
            (State::NoEventYet, In | InExiting) => State::Out,
            // In these two cases an event is missing in between.
            (State::Running | State::DirtyIo, In) => State::Unknown,
            (State::Out, Out | Call | ReturnTo | ReturnFrom | ExceptionFrom) => State::Unknown,
            (state, _) => state,
        };
    }

    /// Takes the state that an event leaves it in.
    #[inline]
    pub(crate) fn follow(&mut self, event: &Event) {
        use Kind::*;
        match event.kind {
            Call | ReturnTo | ReturnFrom | ExceptionFrom | Exit => {
                (self.state, self.is_collecting) = (State::Running, false);
            }
            In if event.is_on_dirty_io() => self.state = State::DirtyIo,
            In | InExiting | OutExited => self.state = State::Running,
            Out | OutExiting => self.state = State::Out,
            GcMinorStart | GcMajorStart => self.is_collecting = true,
            GcMinorEnd | GcMajorEnd => self.is_collecting = false,
            // A mark can be of a process that is not traced, or be older than the rest of a ring.
            Record if self.state == State::NoEventYet => self.state = State::Unknown,
            _ => {}
        }
    }
}
