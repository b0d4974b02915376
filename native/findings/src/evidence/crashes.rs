//! Gathers the processes that crashed, with what each had last received, and the errors that were logged.

use std::sync::Arc;

use ferrotrace_analysis::driver::Item;
use ferrotrace_format::records::{CodePlace, ProcessKind};
use ferrotrace_format::{Id, Kind, Term};
use ferrotrace_text::text_of;
use rustc_hash::FxHashMap;

use super::reports::{self, Reason, Report};

const MAX_KINDS: usize = 100;
/// The last messages are forgotten when they took this many bytes in the file, which is far less than here.
const MAX_MESSAGE_BYTES: usize = 2 << 20;
const LEAST_MESSAGE_BYTES: usize = 40;
/// The reports of one crash come close together, so only so many processes are remembered.
const MAX_REPORTED: usize = 10_000;
/// Errors that are only text are alike by so many of their first letters.
const TELLING_LETTERS: usize = 30;
/// Who has reported an exit.
const THE_VM: &str = "exit";
const ERROR_LEVELS: [&str; 4] = ["error", "critical", "alert", "emergency"];

/// How a trace came to know of a crash.
#[derive(PartialEq)]
#[allow(missing_docs)]
pub enum CrashSource {
    Exit,
    /// A log event that has a reason. Its process need not have ended.
    Report,
    /// Any other error that was logged.
    Log {
        level: Term,
    },
}

/// The first of some crashes that are alike.
#[allow(missing_docs)]
pub struct Crash {
    pub trace: u64,
    pub process: Arc<Id>,
    /// What its reports call it.
    pub kind: Option<ProcessKind>,
    pub source: CrashSource,
    /// For an error that has none, its message.
    pub reason: Reason,
    /// The innermost frame first.
    pub stack: Vec<CodePlace>,
    /// The innermost frame of the program's own, or else of a library, or else of any.
    pub place: Option<CodePlace>,
    pub last_message: Option<Term>,
    pub count: u64,
    /// What those that are alike have in common, beside the place.
    sort: String,
}

/// The crashes so far.
#[derive(Default)]
pub struct Crashes {
    /// In the order in which they first happened.
    pub all: Vec<Crash>,
    /// For the processes that have crashed lately: the place of that crash, and who has reported it.
    reported: FxHashMap<Arc<Id>, (usize, Vec<Arc<str>>)>,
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

/// The sort of a reason, or the start of a message without its figures.
fn sort_of(reason: &Reason, source: &CrashSource) -> String {
    let letters =
        |text: &str| text.chars().filter(|one| one.is_alphabetic()).take(TELLING_LETTERS).collect();
    match (reason, source) {
        (Reason::Text(text), _) => text.split(')').next().unwrap_or_default().into(),
        (Reason::Term(logged), CrashSource::Log { .. }) => {
            let text =
                logged.fields().iter().find(|part| part.as_atom().is_none()).and_then(text_of);
            text.map(|text| letters(&text)).unwrap_or_default()
        }
        (Reason::Term(reason), _) => tag(reason).unwrap_or_default().into(),
    }
}

impl Crash {
    /// Whether its reason has any of these words, which are in lower case.
    fn speaks_of(&self, words: &[&str]) -> bool {
        let mut text = String::new();
        match &self.reason {
            Reason::Text(written) => text += written,
            Reason::Term(term) => {
                text += &self.sort;
                term.each(&mut |part| text.extend(part.as_atom().or(part.as_text())));
            }
        }
        words.iter().any(|word| text.to_lowercase().contains(word))
    }

    /// Whether something took too long, or was turned away by what had too much to do.
    pub fn is_timeout(&self) -> bool {
        self.speaks_of(&["timeout", "timedout", "timed out", "overload", "from queue"])
    }

    /// Whether the node was at one of its limits.
    pub fn is_refusal(&self) -> bool {
        self.speaks_of(&[
            "system_limit",
            "systemlimit",
            "system limit",
            "emfile",
            "enfile",
            "toomanyprocesses",
        ])
    }
}

impl Crashes {
    /// Takes a `receive`, an `exit` or a `log` event.
    pub(super) fn take(&mut self, Item { event, meta, traces, .. }: &Item) {
        let (Some(process), Ok(parts)) = (event.tracee, event.parts()) else { return };
        let is_error = parts.message.as_atom().is_some_and(|level| ERROR_LEVELS.contains(&level));
        let bare = |author: &str, reason, stack, last_message| Report {
            author: author.into(),
            process: None,
            kind: None,
            reason: Reason::Term(reason),
            stack,
            last_message,
        };
        let (source, report) = match (event.kind, parts.extra) {
            (Kind::Receive, _) => return self.remember(process, parts.message, event.size()),
            (Kind::Exit, _) => {
                let last_message = self.forget(process);
                if is_routine(&parts.message) {
                    return;
                }
                let (reason, stack) =
                    reports::with_stack(&parts.message).unwrap_or((parts.message, Vec::new()));
                (CrashSource::Exit, bare(THE_VM, reason, stack, last_message))
            }
            (_, Some(logged)) if is_error => match reports::read(&logged) {
                Some(report) => (CrashSource::Report, report),
                None => {
                    (CrashSource::Log { level: parts.message }, bare("", logged, Vec::new(), None))
                }
            },
            _ => return,
        };
        let Report { author, process: failed, kind, reason, stack, last_message } = report;
        let (process, sort) =
            (failed.unwrap_or_else(|| process.clone()), sort_of(&reason, &source));
        let last_message =
            last_message.or_else(|| Some(self.last_messages.get(&process)?.0.clone()));
        let own = traces.origins.nearest(stack.iter().map(|place| &place.function));
        let place =
            stack.iter().find(|place| own.is_none_or(|own| place.function == *own)).cloned();
        self.add(
            Crash {
                trace: meta.identity,
                process,
                kind,
                source,
                reason,
                stack,
                place,
                last_message,
                count: 1,
                sort,
            },
            author,
        );
    }

    /// Whether any is a timeout.
    pub fn has_timeouts(&self) -> bool {
        self.all.iter().any(Crash::is_timeout)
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

    /// Crashes are alike by the sort of their reason and where it was raised. One crash can be reported by its
    /// behaviour, by `proc_lib`, by the VM and by its supervisor, and counts once.
    fn add(&mut self, crash: Crash, author: Arc<str>) {
        let is_report = !matches!(crash.source, CrashSource::Log { .. });
        let earlier = self.reported.get_mut(&crash.process).filter(|_| is_report);
        if let Some((place, authors)) = earlier.filter(|(_, authors)| !authors.contains(&author)) {
            let known = &mut self.all[*place];
            if crash.source == CrashSource::Exit {
                known.source = CrashSource::Exit;
            }
            known.kind = known.kind.take().or(crash.kind);
            known.last_message = known.last_message.take().or(crash.last_message);
            return authors.push(author);
        }
        let is_alike = |known: &Crash| known.sort == crash.sort && known.place == crash.place;
        let (process, place) = (crash.process.clone(), self.all.iter().position(is_alike));
        match place {
            Some(place) => self.all[place].count += 1,
            None if self.all.len() < MAX_KINDS => self.all.push(crash),
            None => return,
        }
        if self.reported.len() == MAX_REPORTED {
            self.reported.clear();
        }
        if is_report {
            self.reported.insert(process, (place.unwrap_or(self.all.len() - 1), vec![author]));
        }
    }
}
