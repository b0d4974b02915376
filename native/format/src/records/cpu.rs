//! The record of `sample_cpu`.

use std::sync::Arc;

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
