//! The NIFs that read files, rings and live traces, a batch at a time.
//!
//! A dirty scheduler reads a batch, and a normal one makes its terms.

use std::sync::{Arc, Mutex};

use ferrotrace_analysis::requests::Requests;
use ferrotrace_analysis::{Lookahead, Profile, Replay};
use ferrotrace_format::{Event, Kind, Malformed, Meta, Problem, Step};
use ferrotrace_views::Item;
use rustler::{Atom, Encoder, Env, Error, NifMap, NifResult, NifTaggedEnum, Term};

use crate::digests::{Digest, Wanted};
use crate::printing::{Answer, Printing};
use crate::profiling::Report;
use crate::source::{Origin, Source, failure};
use crate::style::{Choices, Shown, Style};
use crate::vm::atoms;
use crate::vm::resource::Resource;
use crate::vm::term_builder::{self, Builder, Encoded, TablesFull};

/// A batch ends at this many terms or bytes, or after this many events that were not shown.
const BATCH_TERMS: usize = 1000;
const BATCH_BYTES: usize = 256 << 10;
const BATCH_STEPS: usize = 100_000;
/// So many events of a run that is only added up take about as long as one step.
const RUN_STEP: usize = 16;
const MAX_PROBLEMS: usize = 20;

/// What a reader gives: events as they are, requests, lines to print, or only a profile or another
/// digest at the end.
#[derive(NifTaggedEnum)]
#[rustler(decode)]
enum View {
    Plain,
    Requests,
    Lines(Style, Choices, Shown),
    Profile(Report),
    /// With whether it is in Elixir's syntax.
    Digest(Wanted, bool),
}

enum Fold {
    /// With the latest batch.
    Plain(Vec<Encoded>),
    Requests(Box<Requests>, Vec<Encoded>),
    Lines(Box<Printing>),
    Profile(Box<Replay<Profile>>, Report),
    Digest(Box<Digest>),
}

struct Reading {
    source: Source,
    fold: Fold,
    /// It is known from the first event on.
    origin: Option<ferrotrace_views::Origin>,
    builder: Builder,
    events: u64,
    dropped: u64,
    problems: Vec<Problem>,
}

/// Empty once it is closed.
type ReaderHandle = Resource<Mutex<Option<Reading>>>;

#[derive(NifMap)]
#[rustler(encode)]
struct Batch<'a> {
    /// `more`, `wait` (for a live trace) or `done`.
    next: Atom,
    /// A profile's result, when done.
    items: Vec<Term<'a>>,
    /// Roughly the memory that the batch's events take.
    bytes: usize,
    /// These are since the start, and count what is not shown too.
    events: u64,
    dropped: u64,
    /// When done: each trace's header and end.
    traces: Vec<(Pairs, Pairs)>,
}

type Pairs = Vec<(String, String)>;

#[rustler::nif(schedule = "DirtyIo")]
fn reader_open<'a>(env: Env<'a>, origin: Origin, view: View, atom_room: usize) -> Term<'a> {
    let opened = Reading::open(env, origin, view, atom_room)
        .map(|reading| (atoms::ok(), Resource(Arc::new(Mutex::new(Some(reading))))).encode(env));
    opened.unwrap_or_else(|error| error)
}

fn with_reading<'a, T: Encoder>(
    (env, handle, atom_room): (Env<'a>, ReaderHandle, usize),
    work: impl FnOnce(&mut Reading) -> Result<T, Term<'a>>,
) -> NifResult<Term<'a>> {
    // Only one process uses a reader.
    let mut guard = handle.try_lock().or(Err(Error::BadArg))?;
    let reading = guard.as_mut().ok_or(Error::BadArg)?;
    reading.builder.allow(atom_room);
    Ok(work(reading).map_or_else(|error| error, |value| (atoms::ok(), value).encode(env)))
}

#[rustler::nif(schedule = "DirtyIo")]
fn reader_next<'a>(env: Env<'a>, handle: ReaderHandle, atom_room: usize) -> NifResult<Term<'a>> {
    with_reading((env, handle, atom_room), |reading| reading.batch(env))
}

/// The latest batch's events or questions, and the problems so far.
#[rustler::nif]
fn reader_events<'a>(env: Env<'a>, handle: ReaderHandle, atom_room: usize) -> NifResult<Term<'a>> {
    with_reading((env, handle, atom_room), |reading| {
        let events = reading.terms(env).map_err(|full| full.error(env))?;
        rustler::schedule::consume_timeslice(
            env,
            (1 + 100 * events.len() / BATCH_TERMS).min(100) as i32,
        );
        Ok((events, Vec::from_iter(reading.problems.iter().map(Problem::to_string))))
    })
}

/// The latest batch's lines, given the answers to its questions.
#[rustler::nif(schedule = "DirtyIo")]
fn reader_lines<'a>(
    env: Env<'a>,
    handle: ReaderHandle,
    answers: Vec<Answer>,
) -> NifResult<Term<'a>> {
    with_reading((env, handle, 0), |reading| match &mut reading.fold {
        Fold::Lines(printing) => Ok(printing.lines(answers)),
        _ => Ok(Vec::new()),
    })
}

#[rustler::nif(schedule = "DirtyIo")]
fn reader_close(handle: ReaderHandle) -> Atom {
    drop(handle.lock().map(|mut reading| reading.take()));
    atoms::ok()
}

impl Reading {
    fn open<'a>(
        env: Env<'a>,
        origin: Origin,
        view: View,
        atom_room: usize,
    ) -> Result<Self, Term<'a>> {
        let (paths, failed) = (origin.paths(), |error| failure(env, error));
        // Events are refused before the first is given, and not halfway.
        if !matches!(view, View::Profile(_) | View::Digest(..))
            && !term_builder::atoms_fit(env, &paths, atom_room).map_err(failed)?
        {
            return Err(TablesFull.error(env));
        }
        let lookahead = || Lookahead::of(&paths).map_err(failed);
        let is_live = matches!(origin, Origin::Live(..));
        let mut source = origin.open(env)?;
        let fold = match view {
            View::Plain => Fold::Plain(Vec::new()),
            View::Requests => Fold::Requests(Box::default(), Vec::new()),
            View::Lines(style, choices, shown) => {
                source.look_for_records().map_err(failed)?;
                let printing = Printing::new((style, choices), shown, lookahead()?, is_live);
                let refusal = |pattern| env.error_tuple((atoms::bad_regex(), pattern));
                Fold::Lines(printing.map_err(refusal)?.into())
            }
            View::Digest(wanted, is_elixir) => {
                if let Wanted::Report { redact, .. } = &wanted {
                    source.redact(&redact.0).map_err(failed)?;
                }
                Fold::Digest(Digest::new(wanted, is_elixir, lookahead()?).into())
            }
            View::Profile(report) => {
                Fold::Profile(Replay::new(report.profile(), lookahead()?).into(), report)
            }
        };
        let (origin, builder, events, dropped, problems) = Default::default();
        Ok(Reading { source, fold, origin, builder, events, dropped, problems })
    }

    fn batch<'a>(&mut self, env: Env<'a>) -> Result<Batch<'a>, Term<'a>> {
        let (mut next, mut items) = (atoms::more(), Vec::new());
        let (mut steps, mut shown, mut bytes) = (0, 0, 0);
        while next == atoms::more()
            && steps < BATCH_STEPS
            && shown < BATCH_TERMS
            && bytes < BATCH_BYTES
        {
            steps += 1;
            match self.source.advance().map_err(|error| failure(env, error))? {
                Step::Event if matches!(self.fold, Fold::Profile(..)) => {
                    steps += self.replay() / RUN_STEP
                }
                Step::Event => match self.take_event() {
                    Ok(Some(size)) => (shown, bytes) = (shown + 1, bytes + size),
                    Ok(None) => {}
                    Err(Malformed) => self.report(Problem::Malformed),
                },
                Step::Problem(problem) => self.report(problem),
                Step::NeedInput => next = atoms::wait(),
                Step::End => next = atoms::done(),
            }
            bytes += self.take_whole(next == atoms::done());
        }
        match &mut self.fold {
            _ if next != atoms::done() => {}
            Fold::Profile(replay, report) => {
                let result = report.result(env, replay, &self.source.metas(), &mut self.builder);
                items.push(result.map_err(|full| full.error(env))?);
            }
            Fold::Digest(digest) => items.push(digest.finish(env, &self.source.metas())?),
            Fold::Plain(_) | Fold::Requests(..) | Fold::Lines(_) => {}
        }
        let ends = |meta: &Meta| {
            (
                meta.header.clone().into_iter().collect(),
                meta.end.clone().into_iter().flatten().collect(),
            )
        };
        let traces =
            self.source.metas().into_iter().filter(|_| next == atoms::done()).map(ends).collect();
        Ok(Batch { next, items, bytes, events: self.events, dropped: self.dropped, traces })
    }

    /// Takes the current event and those at hand, and says how many they were.
    fn replay(&mut self) -> usize {
        let Fold::Profile(replay, _) = &mut self.fold else { return 0 };
        let (mut taken, mut records) = (0, 0);
        let mut take = |event: &Event, meta: &Meta| {
            replay.take(event, meta);
            taken += 1;
            records += usize::from(event.kind == Kind::Record);
        };
        self.source.current().inspect(|(event, meta)| take(event, meta));
        let run = self.source.run(take);
        (self.events, self.dropped) =
            (self.events + (taken - records) as u64, replay.caveats.dropped);
        run.unwrap_or_else(|problem| self.report(problem));
        taken
    }

    /// Adds the requests and trees that are whole to the batch, and gives roughly their size.
    fn take_whole(&mut self, is_over: bool) -> usize {
        match &mut self.fold {
            Fold::Requests(requests, batch) => {
                if is_over {
                    requests.finish();
                }
                let first = batch.len();
                batch.extend(requests.ready.drain(..).map(|one| Encoded::from(one.to_term())));
                batch[first..].iter().map(|encoded| encoded.bytes.len()).sum()
            }
            Fold::Lines(printing) if is_over || printing.has_whole() => {
                let metas = self.source.metas();
                if is_over {
                    printing.finish(&metas);
                }
                printing.take_whole(&metas)
            }
            _ => 0,
        }
    }

    fn report(&mut self, problem: Problem) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(problem);
        }
    }

    /// Adds the current event to the batch, and gives its size. `None` if it is not shown.
    fn take_event(&mut self) -> Result<Option<usize>, Malformed> {
        let Some((event, meta)) = self.source.current() else { return Ok(None) };
        self.events += u64::from(event.kind != Kind::Record);
        self.dropped = self.dropped.saturating_add(event.gap().map_or(0, |(count, _)| count));
        let is_first = self.origin.is_none();
        let first_origin = || ferrotrace_views::Origin::new(&event, meta, &self.source.metas());
        let origin = self.origin.get_or_insert_with(first_origin);
        match &mut self.fold {
            Fold::Plain(batch) => {
                let encoded = Encoded::from(event.to_term()?);
                let size = encoded.bytes.len();
                batch.push(encoded);
                Ok(Some(size))
            }
            Fold::Requests(requests, _) => {
                if is_first {
                    requests.expect(&self.source.metas());
                }
                requests.take(&event, meta);
                Ok(None)
            }
            Fold::Lines(printing) => {
                if is_first {
                    printing.requests.expect(&self.source.metas());
                    printing.home = Some(origin.home.clone());
                }
                Ok(printing.take(&event, meta)?.then(|| event.size()))
            }
            Fold::Digest(digest) => {
                let item = Item { event, meta, start: origin.start, home: &origin.home };
                digest.take(&item, is_first, || self.source.metas());
                Ok(None)
            }
            Fold::Profile(..) => Ok(None),
        }
    }

    /// The batch's events, or the questions about its lines.
    fn terms<'a>(&mut self, env: Env<'a>) -> Result<Vec<Term<'a>>, TablesFull> {
        let mut terms = Vec::new();
        match &mut self.fold {
            Fold::Plain(batch) | Fold::Requests(_, batch) => {
                for event in std::mem::take(batch) {
                    match self.builder.build(env, &event)? {
                        Some(term) => terms.push(term),
                        None => self.report(Problem::Malformed),
                    }
                }
            }
            Fold::Lines(printing) => {
                for question in printing.questions() {
                    let built = self.builder.build(env, &question.into())?;
                    terms.push(built.unwrap_or(atoms::undefined().encode(env)));
                }
            }
            Fold::Profile(..) | Fold::Digest(_) => {}
        }
        Ok(terms)
    }
}
