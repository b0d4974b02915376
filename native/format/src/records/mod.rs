//! Ferrotrace's own records, each as a struct. docs/reference.md says what their fields mean.
//!
//! A struct has the fields that a reader uses. `fold` and `print` work on the record's term, so they also
//! pass on the kinds and keys that this release does not know.

mod cpu;
mod levels;
mod memory;
mod notices;
mod processes;
mod spans;
mod stats;
mod waits;

pub use self::cpu::*;
pub use self::levels::*;
pub use self::memory::*;
pub use self::notices::*;
pub use self::processes::*;
pub use self::spans::*;
pub use self::stats::*;
pub use self::waits::*;
use crate::named_enum;
use crate::term::Term;
use crate::term::from_term::FromTerm;

/// Defines [`Record`] and [`RecordKind`] from one list.
macro_rules! records {
    ($($variant:ident($data:ty) = $name:literal,)*) => {
        named_enum! {
            /// What one of Ferrotrace's own records is about. A file holds the name, not the number.
            RecordKind { $($variant = $name,)* }
        }

        /// One of Ferrotrace's own records.
        #[derive(Debug, Clone, PartialEq)]
        #[allow(missing_docs)]
        pub enum Record { $($variant($data),)* }

        impl Record {
            /// `None` if the data does not have the type that this kind has.
            pub fn decode(kind: RecordKind, data: &Term) -> Option<Self> {
                match kind { $(RecordKind::$variant => <$data>::from_term(data).map(Record::$variant),)* }
            }

            /// What it is about.
            pub fn kind(&self) -> RecordKind {
                match self { $(Record::$variant(_) => RecordKind::$variant,)* }
            }
        }
    };
}

records! {
    Gap(Gap) = "gap",
    Mark(Term) = "mark",
    Trigger(Firing) = "trigger",
    Stack(StackTrace) = "stack",
    Muted(Mute) = "muted",
    Unmuted(Mute) = "unmuted",
    Reloaded(Reload) = "reloaded",
    Updated(Update) = "updated",
    Memory(MemorySample) = "memory",
    Cpu(CpuSample) = "cpu",
    Processes(ProcessSample) = "processes",
    Stats(StatsInterval) = "stats",
    Request(RequestNotice) = "request",
    RequestCut(RequestNotice) = "request_cut",
    RequestEnd(RequestNotice) = "request_end",
    Kinds(KindSample) = "kinds",
    Waits(Wait) = "waits",
    Levels(LevelSample) = "levels",
    Callers(CallerSample) = "callers",
    Held(HeldScheduler) = "held",
    Spans(SpanInterval) = "spans",
    RequestWait(Wait) = "request_wait",
    Details(Term) = "details",
}

impl RecordKind {
    /// Whether it is a periodic measurement, which views of calls leave out.
    pub fn is_sample(self) -> bool {
        use RecordKind::*;
        matches!(
            self,
            Memory
                | Cpu
                | Processes
                | Stats
                | Kinds
                | Waits
                | Levels
                | Callers
                | Held
                | Spans
                | RequestWait
        )
    }

    /// Whether it explains why events are there or missing, so that no filter should hide it.
    pub fn is_context(self) -> bool {
        use RecordKind::*;
        matches!(self, Gap | Muted | Unmuted | Updated | Trigger)
    }
}
