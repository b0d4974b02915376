//! Says in words what an event is.

use ferrotrace_analysis::{Frame, Placement, Statistics};
use ferrotrace_format::{Kind, Parts, RecordKind, Records, Term};

use crate::samples::frame_name;
use crate::spelling::{Spelling, Syntax};
use crate::stats::{StatsOrder, StatsTable};
use crate::telling::Preferences;
use crate::terms::Writer;
use crate::text::duration;

/// The room for terms that stands for no limit.
pub const WHOLE: usize = 16 << 20;
/// How many muted functions a line names.
const NAMED: usize = 8;
const STATS_ROWS: usize = 20;
const SAMPLED_FRAMES: usize = 4;

/// How events are put into words.
#[derive(Clone, Copy)]
pub struct Wording<'a> {
    /// It writes the terms.
    pub writer: Writer<'a>,
    /// About how many characters all the terms of a line may take.
    pub room: usize,
    /// Whether indentation shows a call's caller, so that the text need not.
    pub tree: bool,
}

/// The event's text, and the lines that go below it.
pub type Worded = (String, Vec<String>);

impl<'a> Wording<'a> {
    /// For the events of this node.
    pub fn new(syntax: Syntax, node: &'a str, room: usize, tree: bool) -> Self {
        Wording { writer: Writer::new(Spelling { syntax, node }), room, tree }
    }

    /// The same with field names for these records, which only Erlang's syntax has.
    pub fn with_records(self, records: &'a Records) -> Self {
        let records = (self.writer.syntax == Syntax::Erlang).then_some((records, ""));
        Wording { writer: Writer { records, ..self.writer }, ..self }
    }

    /// The same as the user has asked.
    pub fn with_preferences(self, preferences: &'a Preferences) -> Self {
        Wording { writer: Writer { preferences: Some(preferences), ..self.writer }, ..self }
    }

    /// The same with the records as the module of this `{Module, Function, _}` knows them.
    pub(crate) fn within(self, call: &'a Term) -> Self {
        let module = call.fields().first().and_then(Term::as_atom).unwrap_or_default();
        let records = self.writer.records.map(|(records, _)| (records, module));
        Wording { writer: Writer { records, ..self.writer }, ..self }
    }

    /// An event, without its time and its process.
    pub fn event(self, kind: Kind, parts: &Parts, placement: &Placement) -> Worded {
        match kind {
            Kind::Call | Kind::ReturnFrom | Kind::ExceptionFrom => {
                self.within(&parts.message).any_event(kind, parts, placement)
            }
            _ => self.any_event(kind, parts, placement),
        }
    }

    fn any_event(self, kind: Kind, parts: &Parts, placement: &Placement) -> Worded {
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
            (Kind::Call, _) if parts.shown().is_some() => {
                let beside = |key| match_result.as_ref()?.get(key).cloned();
                let more =
                    beside("stack").or_else(|| beside("message")).or_else(|| beside("caller"));
                return self.call(self.function(&parts.clone().into_call()), more.as_slice());
            }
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
            (Kind::Log, Some(text)) => format!("log {}", self.log(message, text)),
            (Kind::Telemetry, Some(data)) => {
                let (measurements, metadata) = (data.get("measurements"), data.get("metadata"));
                let event = self.telemetry(message, metadata.unwrap_or(data));
                format!("telemetry {event}  {}", self.term(measurements.unwrap_or(data)))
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

    /// A term that has all the room to itself.
    pub fn term(self, term: &Term) -> String {
        self.writer.fit(term, self.room)
    }

    /// What follows a call that ended in this `{Class, Reason}`.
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

    /// `{M, F, Arity}` as a name, or `{M, F, Arguments}` as a call.
    pub fn function(self, term: &Term) -> String {
        let Term::Tuple(items) = term else { return self.term(term) };
        match &items[..] {
            [Term::Atom(module), Term::Atom(name), Term::Integer(arity), result @ Term::Map(_)] => {
                let values = result.get("shown").map_or(&[][..], Term::items);
                format!("{}/{arity} {}", self.writer.function(module, name), self.shown(values))
            }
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

    /// The values of a `show`, as they stand after their function's name.
    pub fn shown(self, values: &[Term]) -> String {
        format!("({})", self.writer.terms(values, self.room).join(", "))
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

    fn record(self, name: &str, data: &Term) -> Worded {
        let kind = RecordKind::from_name(name);
        if kind == Some(RecordKind::Stats) {
            let mut statistics = Statistics::default();
            statistics.take(data, 0);
            let table = StatsTable::new(&statistics, StatsOrder::Calls, self);
            return (format!("ferrotrace: {}", table.heading(STATS_ROWS)), table.lines(STATS_ROWS));
        }
        let text = kind.and_then(|kind| self.record_text(kind, data));
        let text = text.unwrap_or_else(|| format!("{name} {}", self.term(data)));
        let stack = data.get("stack").filter(|_| kind == Some(RecordKind::Stack));
        (format!("ferrotrace: {text}"), stack.map(|stack| self.stack(stack)).unwrap_or_default())
    }

    /// What one of Ferrotrace's own records says. `None` if its data says that best.
    pub fn record_text(self, kind: RecordKind, data: &Term) -> Option<String> {
        let field = |key| {
            data.get(key).map(|term| term.as_atom().map_or_else(|| self.term(term), String::from))
        };
        Some(match kind {
            RecordKind::Gap => {
                let (count, cause) = (field("count")?, field("cause")?);
                format!("dropped {count} event{} ({cause})", if count == "1" { "" } else { "s" })
            }
            RecordKind::Muted => self.muted(data)?,
            RecordKind::Unmuted => format!("traces {} again", self.muted_names(data)?),
            RecordKind::Reloaded => {
                format!("now tracing the newly loaded {}", self.term(data.get("module")?))
            }
            RecordKind::Updated => format!("updated {}", self.term(data.get("changes")?)),
            RecordKind::Trigger => {
                let place = match field("pid") {
                    Some(pid) if pid != "undefined" => format!(" in {pid}"),
                    _ => String::new(),
                };
                let value = field("value").map(|value| format!(" {value}")).unwrap_or_default();
                format!("trigger {} fired on {}{value}{place}", field("trigger")?, field("on")?)
            }
            RecordKind::Memory => format!("memory {} bytes", field("total")?),
            RecordKind::Stack => format!("stack of {}", field("pid")?),
            RecordKind::Cpu => self.cpu_sample(data)?,
            RecordKind::Processes => {
                format!("measured {} of {} processes", field("scanned")?, field("total")?)
            }
            RecordKind::Request => format!("follows a request of {}", field("pid")?),
            RecordKind::RequestCut => {
                format!("cut the request of {} short ({})", field("pid")?, field("cause")?)
            }
            RecordKind::RequestEnd => format!("the request of {} is over", field("pid")?),
            RecordKind::Mark | RecordKind::Stats => return None,
        })
    }

    /// Its time, its process, and its innermost frames.
    fn cpu_sample(self, data: &Term) -> Option<String> {
        let stack = Frame::stack_of(data);
        let frames = stack.iter().rev().take(SAMPLED_FRAMES);
        let frames =
            Vec::from_iter(frames.map(|frame| frame_name(frame, *self.writer))).join(" < ");
        let process = data.get("pid")?.as_id().map(|id| self.writer.process(id) + " ");
        Some(format!(
            "cpu {} {}{frames}",
            duration(data.get("ns")?.as_integer()?),
            process.unwrap_or_default()
        ))
    }

    fn muted(self, data: &Term) -> Option<String> {
        let names = self.muted_names(data)?;
        Some(match data.get("cause")?.as_atom()? {
            "return_frames" => {
                format!("no longer traces the results of {names}, of which too many were pending")
            }
            _ => format!("muted {names} to stay within the budget"),
        })
    }

    /// The first few of the functions, modules and classes of events that a record lists.
    fn muted_names(self, data: &Term) -> Option<String> {
        let (functions, events) = (data.get("functions")?.items(), data.get("events")?.items());
        let name = |what: &Term| match what {
            Term::Tuple(items) if items.len() == 3 && items[1].as_atom() == Some("_") => {
                self.term(&items[0])
            }
            Term::Atom(class) => format!("{class} events"),
            function => self.function(function),
        };
        let names = Vec::from_iter(functions.iter().chain(events).take(NAMED).map(name)).join(", ");
        Some(match (functions.len() + events.len()).saturating_sub(NAMED) {
            0 => names,
            others => format!("{names} and {others} more"),
        })
    }
}
