//! The kinds of event, and the classes that group them.
//!
//! `src/plan/ferrotrace_class.erl` has the classes for Erlang.

use crate::named_enum;

named_enum! {
    /// What happened. The numbers are the format's, so new kinds go at the end.
    Kind {
        Call = "call",
        ReturnTo = "return_to",
        ReturnFrom = "return_from",
        ExceptionFrom = "exception_from",
        Send = "send",
        Receive = "receive",
        In = "in",
        Out = "out",
        SendToNonExistingProcess = "send_to_non_existing_process",
        Spawn = "spawn",
        Spawned = "spawned",
        Exit = "exit",
        Link = "link",
        Unlink = "unlink",
        GettingLinked = "getting_linked",
        GettingUnlinked = "getting_unlinked",
        Register = "register",
        Unregister = "unregister",
        InExiting = "in_exiting",
        OutExiting = "out_exiting",
        OutExited = "out_exited",
        GcMinorStart = "gc_minor_start",
        GcMinorEnd = "gc_minor_end",
        GcMajorStart = "gc_major_start",
        GcMajorEnd = "gc_major_end",
        GcMaxHeapSize = "gc_max_heap_size",
        Open = "open",
        Closed = "closed",
        SeqTrace = "seq_trace",
        Other = "other",
        Record = "ferrotrace",
        Telemetry = "telemetry",
        Log = "log",
    }
}

impl Kind {
    /// Whether a label comes before the message: `seq_trace`'s own, the tag of an event that the
    /// writer did not know (`Other`), or the kind of one of Ferrotrace's records.
    pub fn has_label(self) -> bool {
        matches!(self, Kind::SeqTrace | Kind::Other | Kind::Record)
    }
}

named_enum! {
    /// A value of the `events` option: the events that one trace flag brings.
    Class {
        Send = "send",
        Receive = "receive",
        Procs = "procs",
        Running = "running",
        Gc = "gc",
        Ports = "ports",
    }
}

impl Class {
    /// The kinds of event in this class.
    pub fn kinds(self) -> &'static [Kind] {
        use Kind::*;
        match self {
            Class::Send => &[Send, SendToNonExistingProcess],
            Class::Receive => &[Receive],
            Class::Procs => &[
                Spawn,
                Spawned,
                Exit,
                Link,
                Unlink,
                GettingLinked,
                GettingUnlinked,
                Register,
                Unregister,
            ],
            Class::Running => &[In, Out, InExiting, OutExiting, OutExited],
            Class::Gc => &[GcMinorStart, GcMinorEnd, GcMajorStart, GcMajorEnd, GcMaxHeapSize],
            Class::Ports => &[Open, Closed],
        }
    }
}

/// A set of kinds of event.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct KindSet(u64);

impl KindSet {
    /// Whether the kind is in the set.
    #[inline(always)]
    pub fn contains(self, kind: Kind) -> bool {
        self.0 >> kind as u8 & 1 == 1
    }

    /// Adds a kind.
    #[inline(always)]
    pub fn insert(&mut self, kind: Kind) {
        self.0 |= 1 << kind as u8;
    }
}

impl FromIterator<Kind> for KindSet {
    fn from_iter<I: IntoIterator<Item = Kind>>(kinds: I) -> Self {
        let mut set = KindSet::default();
        kinds.into_iter().for_each(|kind| set.insert(kind));
        set
    }
}
