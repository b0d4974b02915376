//! The lines that the shell prints. `ferrotrace-views` words them, as it does for the CLI.
//!
//! Three things only the node can tell: how Elixir's `Inspect` writes a struct, which records a
//! module defines, and a live process's name. So a batch first gives its [`Question`]s, and is
//! put into words once `ferrotrace_lines` has answered them.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::mem::MaybeUninit;
use std::sync::Arc;

use ferrotrace_analysis::requests::Requests;
use ferrotrace_analysis::{Calls, Lookahead, Only, Placement};
use ferrotrace_format::{Event, Id, Kind, Malformed, Meta, Parts, RecordKind, Term, external};
use ferrotrace_views::requests::Named;
use ferrotrace_views::{Colour, Layout, Line, Painter, Records, Structs, Syntax, Wording, Writer};
use rustler::{Error, NifMap, NifResult, NifTaggedEnum};

/// Past this many modules, no more are asked for their records.
const MAX_MODULES: usize = 4000;

/// How to print, as `ferrotrace_lines:style()` has it.
#[derive(NifMap, Clone, Copy)]
#[rustler(decode)]
pub struct Style {
    elixir: bool,
    tree: bool,
    width: usize,
    colour: bool,
    unicode: bool,
}

impl Style {
    fn wording(self, node: &str) -> Wording<'_> {
        let syntax = if self.elixir { Syntax::Elixir } else { Syntax::Erlang };
        Wording::new(syntax, node, self.width, self.tree)
    }

    /// A row of a request has a message and its answer, and notes beside them.
    fn for_requests(self) -> Self {
        Style { width: self.width.div_ceil(3), ..self }
    }

    fn layout(self) -> Layout<'static> {
        let painter = Painter { colour: self.colour, unicode: self.unicode };
        Layout { painter, utc_offset: &utc_offset }
    }
}

/// The seconds by which local time is ahead of UTC at a wall time.
fn utc_offset(wall: i64) -> i64 {
    let (seconds, mut local) = (wall.div_euclid(1_000_000_000), MaybeUninit::<libc::tm>::uninit());
    // SAFETY: both pointers are valid for the call. It gives null, or else `local` once it has
    // filled that.
    let local = unsafe { libc::localtime_r(&seconds, local.as_mut_ptr()).as_ref() };
    local.map_or(0, |local| local.tm_gmtoff)
}

/// Which events are printed.
#[derive(NifTaggedEnum, Clone, Copy)]
#[rustler(decode)]
pub enum Shown {
    All,
    SlowerThan(i64),
    Exceptions,
}

enum Question {
    Struct(Term),
    Records(Arc<str>),
    Name(Arc<Id>),
}

/// The node's answer to a [`Question`].
#[derive(NifTaggedEnum)]
#[rustler(decode)]
pub enum Answer {
    /// A struct's text, or a process's name.
    Text(String),
    /// Each record's name and fields.
    Records(Vec<(String, Vec<String>)>),
    Unknown,
}

/// What waits for the answers.
enum Pending {
    Event(Box<PendingEvent>),
    Request(Box<Named>),
}

struct PendingEvent {
    time: i64,
    wall_time: Option<i64>,
    kind: Kind,
    tracee: Option<Arc<Id>>,
    name: Option<String>,
    /// The module of the function that the event is about.
    module: Option<Arc<str>>,
    parts: Parts,
    placement: Placement,
}

pub struct Printing {
    style: Style,
    only: Option<Only>,
    calls: Calls,
    /// With `tree`, a trace that follows requests is shown as those.
    pub requests: Requests,
    /// Whether the events are happening now, so that the node knows its processes' names.
    is_live: bool,
    /// The node whose pids are written without its name. It is known from the first event on.
    pub home: Option<String>,
    records: Records,
    asked_modules: HashSet<Arc<str>>,
    /// The rest is about the latest batch.
    asked_names: HashSet<Arc<Id>>,
    questions: Vec<Question>,
    pending: Vec<Pending>,
}

impl Printing {
    pub fn new(style: Style, shown: Shown, lookahead: Lookahead, is_live: bool) -> Self {
        let only = match shown {
            Shown::All => None,
            Shown::SlowerThan(limit) => Some(Only::SlowerThan(limit)),
            Shown::Exceptions => Some(Only::Exceptions),
        };
        Printing {
            style,
            only,
            calls: Calls::new(only, lookahead),
            requests: Requests::default(),
            is_live,
            home: None,
            records: Records::default(),
            asked_modules: HashSet::new(),
            asked_names: HashSet::new(),
            questions: Vec::new(),
            pending: Vec::new(),
        }
    }

    /// Adds an event to the batch. False if it is not shown.
    pub fn take(&mut self, event: &Event, meta: &Meta) -> Result<bool, Malformed> {
        if self.style.tree && meta.follows {
            self.requests.take(event, meta);
            if !event.record().is_some_and(|(kind, _)| kind.is_context()) {
                return Ok(false);
            }
        }
        let placement = self.calls.place(event, meta);
        let is_indentation = self.style.tree && event.kind == Kind::ReturnTo;
        let Some(placement) = placement.filter(|_| !is_indentation) else { return Ok(false) };
        let pending = PendingEvent {
            time: event.time,
            wall_time: meta.offset.map(|offset| event.time.saturating_add(offset)),
            kind: event.kind,
            tracee: event.tracee.cloned(),
            name: event.tracee.and_then(|id| meta.process(id, "name")).map(String::from),
            module: event.function().map(|function| function.module.clone()),
            parts: event.parts()?,
            placement,
        };
        self.ask_about(&pending);
        self.pending.push(Pending::Event(pending.into()));
        Ok(true)
    }

    /// Adds the requests that are finished to the batch, and says how many steps they have.
    pub fn take_requests(&mut self, metas: &[&Meta]) -> usize {
        let (only, mut steps) = (self.only, 0);
        for request in
            std::mem::take(&mut self.requests.ready).into_iter().filter(|one| one.passes(only))
        {
            let named = Named::new(request, metas, self.style.wording("").writer.syntax);
            let layout = self.style.layout();
            self.ask_about_terms(
                Some(&named.request.function.module),
                self.style.for_requests(),
                |wording| {
                    layout.request(wording, &named);
                },
            );
            steps += named.request.steps.len();
            self.pending.push(Pending::Request(named.into()));
        }
        steps
    }

    fn ask_about(&mut self, event: &PendingEvent) {
        if let Some(tracee) = &event.tracee
            && self.is_live
            && self.asked_names.insert(tracee.clone())
        {
            self.questions.push(Question::Name(tracee.clone()));
        }
        self.ask_about_terms(event.module.as_ref(), self.style, |wording| {
            wording.event(event.kind, &event.parts, &event.placement);
        });
    }

    /// `word` puts the terms into words, and `module` is where their records are looked for.
    fn ask_about_terms(&mut self, module: Option<&Arc<str>>, style: Style, word: impl Fn(Wording)) {
        if style.elixir {
            self.ask_about_structs(style, word);
        } else if let Some(module) = module
            && self.asked_modules.len() < MAX_MODULES
            && self.asked_modules.insert(module.clone())
        {
            self.questions.push(Question::Records(module.clone()));
        }
    }

    /// Words the terms once with no answers, to find the structs that are within the width.
    fn ask_about_structs(&mut self, style: Style, word: impl Fn(Wording)) {
        let found = RefCell::new(Vec::new());
        let note = |term: &Term| {
            if !found.borrow().contains(term) {
                found.borrow_mut().push(term.clone());
            }
            None
        };
        let mut wording = style.wording("");
        wording.writer.structs = Structs::Inspected(&note);
        word(wording);
        self.questions.extend(found.take().into_iter().map(Question::Struct));
    }

    /// The batch's questions, as `{inspect, Struct}`, `{records, Module}` and `{name, Pid}`.
    pub fn questions(&self) -> impl Iterator<Item = Term> {
        let writer = self.style.wording("").writer;
        self.questions.iter().map(move |question| {
            let (tag, subject) = match question {
                Question::Struct(term) => {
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
        let (mut structs, mut names) = (HashMap::new(), HashMap::new());
        for (question, answer) in self.questions.drain(..).zip(answers) {
            match (question, answer) {
                (Question::Struct(term), Answer::Text(text)) => {
                    _ = structs.insert(key(&term), text)
                }
                (Question::Name(id), Answer::Text(name)) => _ = names.insert(id, name),
                (Question::Records(module), Answer::Records(records)) => {
                    for (name, fields) in records {
                        self.records.define(&module, name, fields);
                    }
                }
                _ => {}
            }
        }
        self.asked_names.clear();
        let inspected = |term: &Term| structs.get(&key(term)).cloned();
        let wording = self.style.wording(self.home.as_deref().unwrap_or_default());
        let line = |pending: Pending| {
            let module = match &pending {
                Pending::Event(event) => event.module.as_deref().unwrap_or_default(),
                Pending::Request(named) => &named.request.function.module,
            };
            let writer = if self.style.elixir {
                Writer { structs: Structs::Inspected(&inspected), ..wording.writer }
            } else {
                Writer { records: Some((&self.records, module)), ..wording.writer }
            };
            let event = match &pending {
                Pending::Event(event) => event,
                Pending::Request(named) => {
                    let wording =
                        Wording { writer, room: self.style.for_requests().width, ..wording };
                    return (
                        self.style.layout().request(wording, named),
                        Some(named.request.entry().start),
                    );
                }
            };
            let PendingEvent { wall_time, kind, parts, placement, .. } = &**event;
            let tracee = event.tracee.as_deref();
            let name =
                tracee.and_then(|id| names.get(id)).or(event.name.as_ref()).map(|name| &**name);
            let line = Line { wall_time: *wall_time, kind: *kind, tracee, name, parts, placement };
            let text = self.style.layout().line(Wording { writer, ..wording }, &line);
            (text, (*kind != Kind::Record).then_some(event.time))
        };
        self.pending.drain(..).map(line).collect()
    }
}

/// A term in a form that can be hashed.
fn key(term: &Term) -> Vec<u8> {
    let mut bytes = Vec::new();
    external::write(term, &mut bytes);
    bytes
}

/// A line that is not an event's.
#[derive(NifTaggedEnum)]
#[rustler(decode)]
enum Remark<'a> {
    Notice(String),
    Plain(String),
    /// A function or a tag, and how often it came.
    Total(rustler::Term<'a>, u64),
    /// The kind and data of one of Ferrotrace's own records.
    Record(rustler::Term<'a>, rustler::Term<'a>),
}

#[rustler::nif]
fn word_remark(remark: Remark, style: Style) -> NifResult<String> {
    let (layout, wording) = (style.layout(), style.wording(""));
    Ok(match remark {
        Remark::Notice(text) => layout.notice(&text),
        Remark::Plain(text) => layout.whole_line(Colour::Plain, &text),
        Remark::Total(counted, count) => {
            let name = match recorded(counted)? {
                Term::Atom(tag) => tag.to_string(),
                function => wording.function(&function),
            };
            layout.whole_line(Colour::Plain, &format!("{count:>12} {name}"))
        }
        Remark::Record(kind, data) => {
            let kind = RecordKind::from_name(&kind.atom_to_string()?).ok_or(Error::BadArg)?;
            let text = wording.record_text(kind, &recorded(data)?).ok_or(Error::BadArg)?;
            layout.whole_line(Colour::Plain, &text)
        }
    })
}

/// A small term of Ferrotrace's own making, as a reader would give it.
fn recorded(term: rustler::Term) -> NifResult<Term> {
    external::parse_whole(&term.to_binary()[1..]).or(Err(Error::BadArg))
}
