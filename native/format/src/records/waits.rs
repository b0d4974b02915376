//! The records of `sample_processes` that say what kinds of process there are, and where they wait.

use std::sync::Arc;

use crate::term::from_term::FromTerm;
use crate::term::{Function, Id, Term};
use crate::{named_enum, term_struct};

/// A file's name without its folder, and a line in it.
pub type Line = (Arc<str>, i64);

/// A function on a stack, with the file and line at which it stands if those are known.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct CodePlace {
    pub function: Function,
    pub line: Option<Line>,
}

/// From `{Module, Name, Arity}` or `{Module, Name, Arity, File, Line}`.
impl FromTerm for CodePlace {
    fn from_term(term: &Term) -> Option<Self> {
        let (function, place) = term.fields().split_at_checked(3)?;
        let line = match place {
            [file, line] => FromTerm::from_term(file).zip(i64::from_term(line)),
            _ => None,
        };
        Some(CodePlace { function: Term::Tuple(function.into()).as_function()?, line })
    }
}

/// What some processes have in common.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ProcessKind {
    /// A registered name.
    Name(Arc<str>),
    /// A label as Erlang writes it, without what varies.
    Label(Arc<str>),
    /// The function that they began with.
    Function(Function),
}

impl FromTerm for ProcessKind {
    fn from_term(term: &Term) -> Option<Self> {
        match term {
            Term::Atom(name) => (&**name != "undefined").then(|| ProcessKind::Name(name.clone())),
            Term::Tuple(_) => term.as_function().map(ProcessKind::Function),
            _ => FromTerm::from_term(term).map(ProcessKind::Label),
        }
    }
}

term_struct! {
    /// The kinds of process that lead by some measure. The `waits` records of the same look follow it.
    pub struct KindSample {
        /// The number of the look.
        pub look: i64,
        /// The time since the last one.
        pub ns: i64,
        pub kinds: Vec<KindReading>,
        /// How many processes stand for all, where only a sample is tracked.
        pub sampled: Option<i64>,
    }
}

term_struct! {
    /// All processes of one kind.
    pub struct KindReading {
        pub kind: Option<ProcessKind>,
        /// One of them, and its parent.
        pub pid: Option<Arc<Id>>,
        pub parent: Option<Arc<Id>>,
        pub count: i64,
        /// Since the last look. One that came and went between the two is in neither.
        pub born: i64,
        pub died: i64,
        pub memory: i64,
        /// The bytes of the binaries that they refer to, each counted whole for every reference.
        pub binaries: i64,
        /// For big processes: the bytes of their stacks, those in use of their heaps, and those that the last
        /// collections left there.
        pub stack: Option<i64>,
        pub in_use: Option<i64>,
        pub survived: Option<i64>,
        /// For how long none of them has been seen to work.
        pub still_ns: i64,
    }
}

named_enum! {
    /// Why a [`Wait`] was recorded. Each process is in one `Group` or among the `Others`, and may be in the
    /// other two as well.
    WaitRole {
        Group = "group",
        Others = "others",
        Awaited = "awaited",
        Holder = "holder",
    }
}

term_struct! {
    /// Some processes that are at one place.
    pub struct Wait {
        pub look: i64,
        /// The time since the last look.
        pub ns: i64,
        pub role: Option<WaitRole>,
        pub kind: Option<ProcessKind>,
        /// One of them.
        pub pid: Option<Arc<Id>>,
        pub count: i64,
        pub status: Arc<str>,
        /// Innermost first.
        pub stack: Vec<CodePlace>,
        /// Whether that is the loop of one of OTP's behaviours, or a call that waits for its answer.
        pub idle: bool,
        pub calling: bool,
        /// The process that they wait for. With `each`, each waits for one of its own, and this is one of those.
        pub on: Option<Arc<Id>>,
        pub each: bool,
        /// At a socket: the address at its other end, or whether it is that of a client of the node.
        pub peer: Option<Arc<str>>,
        pub inbound: bool,
        /// For how long none of them has been seen to work.
        pub still_ns: i64,
        /// Of a group: those born since the last look, the others that have worked since, and those born during
        /// the trace.
        pub born: i64,
        pub worked: i64,
        pub young: i64,
        /// Of a group: so many were watched for so long, and so many of those went on.
        pub timed: i64,
        pub timed_ns: i64,
        pub timed_ended: i64,
        /// Of one that is awaited.
        pub mailbox: i64,
        pub parent: Option<Arc<Id>>,
        /// Of holders: the idle process that has lent them something, and how many holders that has in all.
        pub lender: Option<Arc<Id>>,
        pub holders: i64,
    }
}

impl Wait {
    /// Whether they neither run nor wait for a scheduler.
    pub fn is_waiting(&self) -> bool {
        matches!(&*self.status, "waiting" | "suspended") || self.role == Some(WaitRole::Others)
    }

    /// The one process that all of them wait for.
    pub fn target(&self) -> Option<&Arc<Id>> {
        self.on.as_ref().filter(|_| !self.each)
    }
}
