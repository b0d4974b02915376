//! The record of `sample_processes`.

use std::sync::Arc;

use crate::term::from_term::{Change, FromTerm};
use crate::term::{Function, Id, Term};
use crate::{named_enum, term_struct};

named_enum! {
    /// The VM's three kinds of scheduler.
    SchedulerKind {
        Normal = "normal",
        DirtyCpu = "dirty_cpu",
        DirtyIo = "dirty_io",
    }
}

impl SchedulerKind {
    /// What a sentence calls the schedulers of this kind.
    pub fn plural(self) -> &'static str {
        ["schedulers", "dirty CPU schedulers", "dirty I/O schedulers"][self as usize]
    }
}

/// A value for each kind of scheduler.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct ByScheduler<T>(pub [T; SchedulerKind::ALL.len()]);

impl<T> std::ops::Index<SchedulerKind> for ByScheduler<T> {
    type Output = T;

    fn index(&self, kind: SchedulerKind) -> &T {
        &self.0[kind as usize]
    }
}

impl<T> std::ops::IndexMut<SchedulerKind> for ByScheduler<T> {
    fn index_mut(&mut self, kind: SchedulerKind) -> &mut T {
        &mut self.0[kind as usize]
    }
}

impl<T: FromTerm + Default> FromTerm for ByScheduler<T> {
    fn from_term(map: &Term) -> Option<Self> {
        Some(ByScheduler(SchedulerKind::ALL.map(|kind| map.field(kind.name()))))
    }
}

term_struct! {
    /// The node's load, and the processes that lead by some measure.
    pub struct ProcessSample {
        pub top: Vec<ProcessReading>,
        /// How many processes were measured, and how many there are.
        pub scanned: i64,
        pub total: i64,
        /// Those that did not answer in time.
        pub unanswered: Vec<Arc<Id>>,
        pub run_queues: ByScheduler<i64>,
        /// The part of the time since the last sample in which the schedulers worked.
        pub busy: ByScheduler<Option<f64>>,
    }
}

term_struct! {
    /// One process of a [`ProcessSample`].
    pub struct ProcessReading {
        pub pid: Option<Arc<Id>>,
        pub mailbox: i64,
        pub memory: i64,
        /// Whether `memory` is an estimate from below.
        pub estimated: bool,
        /// The change in `memory` since the last sample.
        pub growth: Option<Change>,
        pub reductions: i64,
        /// In each second since the last sample.
        pub reduction_rate: i64,
        pub status: Option<Arc<str>>,
        /// Unless that is `normal`.
        pub priority: Option<Arc<str>>,
        /// Innermost first.
        pub stack: Vec<Function>,
    }
}
