//! Gathers the processes that crashed, with what each had last received, and the errors that were logged.

use std::sync::Arc;

use ferrotrace_format::{Event, Function, Id, Kind, Meta, Term};
use rustc_hash::FxHashMap;

const MAX_KINDS: usize = 100;
/// The last messages are forgotten when they took this many bytes in the file, which is far less than here.
const MAX_MESSAGE_BYTES: usize = 2 << 20;
const LEAST_MESSAGE_BYTES: usize = 40;
const ERROR_LEVELS: [&str; 4] = ["error", "critical", "alert", "emergency"];

/// The first of some crashes that are alike.
pub struct Crash {
    pub trace: u64,
    pub process: Arc<Id>,
    /// The reason without its stack, or a log event's message.
    pub reason: Term,
    /// The innermost frame first.
    pub stack: Vec<Function>,
    pub last_message: Option<Term>,
    /// The level, if it is a log event and no exit.
    pub logged_as: Option<Term>,
    pub count: u64,
}

#[derive(Default)]
pub struct Crashes {
    /// In the order in which they first happened.
    pub all: Vec<Crash>,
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

impl Crashes {
    /// Takes a `receive`, an `exit` or a `log` event.
    pub fn take(&mut self, event: &Event, meta: &Meta) {
        let (Some(process), Ok(parts)) = (event.tracee, event.parts()) else { return };
        match (event.kind, parts.extra) {
            (Kind::Receive, _) => self.remember(process, parts.message, event.size()),
            (Kind::Exit, _) => {
                let last_message = self.forget(process);
                if !is_routine(&parts.message) {
                    let (reason, stack) = without_stack(parts.message);
                    let (trace, process) = (meta.identity, process.clone());
                    self.add(Crash {
                        trace,
                        process,
                        reason,
                        stack,
                        last_message,
                        logged_as: None,
                        count: 1,
                    });
                }
            }
            (_, Some(reason))
                if parts.message.as_atom().is_some_and(|level| ERROR_LEVELS.contains(&level)) =>
            {
                let last_message =
                    self.last_messages.get(process).map(|(message, _)| message.clone());
                let (trace, process, logged_as) =
                    (meta.identity, process.clone(), Some(parts.message));
                self.add(Crash {
                    trace,
                    process,
                    reason,
                    stack: Vec::new(),
                    last_message,
                    logged_as,
                    count: 1,
                });
            }
            _ => {}
        }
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
    pub fn lose_track(&mut self) {
        (self.last_messages, self.message_bytes) = Default::default();
    }

    /// Exits are alike by the sort of their reason and where it was raised. All logged errors are alike.
    fn add(&mut self, crash: Crash) {
        let is_alike = |known: &Crash| match (&known.logged_as, &crash.logged_as) {
            (None, None) => {
                tag(&known.reason) == tag(&crash.reason)
                    && known.stack.first() == crash.stack.first()
            }
            (known, new) => known.is_some() && new.is_some(),
        };
        match self.all.iter().position(is_alike) {
            Some(at) => self.all[at].count += 1,
            None if self.all.len() < MAX_KINDS => self.all.push(crash),
            None => {}
        }
    }
}
