//! The records that say what happened to the trace itself.

use std::sync::Arc;

use crate::term::from_term::FromTerm;
use crate::term::{Function, Id, Term};
use crate::term_struct;

term_struct! {
    /// Events are missing here.
    pub struct Gap {
        pub count: i64,
        pub cause: Arc<str>,
    }
}

term_struct! {
    /// A trigger has fired.
    pub struct Firing {
        /// Its number, from one.
        pub trigger: i64,
        /// The name of its condition.
        pub on: Arc<str>,
        pub pid: Option<Arc<Id>>,
        /// The number that crossed a threshold.
        pub value: Option<i64>,
    }
}

term_struct! {
    /// Where a process was when a trigger fired.
    pub struct StackTrace {
        pub pid: Option<Arc<Id>>,
        /// As `erlang:process_info/2` gives it.
        pub stack: Option<Term>,
    }
}

term_struct! {
    /// Some code or events are no longer recorded, or are recorded again.
    pub struct Mute {
        pub cause: Arc<str>,
        pub functions: Vec<MutedCode>,
        /// The names of classes of events, or `call` for all calls.
        pub events: Vec<Arc<str>>,
    }
}

impl Mute {
    /// Whether it is about the events of this name.
    pub fn has_events(&self, name: &str) -> bool {
        self.events.iter().any(|muted| **muted == *name)
    }

    /// Whether it is only about the results of its functions, whose calls are recorded as before.
    pub fn is_of_results(&self) -> bool {
        &*self.cause == "return_frames"
    }
}

/// One of the `functions` of a [`Mute`].
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum MutedCode {
    Module(Arc<str>),
    Function(Function),
}

impl FromTerm for MutedCode {
    fn from_term(term: &Term) -> Option<Self> {
        let module = || Some(MutedCode::Module(FromTerm::from_term(term.fields().first()?)?));
        term.as_function().map(MutedCode::Function).or_else(module)
    }
}

term_struct! {
    /// A module was loaded during the trace, and is traced from now on.
    pub struct Reload {
        pub module: Arc<str>,
    }
}

term_struct! {
    /// The trace records something else from now on.
    pub struct Update {
        /// The options that have changed.
        pub changes: Option<Term>,
    }
}

impl Update {
    /// The new value of the option `events`, if that has changed.
    pub fn events(&self) -> Option<Vec<Arc<str>>> {
        self.changes.as_ref()?.field("events")
    }
}

term_struct! {
    /// A followed request begins, is cut short, or is over.
    pub struct RequestNotice {
        /// Its entry process.
        pub pid: Option<Arc<Id>>,
        /// Why it is cut short.
        pub cause: Arc<str>,
    }
}
