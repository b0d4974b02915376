//! Draws a followed request as one tree, across its processes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ferrotrace_analysis::requests::{Action, Hop, HopKind, Outline, Request, Step, Timing};
use ferrotrace_format::{Cut, CutKind, Id, Kind, Meta, Term, follow};

use crate::branch::Branch;
use crate::label::Label;
use crate::layout::Layout;
use crate::line::Wording;
use crate::paint::Colour;
use crate::samples::frame_name;
use crate::spelling::Syntax;
use crate::text::duration;

/// A wait is worth a note if it is this part of the request's duration, or this long.
const NOTED_PART: i64 = 50;
const NOTED_WAIT: i64 = 1_000_000;

/// A request, with the names that its processes had.
pub struct Named {
    /// The request.
    pub request: Request,
    names: HashMap<Arc<Id>, String>,
}

/// Puts the steps of one request into words.
#[derive(Clone, Copy)]
pub struct RequestWording<'a> {
    named: &'a Named,
    wording: Wording<'a>,
}

impl Named {
    /// Call it soon after the request is put together, while the traces still know its processes.
    pub fn new(request: Request, metas: &[&Meta], syntax: Syntax) -> Self {
        let name = |id: &Arc<Id>| {
            let in_trace = |meta: &&Meta| Label::new(id, meta.identity, metas, syntax).name;
            Some((id.clone(), metas.iter().find_map(in_trace)?))
        };
        let receivers = request.hops.iter().filter_map(|hop| hop.to.as_id());
        let names = request.processes.iter().chain(receivers).filter_map(name).collect();
        Named { request, names }
    }

    /// The registered name, the label or the initial call.
    pub fn name(&self, process: &Id) -> Option<&str> {
        self.names.get(process).map(String::as_str)
    }

    /// How to word its steps.
    pub fn wording<'a>(&'a self, wording: Wording<'a>) -> RequestWording<'a> {
        RequestWording { named: self, wording }
    }
}

impl Layout<'_> {
    /// A row for the entry call and for everything below it. Each ends in a newline.
    pub fn request(self, wording: Wording, named: &Named) -> String {
        let Request { has_clock, .. } = &named.request;
        let mut root = named.wording(wording).branch(&named.request.outline(), Timing::Within);
        root.notes
            .push(format!("at {}", self.clock(has_clock.then_some(named.request.entry().start))));
        self.draw(&root)
    }
}

fn left_out() -> Term {
    Term::Cut(Box::new(Cut { kind: CutKind::Term, prefix: Term::Binary([].into()), size: None }))
}

/// Why part of a request is missing.
pub fn cut_text(cause: &str) -> String {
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

impl<'a> RequestWording<'a> {
    fn request(self) -> &'a Request {
        &self.named.request
    }

    fn hop(self, step: &Step) -> Option<&'a Hop> {
        let Action::Hop(hop) = step.action else { return None };
        Some(&self.request().hops[hop])
    }

    /// What the request is: its method, path and status, or else its entry call.
    pub fn title(self) -> String {
        let http = self.request().http.as_ref().and_then(|metadata| self.wording.http(metadata));
        match (http, &self.request().entry().outcome) {
            (Some(http), Some((Kind::ExceptionFrom, raised))) => {
                format!("{http} {}", self.wording.raised(raised))
            }
            (Some(http), _) => http,
            (None, _) => self.step(self.request().entry()),
        }
    }

    /// One step, with its outcome.
    pub fn step(self, step: &Step) -> String {
        let action = self.action(&[step]);
        let wording = match &step.action {
            Action::Call { call, .. } => self.wording.within(call),
            _ => self.wording,
        };
        match &step.outcome {
            Some((Kind::ExceptionFrom, raised)) => format!("{action} {}", wording.raised(raised)),
            Some((Kind::Exit, reason)) => format!("{action} exited {}", wording.term(reason)),
            Some((_, value)) if *value == left_out() => action,
            Some((_, value)) => format!("{action} -> {}", wording.term(value)),
            None => action,
        }
    }

    /// A row's text.
    pub fn row(self, row: &Outline) -> String {
        match row.steps[..] {
            [step] if std::ptr::eq(step, self.request().entry()) => self.title(),
            [step] => self.step(step),
            _ => format!("{} × {}", row.steps.len(), self.action(&row.steps)),
        }
    }

    /// What steps that are alike have in common.
    fn action(self, steps: &[&Step]) -> String {
        let wording = self.wording;
        match &steps[0].action {
            Action::Call { call, .. } if steps.len() == 1 => wording.within(call).function(call),
            Action::Call { function, .. } => wording.writer.mfa(function),
            Action::Hop(_) => {
                self.hops(&Vec::from_iter(steps.iter().filter_map(|step| self.hop(step))))
            }
            Action::Telemetry { name, metadata, .. } => {
                let differs = |step: &&Step| matches!(&step.action, Action::Telemetry { metadata: other, .. } if other != metadata);
                let is_shown = metadata.get("query").is_some() || !steps.iter().any(differs);
                let nothing = Term::Map(Vec::new());
                wording.telemetry(name, if is_shown { metadata } else { &nothing })
            }
            Action::Log { level, message } => wording.log(level, message),
            Action::Sample(frame) => {
                format!("cpu sample in {}", frame_name(frame, *wording.writer))
            }
        }
    }

    fn hops(self, hops: &[&Hop]) -> String {
        let (first, wording) = (hops[0], self.wording);
        let are_equal = hops.iter().all(|hop| hop.content() == first.content());
        if first.is_task() {
            return "task".into();
        } else if first.kind == HopKind::Spawn {
            return match first.message.fields() {
                [module, name, arguments] if !are_equal => {
                    let arity = Term::Integer(arguments.items().len() as i64);
                    format!(
                        "spawn {}",
                        wording.function(&Term::Tuple(vec![module.clone(), name.clone(), arity]))
                    )
                }
                _ => format!("spawn {}", wording.function(&first.message)),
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
        format!("{} {to} {}", first.kind.name(), wording.term(&content))
    }

    fn receiver(self, to: &Term) -> String {
        match to {
            Term::Id(id) => {
                self.named.name(id).map_or_else(|| self.wording.writer.process(id), String::from)
            }
            Term::Atom(name) => self.wording.writer.registered(name).into(),
            other => self.wording.term(other),
        }
    }

    /// The longest that any of a row's messages lay in a mailbox, or any of its queries waited for a connection.
    pub fn queued(self, row: &Outline) -> Option<i64> {
        let queued = |step: &&Step| match &step.action {
            Action::Telemetry { measurements, .. } => measurements.get("queue_time")?.as_integer(),
            _ => self.hop(step).filter(|hop| hop.kind != HopKind::Spawn)?.queued,
        };
        row.steps.iter().filter_map(queued).max()
    }

    /// What is to be said of a row beside its text. `above` is the timing of the row above it.
    pub fn notes(self, row: &Outline, above: Timing) -> Vec<String> {
        let (first, is_many, mut notes) = (row.steps[0], row.steps.len() > 1, Vec::new());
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
                notes.push(self.wording.writer.process(process));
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

    /// How many of a row's steps went wrong, or were not seen to end.
    fn mishaps(self, row: &Outline) -> Vec<String> {
        let mishap = |step: &&Step| match (self.hop(step), &step.outcome) {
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
        let is_query = matches!(&row.steps[0].action, Action::Telemetry { metadata, .. } if metadata.get("query").is_some());
        let is_opaque = is_query || self.hop(row.steps[0]).is_some_and(Hop::is_to_the_system);
        row.children
            .iter()
            .filter(move |child| !is_opaque || !matches!(child.steps[0].action, Action::Hop(_)))
    }

    fn branch(self, row: &Outline<'a>, above: Timing) -> Branch {
        let has_failed =
            |step: &&Step| matches!(step.outcome, Some((Kind::ExceptionFrom | Kind::Exit, _)));
        let colour = match row.steps[0].action {
            _ if row.steps.iter().any(has_failed) => Colour::Red,
            Action::Log { .. } => Colour::Red,
            _ if row.is_critical => Colour::Bold,
            _ if row.timing == Timing::After => Colour::Faint,
            _ => Colour::Plain,
        };
        Branch {
            duration: row.duration,
            is_marked: row.is_critical,
            text: self.row(row),
            colour,
            below: Vec::new(),
            notes: self.notes(row, above),
            children: self.children(row).map(|child| self.branch(child, row.timing)).collect(),
        }
    }
}
