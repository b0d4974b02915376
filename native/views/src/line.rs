//! Words one event. src/ferrotrace_line.erl does the same in the shell.

use ferrotrace_analysis::{Placement, Spelling, Syntax};
use ferrotrace_format::{Kind, Parts, Term};

use crate::syntax::Writer;

#[derive(Clone, Copy)]
pub struct Wording<'a> {
    pub writer: Writer<'a>,
    /// For all the terms of a line.
    pub room: usize,
    pub tree: bool,
}

/// The event's text, and the lines that go below it.
pub type Worded = (String, Vec<String>);

impl<'a> Wording<'a> {
    pub fn new(syntax: Syntax, node: &'a str, room: usize, tree: bool) -> Self {
        Wording { writer: Writer(Spelling { syntax, node }), room, tree }
    }

    pub fn event(self, kind: Kind, parts: &Parts, placement: &Placement) -> Worded {
        let Parts { label, message, extra, match_result, scheduler } = parts;
        let function = || self.function(placement.call.as_ref().unwrap_or(message));
        let tag = label
            .as_ref()
            .and_then(Term::as_atom)
            .filter(|_| kind != Kind::SeqTrace)
            .unwrap_or(kind.name());
        let all =
            |terms: &[&Option<Term>]| Vec::from_iter(terms.iter().copied().flatten().cloned());
        let text = match (kind, extra) {
            (Kind::Call, _) => return self.call(function(), &all(&[match_result, scheduler])),
            (Kind::Record, _) => return self.record(tag, message),
            (Kind::ReturnFrom, Some(value)) => format!("{} -> {}", function(), self.term(value)),
            (Kind::ExceptionFrom, Some(raised)) => {
                format!("{} {}", function(), self.raised(raised))
            }
            (Kind::Send, Some(to)) => format!("send {} {}", self.term(to), self.term(message)),
            (Kind::SendToNonExistingProcess, Some(to)) => {
                format!("send {} (dead) {}", self.term(to), self.term(message))
            }
            (Kind::Spawn | Kind::Spawned, Some(call)) => {
                format!("{tag} {} {}", self.term(message), self.function(call))
            }
            (Kind::ReturnTo | Kind::In | Kind::Out, _) => format!("{tag} {}", function()),
            _ if tag.starts_with("gc_") => {
                let size = |key| message.property(key).map_or("0".into(), |size| self.term(size));
                format!(
                    "{tag} heap {}, old heap {} words",
                    size("heap_size"),
                    size("old_heap_size")
                )
            }
            _ => {
                let label = label.clone().filter(|_| kind == Kind::SeqTrace);
                let terms = all(&[&label, &Some(message.clone()), extra, match_result, scheduler]);
                format!("{tag} {}", self.writer.terms(&terms, self.room).join(" "))
            }
        };
        (text, Vec::new())
    }

    pub fn term(self, term: &Term) -> String {
        self.writer.fit(term, self.room)
    }

    pub fn raised(self, exception: &Term) -> String {
        match exception.fields() {
            [class, reason] => {
                format!("raised {} {}", class.as_atom().unwrap_or("…"), self.term(reason))
            }
            _ => format!("raised {}", self.term(exception)),
        }
    }

    fn call(self, function: String, more: &[Term]) -> Worded {
        let is_caller = |term: &Term| match term {
            Term::Tuple(items) => matches!(items[..], [_, _, Term::Integer(_)]),
            other => other.as_atom() == Some("undefined"),
        };
        match more {
            [] => (function, Vec::new()),
            [stack @ Term::List(frames), ..] if matches!(frames.first(), Some(Term::Tuple(frame)) if frame.len() == 4) => {
                (function, self.stack(stack))
            }
            [caller] if is_caller(caller) && self.tree => (function, Vec::new()),
            [caller] if is_caller(caller) => {
                (format!("{function}  from {}", self.function(caller)), Vec::new())
            }
            _ => (
                format!("{function}  {}", self.writer.terms(more, self.room).join(" ")),
                Vec::new(),
            ),
        }
    }

    pub fn function(self, term: &Term) -> String {
        let Term::Tuple(items) = term else { return self.term(term) };
        match &items[..] {
            [Term::Atom(module), Term::Atom(name), Term::Integer(arity), ..] => {
                format!("{}/{arity}", self.writer.function(module, name))
            }
            [Term::Atom(module), Term::Atom(name), Term::List(arguments)] => {
                format!(
                    "{}({})",
                    self.writer.function(module, name),
                    self.writer.terms(arguments, self.room).join(", ")
                )
            }
            _ => self.term(term),
        }
    }

    fn stack(self, stack: &Term) -> Vec<String> {
        let place = |frame: &Term| {
            let Term::Tuple(items) = frame else { return None };
            let Term::List(file) = items.get(3)?.property("file")? else { return None };
            let character = |code: &Term| {
                if let Term::Integer(code) = code { char::from_u32(*code as u32) } else { None }
            };
            let file: String = file.iter().filter_map(character).collect();
            Some(format!(" ({file}:{})", self.term(items[3].property("line")?)))
        };
        match stack {
            Term::List(frames) => frames
                .iter()
                .map(|frame| self.function(frame) + &place(frame).unwrap_or_default())
                .collect(),
            other => vec![self.function(other)],
        }
    }

    fn record(self, kind: &str, data: &Term) -> Worded {
        let field = |key| {
            data.get(key).map(|term| term.as_atom().map_or_else(|| self.term(term), String::from))
        };
        let text = || match kind {
            "gap" => {
                let (count, cause) = (field("count")?, field("cause")?);
                Some(format!(
                    "dropped {count} event{} ({cause})",
                    if count == "1" { "" } else { "s" }
                ))
            }
            "muted" => self.muted(data),
            "reloaded" => {
                Some(format!("now tracing the newly loaded {}", self.term(data.get("module")?)))
            }
            "trigger" => {
                let place =
                    field("pid").filter(|pid| pid != "undefined").map(|pid| format!(" in {pid}"));
                Some(format!(
                    "trigger {} fired on {}{}",
                    field("trigger")?,
                    field("on")?,
                    place.unwrap_or_default()
                ))
            }
            "memory" => Some(format!("memory {} bytes", field("total")?)),
            "stack" => Some(format!("stack of {}", field("pid")?)),
            _ => None,
        };
        let below = data.get("stack").filter(|_| kind == "stack").map(|stack| self.stack(stack));
        let text = text().unwrap_or_else(|| format!("{kind} {}", self.term(data)));
        (format!("ferrotrace: {text}"), below.unwrap_or_default())
    }

    fn muted(self, data: &Term) -> Option<String> {
        let (Term::List(functions), Term::List(events)) =
            (data.get("functions")?, data.get("events")?)
        else {
            return None;
        };
        let name = |what: &Term| match what {
            Term::Tuple(items) if items.len() == 3 && items[1].as_atom() == Some("_") => {
                self.term(&items[0])
            }
            Term::Atom(class) => format!("{class} events"),
            function => self.function(function),
        };
        let mut names = Vec::from_iter(functions.iter().chain(events).take(8).map(name)).join(", ");
        if let others @ 1.. = (functions.len() + events.len()).saturating_sub(8) {
            names += &format!(" and {others} more");
        }
        Some(match data.get("cause")?.as_atom()? {
            "return_frames" => format!(
                "no longer traces the results of {names}, of which one process had 10000 pending"
            ),
            _ => format!("muted {names} to stay within the budget"),
        })
    }
}
