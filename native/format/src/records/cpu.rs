//! The records of `sample_cpu`.

use std::sync::Arc;

use super::waits::{CodePlace, Line};
use crate::term::{Function, Id};
use crate::{named_enum, term_struct};

/// The `native` of a sample whose scheduler was spinning, falling asleep or waking.
pub const WAITING_FOR_WORK: &str = "waiting for work";

named_enum! {
    /// What a thread was running when it was sampled.
    CpuState {
        Erlang = "erlang",
        Native = "native",
        Gc = "gc",
        Dirty = "dirty",
        Scheduler = "scheduler",
    }
}

term_struct! {
    /// What one thread was doing.
    pub struct CpuSample {
        /// The CPU time that the sample stands for.
        pub ns: i64,
        pub pid: Option<Arc<Id>>,
        pub state: Option<CpuState>,
        /// Innermost first. A frame that the record has cut is `None`.
        pub stack: Vec<Option<Function>>,
        /// The file and line of each frame, as far as they are known.
        pub lines: Vec<Option<Line>>,
        /// Frames are missing after so many.
        pub cut_at: Option<usize>,
        /// The innermost native function.
        pub native: Option<Arc<str>>,
        pub initial_call: Option<Function>,
        /// For the time of threads that are not schedulers: their kind.
        pub thread: Option<Arc<str>>,
        /// Whether it stands for samples that found no room.
        pub lost: bool,
        /// Why it has no stack, and its time is only estimated.
        pub estimate: Option<Arc<str>>,
    }
}

term_struct! {
    /// A process has kept a normal scheduler for long, in one native call. Only a trace from outside has these.
    pub struct HeldScheduler {
        pub pid: Option<Arc<Id>>,
        /// Innermost first.
        pub stack: Vec<CodePlace>,
        /// For how long so far, and whether an earlier record told of the same call.
        pub ns: i64,
        pub continued: bool,
        /// Whether its thread mostly slept, and so used no CPU.
        pub asleep: bool,
    }
}
