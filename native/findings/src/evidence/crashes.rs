//! Gathers the processes that crashed, with what each had last received, and the errors that were logged.

use std::sync::Arc;

use ferrotrace_format::{Event, Function, Id, Kind, Meta, Term};
use rustc_hash::FxHashMap;

const MAX_KINDS: usize = 100;
/// The last messages are forgotten when they took this many bytes in the file, which is far less than here.
const MAX_MESSAGE_BYTES: usize = 2 << 20;
const LEAST_MESSAGE_BYTES: usize = 40;
const ERROR_LEVELS: [&str; 4] = ["error", "critical", "alert", "emergency"];

/// How a trace came to know of a crash.
#[derive(PartialEq)]
#[allow(missing_docs)]
pub enum CrashSource {
    Exit,
    /// The report that a `gen_server` or a `gen_statem` logs as it ends.
    LastReport,
    /// Any other error that was logged. Its process need not have ended.
    Log {
        level: Term,
    },
}

/// The first of some crashes that are alike.
#[allow(missing_docs)]
pub struct Crash {
    pub trace: u64,
    pub process: Arc<Id>,
    pub source: CrashSource,
    /// The reason without its stack, or a log event's message.
    pub reason: Term,
    /// The innermost frame first.
    pub stack: Vec<Function>,
    pub last_message: Option<Term>,
    pub count: u64,
}

/// The crashes so far.
#[derive(Default)]
pub struct Crashes {
    /// In the order in which they first happened.
    all: Vec<Crash>,
    last_messages: FxHashMap<Arc<Id>, (Term, usize)>,
    message_bytes: usize,
}

/// The atom that a term begins with, however deep.
fn tag(term: &Term) -> Option<&str> {
    term.as_atom().or_else(|| tag(term.get("__struct__").or(term.fields().first())?))
}

/// An orderly end, a helper that hands over its result, or a connection that is made or closed.
fn is_routine(reason: &Term) -> bool {
    let is_result = matches!(reason.fields(), [Term::Id(_), _, ..]);
    let is_orderly = |tag: &str| {
        matches!(tag, "normal" | "shutdown" | "ok" | "cancel_setup_timer")
            || tag.ends_with("closed")
    };
    is_result
        || tag(reason).is_some_and(is_orderly)
        || matches!(reason, Term::Cut(cut) if cut.prefix.fields().is_empty())
}

/// Parts `{Reason, Stack}`. A frame can have arguments in place of an arity.
fn without_stack(reason: Term) -> (Term, Vec<Function>) {
    let frame = |frame: &Term| {
        let [Term::Atom(module), Term::Atom(name), arguments, ..] = frame.fields() else {
            return None;
        };
        let arity = arguments.as_integer().unwrap_or(arguments.items().len() as i64) as u8;
        Some(Function { module: module.clone(), name: name.clone(), arity })
    };
    match reason.fields() {
        [bare, stack] if stack.items().first().and_then(frame).is_some() => {
            (bare.clone(), stack.items().iter().filter_map(frame).collect())
        }
        _ => (reason, Vec::new()),
    }
}

/// The reason with its stack and the last message, from what a `gen_server` or a `gen_statem` logs as it ends.
fn from_last_report(logged: &Term) -> Option<(Term, Option<Term>)> {
    let [_, report] = logged.fields() else { return None };
    let [behaviour, occasion] = report.get("label")?.fields() else { return None };
    let reason = report.get("reason")?;
    match (behaviour.as_atom()?, occasion.as_atom()?, reason.fields()) {
        ("gen_server", "terminate", _) => {
            Some((reason.clone(), report.get("last_message").cloned()))
        }
        ("gen_statem", "terminate", [_class, bare, stack]) => {
            let event = report.get("queue").and_then(|queue| queue.items().first());
            Some((Term::Tuple(vec![bare.clone(), stack.clone()]), event.cloned()))
        }
        _ => None,
    }
}

impl Crashes {
    /// Takes a `receive`, an `exit` or a `log` event.
    pub(super) fn take(&mut self, event: &Event, meta: &Meta) {
        let (Some(process), Ok(parts)) = (event.tracee, event.parts()) else { return };
        let is_error = parts.message.as_atom().is_some_and(|level| ERROR_LEVELS.contains(&level));
        let (source, reason) = match (event.kind, parts.extra) {
            (Kind::Receive, _) => return self.remember(process, parts.message, event.size()),
            (Kind::Exit, _) => (CrashSource::Exit, parts.message),
            (_, Some(logged)) if is_error => match from_last_report(&logged) {
                Some((reason, last_message)) => {
                    // The process's exit, if that is recorded too, then has the message.
                    if let Some(message) = last_message {
                        self.remember(process, message, event.size());
                    }
                    (CrashSource::LastReport, reason)
                }
                None => (CrashSource::Log { level: parts.message }, logged),
            },
            _ => return,
        };
        let last_message = match source {
            CrashSource::Exit => self.forget(process),
            _ => self.last_messages.get(process).map(|(message, _)| message.clone()),
        };
        let (reason, stack) = match source {
            CrashSource::Exit if is_routine(&reason) => return,
            CrashSource::Exit | CrashSource::LastReport => without_stack(reason),
            CrashSource::Log { .. } => (reason, Vec::new()),
        };
        let (trace, process) = (meta.identity, process.clone());
        self.add(Crash { trace, process, source, reason, stack, last_message, count: 1 });
    }

    /// One crash mostly shows in several ways, so these are the ones from the most direct source that the trace has.
    pub fn most_direct(&self) -> impl Iterator<Item = &Crash> {
        let distance = |crash: &Crash| match crash.source {
            CrashSource::Exit => 0,
            CrashSource::LastReport => 1,
            CrashSource::Log { .. } => 2,
        };
        let least = self.all.iter().map(distance).min();
        self.all.iter().filter(move |crash| Some(distance(crash)) == least)
    }

    fn remember(&mut self, process: &Arc<Id>, message: Term, size: usize) {
        self.forget(process);
        if self.message_bytes > MAX_MESSAGE_BYTES {
            self.lose_track();
        }
        self.message_bytes += size.max(LEAST_MESSAGE_BYTES);
        self.last_messages.insert(process.clone(), (message, size.max(LEAST_MESSAGE_BYTES)));
    }

    fn forget(&mut self, process: &Id) -> Option<Term> {
        let (message, size) = self.last_messages.remove(process)?;
        self.message_bytes -= size;
        Some(message)
    }

    /// Events are missing, so a message that is known need not be the last.
    pub(super) fn lose_track(&mut self) {
        (self.last_messages, self.message_bytes) = Default::default();
    }

    /// Crashes are alike by the sort of their reason and where it was raised. All other logged errors are alike.
    fn add(&mut self, crash: Crash) {
        let is_alike = |known: &Crash| match (&known.source, &crash.source) {
            (CrashSource::Log { .. }, CrashSource::Log { .. }) => true,
            _ => {
                known.source == crash.source
                    && tag(&known.reason) == tag(&crash.reason)
                    && known.stack.first() == crash.stack.first()
            }
        };
        match self.all.iter().position(is_alike) {
            Some(at) => self.all[at].count += 1,
            None if self.all.len() < MAX_KINDS => self.all.push(crash),
            None => {}
        }
    }
}
