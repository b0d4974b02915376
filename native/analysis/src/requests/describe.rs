//! Says in words what the steps of a followed request are.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ferrotrace_format::{Cut, CutKind, Id, Kind, Term, follow};
use ferrotrace_text::units::duration;
use ferrotrace_text::{EventFormatter, width};

use super::outline::{Outline, Timing};
use super::request::{Action, Hop, HopKind, Request, RequestStep};
use super::standing::Standing;
use crate::driver::Traces;

/// A wait is worth a note if it is this part of the request's duration, or this long.
const NOTED_PART: i64 = 50;
const NOTED_WAIT: i64 = 1_000_000;
const STACK_LINES: usize = 8;

/// A request, with the names that its processes had.
pub struct NamedRequest {
    /// The request.
    pub request: Request,
    names: HashMap<Arc<Id>, String>,
}

/// Puts the steps of one request into words.
#[derive(Clone, Copy)]
pub struct RequestFormatter<'a> {
    named: &'a NamedRequest,
    formatter: EventFormatter<'a>,
}

impl NamedRequest {
    pub(super) fn new(request: Request, traces: &Traces) -> Self {
        let name = |id: &Arc<Id>| {
            let name = traces.metas.iter().find_map(|meta| traces.label(id, meta.identity).name)?;
            Some((id.clone(), name))
        };
        let receivers = request.hops.iter().filter_map(|hop| hop.to.as_id());
        let names = request.processes.iter().chain(receivers).filter_map(name).collect();
        NamedRequest { request, names }
    }

    /// The registered name, the label or the initial call.
    pub fn name(&self, process: &Id) -> Option<&str> {
        self.names.get(process).map(String::as_str)
    }

    /// Whether it began in the scope's time, and has one of its processes.
    pub fn is_in_scope(&self, traces: &Traces) -> bool {
        traces.times.contains(&self.request.entry().start)
            && self
                .request
                .processes
                .iter()
                .any(|process| traces.scope.has_named(process, self.name(process)))
    }

    /// How to write its steps.
    pub fn formatter<'a>(&'a self, formatter: EventFormatter<'a>) -> RequestFormatter<'a> {
        RequestFormatter { named: self, formatter }
    }
}

fn left_out() -> Term {
    Term::Cut(Box::new(Cut { kind: CutKind::Term, prefix: Term::Binary([].into()), size: None }))
}

/// Why part of a request is missing.
fn cut_text(cause: &str) -> String {
    match cause {
        "hops" => format!("followed for its first {} messages only", follow::MAX_HOPS),
        "events" => format!("followed for its first {} events only", follow::MAX_EVENTS),
        "time" => "still going on when its time was up".into(),
        "exit" => "its process was killed".into(),
        "label" => {
            "its messages have the program's own seq_trace label, and were not followed".into()
        }
        "gap" => "events were dropped, so it may have done more".into(),
        "budget" => "following was muted, so it may have done more".into(),
        "muted" => "some functions were muted, so calls may be missing".into(),
        "memory" => "too big to show whole; trace fewer functions, or show(…) less of them".into(),
        other => format!("cut short ({other})"),
    }
}

impl<'a> RequestFormatter<'a> {
    fn request(self) -> &'a Request {
        &self.named.request
    }

    fn hop(self, step: &RequestStep) -> Option<&'a Hop> {
        let Action::Hop(hop) = step.action else { return None };
        Some(&self.request().hops[hop])
    }

    /// What the request is: its method, path and status, or else its entry call.
    pub fn title(self) -> String {
        let http = self.request().http.as_ref().and_then(|metadata| self.formatter.http(metadata));
        match (http, &self.request().entry().outcome) {
            (Some(http), Some((Kind::ExceptionFrom, raised))) => {
                format!("{http} {}", self.formatter.raised(raised))
            }
            (Some(http), _) => http,
            (None, _) => self.entry_call(),
        }
    }

    /// It makes a heading, so its terms get less room until it has no more than a row with one term.
    fn entry_call(self) -> String {
        let (room, entry) = (self.formatter.room, self.request().entry());
        let within = |room| {
            RequestFormatter { formatter: EventFormatter { room, ..self.formatter }, ..self }
                .step(entry)
        };
        let mut shorter = [room, room / 2].into_iter().map(within);
        shorter.find(|text| width(text) <= room + room / 2).unwrap_or_else(|| within(room / 3))
    }

    /// One step, with its outcome.
    pub fn step(self, step: &RequestStep) -> String {
        let action = self.action(&[step]);
        let formatter = match &step.action {
            Action::Call { call, .. } => self.formatter.within(call),
            _ => self.formatter,
        };
        match &step.outcome {
            Some((Kind::ExceptionFrom, raised)) => format!("{action} {}", formatter.raised(raised)),
            Some((Kind::Exit, reason)) => format!("{action} exited {}", formatter.term(reason)),
            Some((_, value)) if *value == left_out() => action,
            Some((_, value)) => format!("{action} -> {}", formatter.term(value)),
            None => action,
        }
    }

    /// A row's text.
    pub fn row(self, row: &Outline) -> String {
        match row.steps[..] {
            [step] if std::ptr::eq(step, self.request().entry()) => self.title(),
            [step] => self.step(step),
            [RequestStep { action: Action::Own(_), .. }, ..] => self.action(&row.steps),
            _ => format!("{} × {}", row.steps.len(), self.action(&row.steps)),
        }
    }

    /// What steps that are alike have in common.
    fn action(self, steps: &[&RequestStep]) -> String {
        let formatter = self.formatter;
        match &steps[0].action {
            Action::Call { call, .. } if steps.len() == 1 => formatter.within(call).function(call),
            Action::Call { function, .. } => formatter.names().mfa(function),
            Action::Hop(_) => {
                self.hops(&Vec::from_iter(steps.iter().filter_map(|step| self.hop(step))))
            }
            Action::Telemetry { name, metadata, .. } => {
                let differs = |step: &&RequestStep| matches!(&step.action, Action::Telemetry { metadata: other, .. } if other != metadata);
                let is_shown = metadata.get("query").is_some() || !steps.iter().any(differs);
                let nothing = Term::Map(Vec::new());
                formatter.telemetry(name, if is_shown { metadata } else { &nothing })
            }
            Action::Log { level, message } => formatter.log(level, message),
            Action::Sample(frame) => {
                format!("cpu sample in {}", frame.name(formatter.names()))
            }
            Action::Own(None) => "own time, too brief to be sampled".into(),
            Action::Own(Some(Standing { activity, places, .. })) => {
                let place =
                    places.first().map(|place| format!(" in {}", formatter.names().place(place)));
                activity.phrase().to_string() + &place.unwrap_or_default()
            }
        }
    }

    fn hops(self, hops: &[&Hop]) -> String {
        let (first, formatter) = (hops[0], self.formatter);
        let are_equal = hops.iter().all(|hop| hop.content() == first.content());
        if first.is_task() {
            return "task".into();
        } else if first.kind == HopKind::Spawn {
            return match first.message.fields() {
                [module, name, arguments] if !are_equal => {
                    let arity = Term::Integer(arguments.items().len() as i64);
                    format!(
                        "spawn {}",
                        formatter.function(&Term::Tuple(vec![module.clone(), name.clone(), arity]))
                    )
                }
                _ => format!("spawn {}", formatter.function(&first.message)),
            };
        }
        let content = match first.content().fields().first() {
            _ if are_equal => first.content().clone(),
            Some(tag @ Term::Atom(_)) => Term::Tuple(vec![tag.clone(), left_out()]),
            _ => left_out(),
        };
        let receivers: HashSet<_> = hops.iter().map(|hop| self.receiver(&hop.to)).collect();
        let to = match receivers.len() {
            1 => self.receiver(&first.to),
            count => format!("{count} processes"),
        };
        format!("{} {to} {}", first.kind.name(), formatter.term(&content))
    }

    fn receiver(self, to: &Term) -> String {
        match to {
            Term::Id(id) => {
                self.named.name(id).map_or_else(|| self.formatter.names().process(id), String::from)
            }
            Term::Atom(name) => self.formatter.names().registered(name).into(),
            other => self.formatter.term(other),
        }
    }

    /// The longest that any of a row's messages lay in a mailbox, or any of its queries waited for a connection.
    pub fn queued(self, row: &Outline) -> Option<i64> {
        let queued = |step: &&RequestStep| match &step.action {
            Action::Telemetry { measurements, .. } => measurements.get("queue_time")?.as_integer(),
            _ => self.hop(step).filter(|hop| hop.kind != HopKind::Spawn)?.queued,
        };
        row.steps.iter().filter_map(queued).max()
    }

    /// What is to be said of a row beside its text. `above` is the timing of the row above it.
    pub fn notes(self, row: &Outline, above: Timing) -> Vec<String> {
        let (first, is_many, mut notes) = (row.steps[0], row.steps.len() > 1, Vec::new());
        if matches!(first.action, Action::Own(_)) {
            return notes;
        }
        let whole = self.request().entry().duration().unwrap_or(0);
        let is_noted = |wait: &i64| *wait >= NOTED_WAIT.min(whole / NOTED_PART);
        let is_root = std::ptr::eq(first, self.request().entry());
        if let Some(process) = &first.process {
            let has_moved = self.hop(first).is_some_and(|hop| hop.from.node != process.node);
            let is_named = self.hop(first).is_some_and(|hop| hop.kind != HopKind::Spawn)
                && self.named.name(process).is_some();
            if is_root
                || has_moved && is_named
                || !is_many && self.hop(first).is_some_and(|hop| hop.kind == HopKind::Spawn)
            {
                notes.push(self.formatter.names().process(process));
            }
        }
        let slowest = row.steps.iter().filter_map(|step| step.duration()).max();
        notes.extend(
            slowest.filter(|_| is_many).map(|slowest| format!("slowest {}", duration(slowest))),
        );
        let up_to = if is_many { "up to " } else { "" };
        notes.extend(
            self.queued(row)
                .filter(is_noted)
                .map(|wait| format!("queued {up_to}{}", duration(wait))),
        );
        notes.extend(self.mishaps(row));
        let is_batching = |step: &&RequestStep| {
            self.hop(step).is_some()
                && step.process.as_ref().is_some_and(|one| self.request().batching.contains(one))
        };
        if row.steps.iter().any(is_batching) && !row.children.is_empty() {
            notes.push("it has its own queue, so what is below may be for other requests".into());
        }
        match row.timing {
            Timing::Outlasts(by) if is_noted(&by) => {
                notes.push(format!("outlasts the reply by {}", duration(by)))
            }
            Timing::After if above != Timing::After => notes.push("after the reply".into()),
            _ => {}
        }
        notes.extend(self.request().cut.iter().filter(|_| is_root).map(|cause| cut_text(cause)));
        notes
    }

    /// The lines of a stack that belongs to a row: that of the request's exception, or the callers of a long wait.
    pub fn stack(self, row: &Outline) -> Vec<String> {
        let (request, names) = (self.request(), self.formatter.names());
        match (&row.steps[0].action, &request.stack) {
            (_, Some(stack)) if std::ptr::eq(row.steps[0], request.entry()) => {
                self.formatter.stack(stack).into_iter().take(STACK_LINES).collect()
            }
            (Action::Own(Some(standing)), _) if row.is_critical => standing
                .places
                .iter()
                .skip(1)
                .map(|place| format!("from {}", names.place(place)))
                .collect(),
            _ => Vec::new(),
        }
    }

    /// How many of a row's steps went wrong, or were not seen to end.
    fn mishaps(self, row: &Outline) -> Vec<String> {
        let mishap = |step: &&RequestStep| match (self.hop(step), &step.outcome) {
            (_, Some((Kind::ExceptionFrom | Kind::Exit, _))) if row.steps.len() > 1 => {
                Some("failed")
            }
            (Some(Hop { kind: HopKind::Call, .. }), None) => Some("no reply seen"),
            (Some(hop @ Hop { queued: None, .. }), None) if !hop.is_to_the_system() => {
                Some("not seen to be taken")
            }
            (None, None) if matches!(step.action, Action::Call { .. }) => Some("unfinished"),
            _ => None,
        };
        let mut all = Vec::from_iter(row.steps.iter().filter_map(mishap));
        all.sort_unstable();
        let word = |same: &[&str]| match same.len() {
            count if count == row.steps.len() => same[0].to_string(),
            count => format!("{count} {}", same[0]),
        };
        all.chunk_by(PartialEq::eq).map(word).collect()
    }

    /// The rows that are drawn below one. The messages inside a query are the driver's business,
    /// and those inside a service of OTP's are OTP's.
    pub fn children<'b>(self, row: &'b Outline<'a>) -> impl Iterator<Item = &'b Outline<'a>> {
        let is_opaque =
            row.steps[0].is_query() || self.hop(row.steps[0]).is_some_and(Hop::is_to_the_system);
        row.children
            .iter()
            .filter(move |child| !is_opaque || !matches!(child.steps[0].action, Action::Hop(_)))
    }
}
