//! The NIFs that read files, rings and live traces, a batch at a time on a dirty scheduler.

use std::sync::{Arc, Mutex};

use ferrotrace_analysis::{Calls, Only, Profile, Replay, Survey};
use ferrotrace_format::{Event, Kind, Meta, Problem, Step};
use rustler::{Atom, Encoder, Env, Error, NifMap, NifResult, NifTaggedEnum, Term};

use crate::atoms;
use crate::batch::{self, Builder, TablesFull};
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
    items: Vec<Term<'a>>,
    /// Roughly the memory that the items take.
    bytes: usize,
    /// These are since the start, and count what is not shown too.
    events: u64,
    dropped: u64,
    problems: Vec<String>,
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

#[rustler::nif(schedule = "DirtyIo")]
fn reader_next<'a>(env: Env<'a>, handle: ReaderHandle, atom_room: usize) -> NifResult<Term<'a>> {
    let mut guard = handle.lock().or(Err(Error::BadArg))?;
    let reading = guard.as_mut().ok_or(Error::BadArg)?;
    reading.builder.allow(atom_room);
    Ok(reading.batch(env).map_or_else(|error| error, |batch| (atoms::ok(), batch).encode(env)))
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
            return Err(env.error_tuple(atoms::too_many_atoms()));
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
        let (builder, problems) = Default::default();
        Ok(Reading { source: origin.open(env)?, fold, builder, events: 0, dropped: 0, problems })
    }

    fn batch<'a>(&mut self, env: Env<'a>) -> Result<Batch<'a>, Term<'a>> {
        let (mut next, mut items, mut bytes) = (atoms::more(), Vec::new(), 0);
        let mut steps = 0;
        while steps < BATCH_STEPS {
            steps += 1;
            match self.source.advance().map_err(|error| failure(env, error))? {
                Step::Event if matches!(self.fold, Fold::Profile(..)) => {
                    steps += self.replay() / RUN_STEP
                }
                Step::Event => {
                    let item = self
                        .item(env)
                        .map_err(|TablesFull| env.error_tuple(atoms::too_many_atoms()))?;
                    bytes += item.map_or(0, |_| self.builder.size());
                    items.extend(item);
                }
                Step::Problem(problem) => self.report(problem),
                Step::NeedInput => next = atoms::wait(),
                Step::End => next = atoms::done(),
            }
            if next != atoms::more() || items.len() == BATCH_TERMS || bytes >= BATCH_BYTES {
                break;
            }
        }
        if let (Fold::Profile(replay, report), true) = (&mut self.fold, next == atoms::done()) {
            let result = report.result(env, replay, &self.source.metas(), &mut self.builder);
            items.push(result.map_err(|TablesFull| env.error_tuple(atoms::too_many_atoms()))?);
        }
        let ends = |meta: &Meta| {
            (
                meta.header.clone().into_iter().collect(),
                meta.end.clone().into_iter().flatten().collect(),
            )
        };
        let traces =
            self.source.metas().into_iter().filter(|_| next == atoms::done()).map(ends).collect();
        let problems = self.problems.iter().map(Problem::to_string).collect();
        Ok(Batch {
            next,
            items,
            bytes,
            events: self.events,
            dropped: self.dropped,
            problems,
            traces,
        })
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

    /// The current event, or with a view `{Event, Depth, Duration, Call, Name, TimeOffset}`.
    fn item<'a>(&mut self, env: Env<'a>) -> Result<Option<Term<'a>>, TablesFull> {
        let Some((event, meta)) = self.source.current() else { return Ok(None) };
        self.events += u64::from(event.kind != Kind::Record);
        self.dropped = self.dropped.saturating_add(event.gap().map_or(0, |(count, _)| count));
        let placement = match &mut self.fold {
            Fold::Plain | Fold::Profile(..) => None,
            Fold::Calls(calls) => match calls.place(&event, meta) {
                None => return Ok(None),
                shown => shown,
            },
        };
        let call = placement.as_ref().and_then(|placement| placement.call.as_ref());
        let call = call.map(|call| self.builder.build(env, call)).transpose()?.flatten();
        let Some(term) =
            event.to_term().ok().map(|term| self.builder.build(env, &term)).transpose()?.flatten()
        else {
            self.report(Problem::Malformed);
            return Ok(None);
        };
        Ok(Some(placement.map_or(term, |placement| {
            let name = event.tracee.and_then(|tracee| meta.process(tracee, "name"));
            (term, placement.depth, placement.duration, call, name, meta.offset.unwrap_or(0))
                .encode(env)
        })))
    }
}
