//! The lines that the shell prints. `ferrotrace-views` words them, as it does for the CLI.
//!
//! Three things only the node can tell: how Elixir's `Inspect` writes a struct, which records a
//! module defines, and a live process's name. So a batch first gives its [`Question`]s, and is
//! put into words once `ferrotrace_lines` has answered them.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ferrotrace_analysis::requests::Requests;
use ferrotrace_analysis::{Calls, Lookahead, Node, Only, Placement, Replay, Trees};
use ferrotrace_format::{Event, Id, Kind, Malformed, Meta, Parts, Records, Term, external};
use ferrotrace_views::requests::Named;
use ferrotrace_views::{Inspection, Line, Preferences, Structs, WHOLE, Wording, Writer};
use rustler::NifTaggedEnum;

use crate::style::{Choices, Shown, Style, TextFilter};

/// Past this many modules, no more are asked for their records.
const MAX_MODULES: usize = 4000;
/// What a row of a tree counts for in a batch.
const ROW_BYTES: usize = 100;

enum Question {
    Inspect(Term),
    Records(Arc<str>),
    Name(Arc<Id>),
}

/// The node's answer to a [`Question`].
#[derive(NifTaggedEnum)]
#[rustler(decode)]
pub enum Answer {
    /// A term's text, or a process's name.
    Text(String),
    /// The struct is too long, and hides no field.
    ByFields,
    /// Each record's name and fields.
    Records(Vec<(String, Vec<String>)>),
    Unknown,
}

/// What waits for the answers.
enum Pending {
    Event(Box<PendingEvent>),
    Request(Box<Named>),
    Tree(Box<Node>),
}

struct PendingEvent {
    time: i64,
    wall_time: Option<i64>,
    kind: Kind,
    tracee: Option<Arc<Id>>,
    name: Option<String>,
    parts: Parts,
    placement: Placement,
}

/// What puts events in their places.
enum Arrangement {
    Lines(Box<Calls>),
    Trees(Box<Replay<Trees>>),
}

pub struct Printing {
    style: Style,
    preferences: Preferences,
    filter: TextFilter,
    only: Option<Only>,
    arrangement: Arrangement,
    /// With `tree`, a trace that follows requests is shown as those.
    pub requests: Requests,
    /// Whether the events are happening now, so that the node knows its processes' names.
    is_live: bool,
    /// The node whose pids are written without its name. It is known from the first event on.
    pub home: Option<String>,
    /// Those of the traces, and those that the node was asked for.
    records: Records,
    /// How many records each trace had when they were last taken from it.
    taken_records: HashMap<u64, usize>,
    asked_modules: HashSet<Arc<str>>,
    /// The rest is about the latest batch.
    asked_names: HashSet<Arc<Id>>,
    questions: Vec<Question>,
    pending: Vec<Pending>,
}

impl Printing {
    /// The error is a pattern that is no regular expression.
    pub fn new(
        (style, choices): (Style, Choices),
        shown: Shown,
        lookahead: Lookahead,
        is_live: bool,
    ) -> Result<Self, String> {
        let only = shown.only();
        let arrangement = if style.draws_trees {
            let limit = if let Some(Only::SlowerThan(limit)) = only { Some(limit) } else { None };
            Arrangement::Trees(Replay::new(Trees::new(limit), lookahead).into())
        } else {
            Arrangement::Lines(Calls::new(only, lookahead).into())
        };
        Ok(Printing {
            style,
            preferences: choices.preferences(),
            filter: choices.filter()?,
            only,
            arrangement,
            requests: Requests::default(),
            is_live,
            home: None,
            records: Records::default(),
            taken_records: HashMap::new(),
            asked_modules: HashSet::new(),
            asked_names: HashSet::new(),
            questions: Vec::new(),
            pending: Vec::new(),
        })
    }

    fn wording(&self) -> Wording<'_> {
        let wording = self.style.wording(self.home.as_deref().unwrap_or_default());
        wording.with_records(&self.records).with_preferences(&self.preferences)
    }

    fn admits(&self, event: &Event, placement: &Placement) -> bool {
        let wording = Wording { room: WHOLE, ..self.wording() };
        let text = |parts| wording.event(event.kind, &parts, placement).0;
        self.filter.admits(|| event.parts().map(text).unwrap_or_default())
    }

    /// Adds an event to the batch. False if it has no line of its own.
    pub fn take(&mut self, event: &Event, meta: &Meta) -> Result<bool, Malformed> {
        self.learn_records(event, meta);
        let is_request = self.style.tree && meta.follows;
        if is_request {
            self.requests.take(event, meta);
            if !event.record().is_some_and(|(kind, _)| kind.is_context()) {
                return Ok(false);
            }
        }
        let is_chosen = self.style.draws_trees && self.admits(event, &Placement::default());
        let placement = match &mut self.arrangement {
            _ if is_request => Some(Placement::default()),
            Arrangement::Lines(calls) => calls.place(event, meta),
            Arrangement::Trees(replay) => {
                replay.observer.choose(is_chosen);
                replay.take(event, meta);
                None
            }
        };
        let is_indentation = self.style.tree && event.kind == Kind::ReturnTo;
        let is_shown = |placement: &Placement| !is_indentation && self.admits(event, placement);
        let Some(placement) = placement.filter(is_shown) else { return Ok(false) };
        if let Some(tracee) = event.tracee
            && self.is_live
            && self.asked_names.insert(tracee.clone())
        {
            self.questions.push(Question::Name(tracee.clone()));
        }
        self.add(Pending::Event(Box::new(PendingEvent {
            time: event.time,
            wall_time: meta.offset.map(|offset| event.time.saturating_add(offset)),
            kind: event.kind,
            tracee: event.tracee.cloned(),
            name: event.tracee.and_then(|id| meta.process(id, "name")).map(String::from),
            parts: event.parts()?,
            placement,
        })));
        Ok(true)
    }

    /// A trace that has no definitions is from an earlier release, or is live and has just begun.
    fn learn_records(&mut self, event: &Event, meta: &Meta) {
        let count = meta.records.count();
        if count > 0 && self.taken_records.insert(meta.identity, count) != Some(count) {
            meta.records.definitions().into_iter().for_each(|one| self.records.define(one));
        }
        if let Some(function) = event.function().filter(|_| count == 0 || self.is_live)
            && !self.style.elixir
            && self.asked_modules.len() < MAX_MODULES
            && self.asked_modules.insert(function.module.clone())
        {
            self.questions.push(Question::Records(function.module.clone()));
        }
    }

    /// Whether [`Self::take_whole`] has anything to take.
    pub fn has_whole(&self) -> bool {
        !self.requests.ready.is_empty()
            || matches!(&self.arrangement, Arrangement::Trees(replay) if !replay.observer.ready.is_empty())
    }

    /// Makes every request and tree whole, as far as it has come.
    pub fn finish(&mut self, metas: &[&Meta]) {
        self.requests.finish();
        if let Arrangement::Trees(replay) = &mut self.arrangement {
            replay.finish(metas.iter().copied());
        }
    }

    /// Adds the requests and trees that are whole to the batch, and gives roughly their size.
    pub fn take_whole(&mut self, metas: &[&Meta]) -> usize {
        let mut rows = 0;
        for request in std::mem::take(&mut self.requests.ready) {
            let named = Named::new(request, metas, self.wording().writer.syntax);
            let text =
                || self.style.layout().request(Wording { room: WHOLE, ..self.wording() }, &named);
            if named.request.passes(self.only) && self.filter.admits(text) {
                rows += named.request.steps.len();
                self.add(Pending::Request(named.into()));
            }
        }
        if let Arrangement::Trees(replay) = &mut self.arrangement {
            for root in std::mem::take(&mut replay.observer.ready) {
                if self.only != Some(Only::Exceptions) || root.is_record() || root.has_exception() {
                    rows += 1 + root.children.len();
                    self.add(Pending::Tree(root.into()));
                }
            }
        }
        rows * ROW_BYTES
    }

    /// Words it once with no answers, to find the terms that `Inspect` has to write.
    fn add(&mut self, pending: Pending) {
        if self.style.has_inspect {
            let found = RefCell::new(Vec::new());
            let note = |term: &Term| {
                if !found.borrow().contains(term) {
                    found.borrow_mut().push(term.clone());
                }
                Inspection::Hidden
            };
            self.text(&pending, &note, &HashMap::new());
            self.questions.extend(found.take().into_iter().map(Question::Inspect));
        }
        self.pending.push(pending);
    }

    /// The batch's questions, as `{inspect, Term}`, `{records, Module}` and `{name, Pid}`.
    pub fn questions(&self) -> impl Iterator<Item = Term> {
        let writer = self.style.wording("").writer;
        self.questions.iter().map(move |question| {
            let (tag, subject) = match question {
                Question::Inspect(term) => {
                    ("inspect", writer.with_worded_cuts(term, self.style.width))
                }
                Question::Records(module) => ("records", Term::Binary(module.as_bytes().into())),
                Question::Name(id) => ("name", Term::Id(id.clone())),
            };
            Term::Tuple(vec![Term::atom(tag), subject])
        })
    }

    /// The batch's lines, each with its event's time unless it is one of Ferrotrace's own records.
    pub fn lines(&mut self, answers: Vec<Answer>) -> Vec<(String, Option<i64>)> {
        let (mut inspections, mut names) = (HashMap::new(), HashMap::new());
        for (question, answer) in self.questions.drain(..).zip(answers) {
            match (question, answer) {
                (Question::Inspect(term), Answer::Text(text)) => {
                    inspections.insert(key(&term), Inspection::Text(text));
                }
                (Question::Inspect(term), Answer::ByFields) => {
                    inspections.insert(key(&term), Inspection::ByFields);
                }
                (Question::Name(id), Answer::Text(name)) => _ = names.insert(id, name),
                (Question::Records(module), Answer::Records(records)) => {
                    for (name, fields) in records {
                        self.records.define((module.to_string(), name, fields));
                    }
                }
                _ => {}
            }
        }
        self.asked_names.clear();
        let inspected =
            |term: &Term| inspections.get(&key(term)).cloned().unwrap_or(Inspection::Hidden);
        let line = |pending: &Pending| (self.text(pending, &inspected, &names), pending.time());
        let all = Vec::from_iter(self.pending.iter().map(line));
        self.pending.clear();
        all
    }

    fn text(
        &self,
        pending: &Pending,
        inspect: &dyn Fn(&Term) -> Inspection,
        names: &HashMap<Arc<Id>, String>,
    ) -> String {
        let structs = match self.style {
            Style { has_inspect: false, .. } => Structs::ByFields,
            Style { inspects_all, .. } => Structs::Inspected { inspect, is_for_all: inspects_all },
        };
        let (layout, plain) = (self.style.layout(), self.wording());
        let wording = Wording { writer: Writer { structs, ..plain.writer }, ..plain };
        match pending {
            Pending::Request(named) => layout.request(wording, named),
            Pending::Tree(root) => layout.tree(wording, root),
            Pending::Event(event) => {
                let PendingEvent { wall_time, kind, parts, placement, .. } = &**event;
                let tracee = event.tracee.as_deref();
                let name = tracee.and_then(|id| names.get(id)).or(event.name.as_ref());
                let (wall_time, kind, name) = (*wall_time, *kind, name.map(String::as_str));
                layout.line(wording, &Line { wall_time, kind, tracee, name, parts, placement })
            }
        }
    }
}

impl Pending {
    /// One of Ferrotrace's own records has none.
    fn time(&self) -> Option<i64> {
        match self {
            Pending::Event(event) => (event.kind != Kind::Record).then_some(event.time),
            Pending::Request(named) => Some(named.request.entry().start),
            Pending::Tree(root) => (!root.is_record()).then_some(root.start),
        }
    }
}

/// A term in a form that can be hashed.
fn key(term: &Term) -> Vec<u8> {
    let mut bytes = Vec::new();
    external::write(term, &mut bytes);
    bytes
}
