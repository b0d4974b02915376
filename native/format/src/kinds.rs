//! The kinds of event, the classes that group them, and the kinds of Ferrotrace's own records.
//!
//! Rust code names each of them here only. `src/plan/ferrotrace_class.erl` has the classes for
//! Erlang, and `src/native/ferrotrace_recorder.erl` the records that Erlang writes.

/// Defines an enum whose variants each have a name in Erlang.
macro_rules! named_enum {
    ($(#[$doc:meta])* $enum:ident { $($variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[repr(u8)]
        #[allow(missing_docs)]
        pub enum $enum { $($variant,)* }

        impl $enum {
            /// Every variant, by number.
            pub const ALL: [$enum; [$($name),*].len()] = [$($enum::$variant),*];

            /// The atom that stands for it in Erlang.
            pub fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }

            /// The reverse of [`Self::name`].
            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.into_iter().find(|variant| variant.name() == name)
            }
        }
    };
}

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

named_enum! {
    /// What one of Ferrotrace's own records is about. A file holds the name, not the number.
    RecordKind {
        Gap = "gap",
        Mark = "mark",
        Trigger = "trigger",
        Stack = "stack",
        Muted = "muted",
        Unmuted = "unmuted",
        Reloaded = "reloaded",
        Updated = "updated",
        Memory = "memory",
        Cpu = "cpu",
        Processes = "processes",
        Stats = "stats",
        Request = "request",
        RequestCut = "request_cut",
        RequestEnd = "request_end",
    }
}

named_enum! {
    /// What a thread was running when a `cpu` record's sample was taken.
    CpuState {
        Erlang = "erlang",
        Native = "native",
        Gc = "gc",
        Dirty = "dirty",
        Scheduler = "scheduler",
    }
}

/// The `native` of a `cpu` record whose scheduler was spinning, falling asleep or waking.
pub const WAITING_FOR_WORK: &str = "waiting for work";

impl RecordKind {
    /// Whether it is a periodic measurement, which views of calls leave out.
    pub fn is_sample(self) -> bool {
        matches!(
            self,
            RecordKind::Memory | RecordKind::Cpu | RecordKind::Processes | RecordKind::Stats
        )
    }

    /// Whether it explains why events are there or missing, so that no filter should hide it.
    pub fn is_context(self) -> bool {
        use RecordKind::*;
        matches!(self, Gap | Muted | Unmuted | Updated | Trigger)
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
