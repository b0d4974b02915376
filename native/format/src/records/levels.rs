//! The records of `sample_processes` that say how much the node uses of what is limited, and who does.

use std::sync::Arc;

use super::waits::{CodePlace, ProcessKind};
use crate::term::Id;
use crate::{named_enum, term_struct};

term_struct! {
    /// Each pair is what is in use, and its limit.
    pub struct LevelSample {
        pub processes: Option<(i64, i64)>,
        pub ports: Option<(i64, i64)>,
        pub atoms: Option<(i64, i64)>,
        /// Only some samples have these two and the owners, and only on Linux.
        pub descriptors: Option<(i64, i64)>,
        pub container_memory: Option<(i64, i64)>,
        pub tables: i64,
        /// About the bytes that monitors, links and timers take.
        pub bookkeeping: Option<i64>,
        pub owners: Vec<OwnerReading>,
        /// The other nodes for which bytes wait to be sent, with how many.
        pub links: Vec<(Arc<str>, i64)>,
    }
}

named_enum! {
    /// What a process can own. `Ports` are those that are no sockets.
    Possession {
        Sockets = "sockets",
        Ports = "ports",
        Tables = "tables",
    }
}

term_struct! {
    /// What the processes of one kind own of one thing.
    pub struct OwnerReading {
        pub what: Option<Possession>,
        pub kind: Option<ProcessKind>,
        /// One of them, and whether there are others.
        pub pid: Option<Arc<Id>>,
        pub shared: bool,
        pub count: i64,
        /// Since the last sample that had owners.
        pub opened: i64,
        pub closed: i64,
        /// The bytes that wait in them to be sent.
        pub queued: i64,
    }
}

named_enum! {
    /// What a short trace can find the makers of.
    Making {
        Atoms = "atoms",
        PersistentTerms = "persistent_terms",
        Ports = "ports",
        Files = "files",
        Tables = "tables",
        Monitors = "monitors",
        Timers = "timers",
    }
}

term_struct! {
    /// The result of such a trace.
    pub struct CallerSample {
        pub topic: Option<Making>,
        /// For how long it ran.
        pub ns: i64,
        pub callers: Vec<Caller>,
    }
}

term_struct! {
    /// The calls from one place.
    pub struct Caller {
        /// Innermost first. On OTP 25 it has only that frame.
        pub stack: Vec<CodePlace>,
        /// One of the processes that made them, and how many did.
        pub pid: Option<Arc<Id>>,
        pub processes: i64,
        pub calls: i64,
        /// How many monitors or timers those processes took back meanwhile.
        pub undone: i64,
        /// The mean time for which timers were set.
        pub delay_ms: i64,
    }
}
