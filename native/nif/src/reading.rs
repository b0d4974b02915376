//! The NIFs that read files, rings and live traces, a batch at a time.
//!
//! A dirty scheduler reads a batch, and a normal one makes its terms.

use std::sync::{Arc, Mutex};

use ferrotrace_analysis::{Calls, Only, Placement, Profile, Replay, Survey};
use ferrotrace_format::{Event, Kind, Meta, Problem, Step};
use rustler::{Atom, Encoder, Env, Error, NifMap, NifResult, NifTaggedEnum, Term};

use crate::atoms;
use crate::batch::{self, Builder, Encoded, TablesFull};
use crate::profiling::Report;
use crate::resource::Resource;
use crate::source::{Origin, Source, failure};

/// A batch ends at this many terms or bytes, or after this many events that were not shown.
const BATCH_TERMS: usize = 1000;
const BATCH_BYTES: usize = 256 << 10;
const BATCH_STEPS: usize = 100_000;
/// So many events of a run that is only added up take about as long as one step.
const RUN_STEP: usize = 16;
const MAX_PROBLEMS: usize = 20;

/// `Plain` gives events as they are, and `Profile` only its result at the end. The others give
/// events with what printing needs.
#[derive(NifTaggedEnum)]
#[rustler(decode)]
enum View {
    Plain,
    Placed,
    SlowerThan(i64),
    Exceptions,
    Profile(Report),
}

enum Fold {
    Plain,
    Calls(Calls),
    Profile(Replay<Profile>, Report),
}

struct Reading {
    source: Source,
    fold: Fold,
    builder: Builder,
    /// The latest batch.
    items: Vec<Item>,
    events: u64,
    dropped: u64,
    problems: Vec<Problem>,
}

struct Item {
    event: Encoded,
    place: Option<Place>,
}

/// What printing needs beside an event.
struct Place {
    depth: usize,
    duration: Option<i64>,
    call: Option<Encoded>,
    name: Option<String>,
    time_offset: i64,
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

/// The latest batch's events, and the problems so far.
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
        if !matches!(view, View::Profile(_))
            && !batch::atoms_fit(env, &paths, atom_room).map_err(failed)?
        {
            return Err(TablesFull.error(env));
        }
        let survey = || Survey::of(&paths).map_err(failed);
        let fold = match view {
            View::Plain => Fold::Plain,
            View::Placed => Fold::Calls(Calls::new(None, survey()?)),
            View::SlowerThan(limit) => {
                Fold::Calls(Calls::new(Some(Only::SlowerThan(limit)), survey()?))
            }
            View::Exceptions => Fold::Calls(Calls::new(Some(Only::Exceptions), survey()?)),
            View::Profile(report) => {
                Fold::Profile(Replay::new(report.profile(), survey()?), report)
            }
        };
        let (builder, items, events, dropped, problems) = Default::default();
        Ok(Reading { source: origin.open(env)?, fold, builder, items, events, dropped, problems })
    }

    fn batch<'a>(&mut self, env: Env<'a>) -> Result<Batch<'a>, Term<'a>> {
        let (mut next, mut items, mut bytes) = (atoms::more(), Vec::new(), 0);
        let mut steps = 0;
        self.items.clear();
        while steps < BATCH_STEPS {
            steps += 1;
            match self.source.advance().map_err(|error| failure(env, error))? {
                Step::Event if matches!(self.fold, Fold::Profile(..)) => {
                    steps += self.replay() / RUN_STEP
                }
                Step::Event => {
                    let item = self.item();
                    bytes += item.as_ref().map_or(0, Item::size);
                    self.items.extend(item);
                }
                Step::Problem(problem) => self.report(problem),
                Step::NeedInput => next = atoms::wait(),
                Step::End => next = atoms::done(),
            }
            if next != atoms::more() || self.items.len() == BATCH_TERMS || bytes >= BATCH_BYTES {
                break;
            }
        }
        if let (Fold::Profile(replay, report), true) = (&mut self.fold, next == atoms::done()) {
            let result = report.result(env, replay, &self.source.metas(), &mut self.builder);
            items.push(result.map_err(|full| full.error(env))?);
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

    fn report(&mut self, problem: Problem) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(problem);
        }
    }

    /// The current event, if it is shown.
    fn item(&mut self) -> Option<Item> {
        let (event, meta) = self.source.current()?;
        self.events += u64::from(event.kind != Kind::Record);
        self.dropped = self.dropped.saturating_add(event.gap().map_or(0, |(count, _)| count));
        let place = match &mut self.fold {
            Fold::Plain | Fold::Profile(..) => None,
            Fold::Calls(calls) => {
                let Placement { depth, duration, call } = calls.place(&event, meta)?;
                let name = event.tracee.and_then(|id| meta.process(id, "name")).map(String::from);
                let (call, time_offset) = (call.map(Encoded::from), meta.offset.unwrap_or(0));
                Some(Place { depth, duration, call, name, time_offset })
            }
        };
        let term = event.to_term().inspect_err(|_| self.report(Problem::Malformed)).ok()?;
        Some(Item { event: term.into(), place })
    }

    /// Each event, or with a view `{Event, Depth, Duration, Call, Name, TimeOffset}`.
    fn terms<'a>(&mut self, env: Env<'a>) -> Result<Vec<Term<'a>>, TablesFull> {
        let mut terms = Vec::with_capacity(self.items.len());
        for Item { event, place } in &self.items {
            let Some(event) = self.builder.build(env, event)? else { continue };
            let Some(Place { depth, duration, call, name, time_offset }) = place else {
                terms.push(event);
                continue;
            };
            let call = call.as_ref().map(|call| self.builder.build(env, call)).transpose()?;
            terms.push((event, depth, duration, call.flatten(), name, time_offset).encode(env));
        }
        (terms.len()..self.items.len()).for_each(|_| self.report(Problem::Malformed));
        Ok(terms)
    }
}

impl Item {
    fn size(&self) -> usize {
        let call = self.place.as_ref().and_then(|place| place.call.as_ref());
        self.event.bytes.len() + call.map_or(0, |call| call.bytes.len())
    }
}
