//! A Mermaid sequence diagram of messages, spawns, exits and marks.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use anyhow::{Result, ensure};
use ferrotrace_analysis::messages::{self, Post};
use ferrotrace_analysis::{Caveats, Placement};
use ferrotrace_format::{Id, IdKind, Kind, Parts, Term};
use ferrotrace_views::text::harmless;
use ferrotrace_views::{CaveatsText, Item, Label, Wording};

use super::{Job, Written};
use crate::input::warn;

/// Mermaid refuses a text of more than 50,000 characters.
const MAX_STEPS: usize = 400;
const MAX_CHARACTERS: usize = 45_000;
const TERM_WIDTH: usize = 50;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Party {
    Process(Arc<Id>),
    /// A name or an alias whose receive is not in the trace, or an unknown sender.
    Other(String),
}

enum Step {
    Arrow {
        from: Party,
        line: &'static str,
        to: Party,
        text: String,
    },
    /// About a process, or about all.
    Note(Option<Party>, String),
}

#[derive(Default)]
struct Diagram {
    steps: Vec<Step>,
    left_out: u64,
    /// The step of each send.
    post: Post<usize>,
    /// Who waits for a reply, by its tag.
    callers: HashMap<Arc<Id>, Party>,
    traces: HashMap<Arc<Id>, u64>,
}

/// Mermaid has no quoting, so all but plain characters are written as its entity codes.
fn escaped(text: &str) -> String {
    let code = |character: char| match character {
        'a'..='z' | 'A'..='Z' | '0'..='9' | ' ' | ',' | '.' | '_' | '/' | '{' | '}' | '\'' => {
            character.to_string()
        }
        _ => format!("#{};", u32::from(character)),
    };
    harmless(text).chars().map(code).collect()
}

/// A followed request's send or receipt, as the event that a process flag would have given.
fn as_plain_message(parts: &Parts) -> Option<(Kind, Parts)> {
    let [tag, _, _, to, message] = parts.message.fields() else { return None };
    let kind = Kind::from_name(tag.as_atom()?)?;
    let is_bookkeeping =
        matches!(message.fields().first().and_then(Term::as_atom), Some("spawn_reply" | "EXIT"));
    let plain = Parts { message: message.clone(), extra: Some(to.clone()), ..parts.clone() };
    (!is_bookkeeping).then_some((kind, plain))
}

impl Diagram {
    fn take(&mut self, item: &Item, parts: &Parts, wording: Wording) {
        let followed =
            (item.event.kind == Kind::SeqTrace).then(|| as_plain_message(parts)).flatten();
        let (kind, parts) =
            followed.as_ref().map_or((item.event.kind, parts), |(kind, parts)| (*kind, parts));
        let message = &parts.message;
        let tracee = item.event.tracee.map(|id| Party::Process(id.clone()));
        let party = |term: &Term| match term {
            Term::Id(id) if id.kind != IdKind::Reference => Party::Process(id.clone()),
            Term::Id(_) => Party::Other("an alias".into()),
            name => Party::Other(wording.term(name)),
        };
        let text = || match (messages::request(message), messages::reply(message)) {
            (Some((_, request)), _) => format!("call {}", wording.term(request)),
            (_, Some((_, result))) => format!("reply {}", wording.term(result)),
            _ => wording.term(message),
        };
        if let (Kind::Receive, Some(id)) = (kind, item.event.tracee)
            && let Some(sent) = self.post.receive(message, id)
        {
            if let Some(Step::Arrow { to, .. }) = self.steps.get_mut(sent) {
                *to = Party::Process(id.clone());
                self.traces.insert(id.clone(), item.meta.identity);
            }
            return;
        }
        let step = match (kind, tracee, &parts.extra) {
            (Kind::Send | Kind::SendToNonExistingProcess, Some(from), Some(to)) => {
                self.post.send(message, to, self.steps.len());
                let caller = messages::reply(message).and_then(|(tag, _)| self.callers.remove(tag));
                let request = messages::request(message).filter(|_| self.steps.len() < MAX_STEPS);
                self.callers.extend(request.map(|(tag, _)| (tag.clone(), from.clone())));
                let line = if kind != Kind::Send {
                    "-x"
                } else if caller.is_some() {
                    "-->>"
                } else {
                    "->>"
                };
                Step::Arrow { from, line, to: caller.unwrap_or_else(|| party(to)), text: text() }
            }
            (Kind::Receive, Some(to), _) if message.as_atom() != Some("timeout") => {
                Step::Arrow { from: Party::Other("untraced".into()), line: "->>", to, text: text() }
            }
            (Kind::Spawn, Some(from), Some(call)) => Step::Arrow {
                from,
                line: "--)",
                to: party(message),
                text: format!("spawn {}", wording.function(call)),
            },
            (Kind::Record, ..) if item.event.is_sample() => {
                return;
            }
            (Kind::Exit | Kind::Record, tracee, _) => {
                Step::Note(tracee, wording.event(kind, parts, &Placement::default()).0)
            }
            _ => return,
        };
        if self.steps.len() < MAX_STEPS {
            self.traces.extend(item.event.tracee.map(|id| (id.clone(), item.meta.identity)));
            self.steps.push(step);
        } else {
            self.left_out += 1;
        }
    }
}

pub fn write(job: &Job, out: &mut impl Write) -> Result<Written> {
    let (mut diagram, mut caveats) = (Diagram::default(), Caveats::default());
    let events = job.scope.read(&job.input(), |item, admitted| {
        use Kind::*;
        let is_drawn = matches!(
            item.event.kind,
            Send | SendToNonExistingProcess | Receive | Spawn | Exit | Record | SeqTrace
        );
        if admitted && is_drawn {
            let parts = item.event.parts()?;
            item.event.record().inspect(|(kind, data)| caveats.note(*kind, data));
            diagram.take(item, &parts, Wording::new(job.syntax(), item.home, TERM_WIDTH, false));
        }
        Ok(())
    })?;
    let is_arrow = |step: &Step| matches!(step, Step::Arrow { .. });
    ensure!(
        diagram.steps.iter().any(is_arrow),
        "the trace has no messages here; record with events => [send, 'receive']"
    );
    let (metas, mut numbers, mut head, mut body) =
        (events.metas(), HashMap::new(), String::new(), String::new());
    for step in &diagram.steps {
        if head.len() + body.len() > MAX_CHARACTERS {
            diagram.left_out += 1;
            continue;
        }
        let mut name = |party: &Party| {
            let next = numbers.len();
            let number = *numbers.entry(party.clone()).or_insert_with(|| {
                let label = match party {
                    Party::Process(id) => {
                        let trace = diagram.traces.get(id).copied().unwrap_or(metas[0].identity);
                        Label::new(id, trace, &metas, job.syntax()).name_first()
                    }
                    Party::Other(text) => text.clone(),
                };
                head += &format!("    participant P{next} as {}\n", escaped(&label));
                next
            });
            format!("P{number}")
        };
        body += &match step {
            Step::Arrow { from, line, to, text } => {
                format!("    {}{line}{}: {}\n", name(from), name(to), escaped(text))
            }
            Step::Note(about, text) => format!(
                "    Note over {}: {}\n",
                about.as_ref().map_or("P0".into(), name),
                escaped(text)
            ),
        };
    }
    write!(out, "sequenceDiagram\n{head}{body}")?;
    if diagram.left_out > 0 {
        let more = format!(
            "{} more steps do not fit; choose with --since, --until or --pid",
            diagram.left_out
        );
        warn(&more);
        for note in caveats.losses(job.spelling()).iter().chain([&more]) {
            writeln!(out, "    Note over P0: {}", escaped(note))?;
        }
    }
    Ok(job.written(caveats, events))
}
