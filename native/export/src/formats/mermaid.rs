//! A Mermaid sequence diagram of messages, spawns, exits and marks.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use anyhow::{Result, ensure};
use ferrotrace_analysis::calls::Placement;
use ferrotrace_analysis::driver::{Item, Query, QueryError, Reading};
use ferrotrace_analysis::messages::{GenMessage, InFlight, OpenCalls};
use ferrotrace_format::{Id, IdKind, Kind, Parts, Term};
use ferrotrace_text::escape_controls;
use ferrotrace_views::events::describe;

use crate::job::{Format, Job, Written};

pub const FORMAT: Format =
    Format { name: "mermaid", about: "A sequence diagram of the messages", write };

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
    in_flight: InFlight<usize>,
    /// Who waits for a reply.
    callers: OpenCalls<Party>,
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
    escape_controls(text).chars().map(code).collect()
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

impl Query for Diagram {
    fn take(&mut self, item: &Item) -> Result<(), QueryError> {
        use Kind::*;
        let is_drawn = matches!(
            item.event.kind,
            Send | SendToNonExistingProcess | Receive | Spawn | Exit | Record | SeqTrace
        );
        if is_drawn && !item.is_sample() {
            self.add(item, &item.event.parts()?);
        }
        Ok(())
    }
}

impl Diagram {
    fn add(&mut self, item: &Item, parts: &Parts) {
        let formatter = item.traces.formatter(TERM_WIDTH);
        let followed =
            (item.event.kind == Kind::SeqTrace).then(|| as_plain_message(parts)).flatten();
        let (kind, parts) =
            followed.as_ref().map_or((item.event.kind, parts), |(kind, parts)| (*kind, parts));
        let message = &parts.message;
        let tracee = item.event.tracee.map(|id| Party::Process(id.clone()));
        let party = |term: &Term| match term {
            Term::Id(id) if id.kind != IdKind::Reference => Party::Process(id.clone()),
            Term::Id(_) => Party::Other("an alias".into()),
            name => Party::Other(formatter.term(name)),
        };
        let text = || match GenMessage::of(message) {
            GenMessage::Call { request, .. } => format!("call {}", formatter.term(request)),
            GenMessage::Reply { result, .. } => format!("reply {}", formatter.term(result)),
            _ => formatter.term(message),
        };
        if let (Kind::Receive, Some(id)) = (kind, item.event.tracee)
            && let Some(sent) = self.in_flight.receive(message, id)
        {
            if let Some(Step::Arrow { to, .. }) = self.steps.get_mut(sent) {
                *to = Party::Process(id.clone());
                self.traces.insert(id.clone(), item.meta.identity);
            }
            return;
        }
        let step = match (kind, tracee, &parts.extra) {
            (Kind::Send | Kind::SendToNonExistingProcess, Some(from), Some(to)) => {
                self.in_flight.send(message, to, self.steps.len());
                let caller = self
                    .callers
                    .answered_by(message)
                    .and_then(|(tag, _)| self.callers.0.remove(tag));
                if let GenMessage::Call { tag, .. } = GenMessage::of(message)
                    && self.steps.len() < MAX_STEPS
                {
                    self.callers.0.insert(tag.clone(), from.clone());
                }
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
                text: format!("spawn {}", formatter.function(call)),
            },
            (Kind::Exit | Kind::Record, tracee, _) => {
                Step::Note(tracee, describe(formatter, kind, parts, &Placement::default()).0)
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

    /// As many steps as fit. The others count as left out.
    fn text(&mut self, reading: &Reading) -> String {
        let (mut numbers, mut head, mut body) = (HashMap::new(), String::new(), String::new());
        for step in &self.steps {
            if head.len() + body.len() > MAX_CHARACTERS {
                self.left_out += 1;
                continue;
            }
            let mut name = |party: &Party| {
                let next = numbers.len();
                let number = *numbers.entry(party.clone()).or_insert_with(|| {
                    let label = match party {
                        Party::Process(id) => {
                            let trace =
                                self.traces.get(id).copied().unwrap_or(reading.metas[0].identity);
                            reading.label(id, trace).name_first()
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
        format!("sequenceDiagram\n{head}{body}")
    }
}

fn write(job: &Job, out: &mut dyn Write) -> Result<Written> {
    let mut diagram = Diagram::default();
    let driver = job.read(&mut diagram)?;
    let is_arrow = |step: &Step| matches!(step, Step::Arrow { .. });
    ensure!(
        diagram.steps.iter().any(is_arrow),
        "the trace has no messages here; record with events => [send, 'receive']"
    );
    out.write_all(diagram.text(&driver.reading()).as_bytes())?;
    if diagram.left_out == 0 {
        return Ok(Written::with_losses(driver, None));
    }
    // The records of losses may be among the steps that do not fit.
    let more = format!(
        "{} more steps do not fit; choose with --since, --until or --pid",
        diagram.left_out
    );
    let written = Written::with_losses(driver, Some(more));
    written
        .notes
        .iter()
        .try_for_each(|note| writeln!(out, "    Note over P0: {}", escaped(note)))?;
    Ok(written)
}
