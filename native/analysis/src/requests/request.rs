//! A request as it is handed out: a tree of steps, and the messages between its processes.

use std::sync::Arc;

use ferrotrace_format::{Function, Id, Kind, Term};

use super::standing::Standing;
use crate::calls::Only;
use crate::stacks::StackFrame;

/// What a message is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum HopKind {
    Call,
    Reply,
    Cast,
    Send,
    Spawn,
    /// The VM's own answer to a spawn, or the exit signal of a process that has ended.
    Bookkeeping,
}

impl HopKind {
    /// As lines, JSON and `requests/1` have it.
    pub fn name(self) -> &'static str {
        ["call", "reply", "cast", "send", "spawn", "bookkeeping"][self as usize]
    }
}

/// A message or a spawn.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub struct Hop {
    pub kind: HopKind,
    pub from: Arc<Id>,
    /// The process that took it, or else where it was sent.
    pub to: Term,
    /// For a spawn: `{M, F, Arguments}`.
    pub message: Term,
    pub sent: i64,
    /// How long it lay in the mailbox. Between nodes, that includes the way there.
    pub queued: Option<i64>,
}

impl Hop {
    /// Whether it spawns one of Elixir's tasks, or the process that manages a stream of them.
    pub fn is_task(&self) -> bool {
        let code = match &self.message {
            Term::Cut(fun) => fun.prefix.as_text(),
            call => call.fields().first().and_then(Term::as_atom),
        };
        self.kind == HopKind::Spawn && code.is_some_and(|code| code.contains("Task.Supervised"))
    }

    /// Whether it asks OTP for a service whose inner workings are of no interest to the request:
    /// loading code, writing to a device, or writing a log event.
    pub fn is_to_the_system(&self) -> bool {
        matches!(self.tag(), Some("code_call" | "io_request" | "$olp_load"))
    }

    /// Whether another step tells the same better: it hands a log event to a handler without
    /// waiting, or asks for the database connection of a query.
    pub fn is_implied(&self) -> bool {
        matches!(
            (self.kind, self.tag()),
            (HopKind::Cast, Some("$olp_load")) | (HopKind::Send, Some("db_connection"))
        )
    }

    fn tag(&self) -> Option<&str> {
        self.content().fields().first()?.as_atom()
    }

    /// The message without the wrapping of a call or a cast.
    pub fn content(&self) -> &Term {
        match self.kind {
            HopKind::Call | HopKind::Cast => self.message.fields().last().unwrap_or(&self.message),
            _ => &self.message,
        }
    }
}

/// What a step is.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub enum Action {
    /// `call` is as [`ferrotrace_format::Parts::into_call`] gives it.
    Call {
        function: Arc<Function>,
        call: Term,
    },
    /// One of [`Request::hops`], with the work that its receiver does for it.
    Hop(usize),
    Telemetry {
        name: Term,
        measurements: Term,
        metadata: Term,
    },
    Log {
        level: Term,
        message: Term,
    },
    /// A CPU sample, by its innermost function.
    Sample(StackFrame),
    /// Time that no other step explains, with what the process was seen to do. One that is folded is a single look.
    Own(Option<Standing>),
}

/// Something that was done for a request.
#[derive(Debug, Clone)]
pub struct RequestStep {
    /// What it is.
    pub action: Action,
    /// Who did the work. A message that was not seen to be taken has nobody.
    pub process: Option<Arc<Id>>,
    /// Its place in [`Request::steps`]. The entry call is its own parent.
    pub parent: usize,
    /// Wall time.
    pub start: i64,
    /// When it returned, was answered or exited, if that was seen.
    pub end: Option<i64>,
    /// A call's result, a message's answer, or as [`Kind::Exit`] the reason of an abnormal exit.
    pub outcome: Option<(Kind, Term)>,
    /// When it, or anything below it, last sent something that a process above it took.
    pub awaited_until: Option<i64>,
    /// It needs no row, as with an answer to an earlier message.
    pub is_folded: bool,
}

impl RequestStep {
    pub(super) fn new(
        action: Action,
        process: Option<&Arc<Id>>,
        parent: usize,
        start: i64,
    ) -> Self {
        let (process, end, outcome, awaited_until) = (process.cloned(), None, None, None);
        RequestStep {
            action,
            process,
            parent,
            start,
            end,
            outcome,
            awaited_until,
            is_folded: false,
        }
    }

    /// Until when the process above was waiting for it, if it was.
    pub(super) fn held_up_until(&self) -> Option<i64> {
        if matches!(self.action, Action::Hop(_)) {
            self.awaited_until
        } else {
            self.end.max(self.awaited_until)
        }
    }

    pub(super) fn is_query(&self) -> bool {
        matches!(&self.action, Action::Telemetry { metadata, .. } if metadata.get("query").is_some())
    }

    /// From its start to its end.
    pub fn duration(&self) -> Option<i64> {
        Some((self.end? - self.start).max(0))
    }
}

/// One request.
#[derive(Debug, Clone)]
pub struct Request {
    /// The entry function.
    pub function: Arc<Function>,
    /// The first is the entry call.
    pub steps: Vec<RequestStep>,
    /// In the order in which they were sent.
    pub hops: Vec<Hop>,
    /// Those that worked for it. The first made the entry call.
    pub processes: Vec<Arc<Id>>,
    /// The metadata of the latest `telemetry` event that had a `request_path`.
    pub http: Option<Term>,
    /// The first stack that the program has reported of an exception in it.
    pub stack: Option<Term>,
    /// Those of its processes that keep a queue of their own.
    pub batching: Vec<Arc<Id>>,
    /// Why some of it is missing: `hops`, `events`, `time`, `exit`, `gap`, `budget`, `muted` or `memory`.
    pub cut: Option<Arc<str>>,
    /// If not, only differences of its times mean anything.
    pub has_clock: bool,
    /// The [`ferrotrace_format::Meta::identity`] of the trace in which it began.
    pub trace: u64,
}

impl Request {
    /// The entry call.
    pub fn entry(&self) -> &RequestStep {
        &self.steps[0]
    }

    /// For each step, the places of those directly below it.
    pub fn children(&self) -> Vec<Vec<usize>> {
        let mut children = vec![Vec::new(); self.steps.len()];
        (1..self.steps.len()).for_each(|at| children[self.steps[at].parent].push(at));
        children
    }

    /// The values that the entry's rule shows.
    pub fn shown(&self) -> &[Term] {
        let Action::Call { call, .. } = &self.entry().action else { return &[] };
        call.fields().get(3).and_then(|result| result.get("shown")).map_or(&[], Term::items)
    }

    /// The hops that are messages of the program's own.
    pub fn messages(&self) -> impl Iterator<Item = &Hop> {
        self.hops.iter().filter(|hop| !matches!(hop.kind, HopKind::Spawn | HopKind::Bookkeeping))
    }

    /// Whether a view with this filter shows it. One that has no end lasted at least until its last step.
    pub fn passes(&self, only: Option<Only>) -> bool {
        let entry = self.entry();
        match only {
            None => true,
            Some(Only::SlowerThan(limit)) => {
                let last = self.steps.iter().filter(|step| step.process == entry.process);
                let last = last.map(|step| step.end.unwrap_or(step.start)).max();
                self.cut.as_deref() == Some("time") && entry.end.is_none()
                    || entry.end.or(last).unwrap_or(entry.start) - entry.start > limit
            }
            Some(Only::Exceptions) => {
                matches!(entry.outcome, Some((Kind::ExceptionFrom, _)))
                    || self.cut.as_deref() == Some("exit")
            }
        }
    }

    /// The map that `ferrotrace:requests/1` gives.
    pub fn to_term(&self) -> Term {
        let known = |time: Option<i64>| time.map_or(Term::atom("undefined"), Term::Integer);
        let hop = |hop: &Hop| {
            Term::map([
                ("kind", Term::atom(hop.kind.name())),
                ("from", Term::Id(hop.from.clone())),
                ("to", hop.to.clone()),
                ("message", hop.message.clone()),
                ("offset_ns", Term::Integer(hop.sent - self.entry().start)),
                ("queued_ns", known(hop.queued)),
            ])
        };
        let mut pairs = vec![
            ("entry", self.function.to_term()),
            ("shown", Term::List(self.shown().to_vec())),
            ("time", Term::Integer(self.entry().start)),
            ("duration_ns", known(self.entry().duration())),
            ("processes", Term::List(self.processes.iter().cloned().map(Term::Id).collect())),
            ("hops", Term::List(self.messages().map(hop).collect())),
        ];
        pairs.extend(self.cut.iter().map(|cause| ("cut", Term::Atom(cause.clone()))));
        Term::map(pairs)
    }
}
