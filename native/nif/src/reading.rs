//! The NIFs that read files, rings and live traces, a batch at a time on a dirty scheduler.

use std::sync::{Arc, Mutex};

use ferrotrace_analysis::{Calls, Only};
use ferrotrace_format::{
    Cause, Event, FileError, Files, Kind, Meta, Problem, ReadError, Reader, Step,
};
use rustler::{Atom, Encoder, Env, Error, NifMap, NifResult, NifTaggedEnum, Term};

use crate::atoms;
use crate::batch::{self, Builder, TablesFull};
use crate::control::Handle;
use crate::posix::{self, NativePath};
use crate::resource::Resource;

/// A batch ends at this many terms or bytes, or after this many events that were not shown.
const BATCH_TERMS: usize = 1000;
const BATCH_BYTES: usize = 256 << 10;
const BATCH_STEPS: usize = 100_000;
const MAX_PROBLEMS: usize = 20;

#[derive(NifTaggedEnum)]
#[rustler(decode)]
enum Origin {
    Files(Vec<NativePath>),
    Ring(Handle),
    Tap(Handle, usize),
}

/// `Plain` gives events as they are. The others give what printing needs as well.
#[derive(NifTaggedEnum)]
#[rustler(decode)]
enum View {
    Plain,
    Placed,
    SlowerThan(i64),
    Exceptions,
}

type Pull = Box<dyn FnMut() -> Option<Vec<u8>> + Send>;

enum Source {
    Files(Files),
    Bytes(Box<Reader>, Pull),
}

impl Source {
    fn advance(&mut self) -> Result<Step, FileError> {
        let (reader, pull) = match self {
            Source::Files(files) => return files.advance(),
            Source::Bytes(reader, pull) => (reader, pull),
        };
        loop {
            match reader
                .advance()
                .map_err(|error| FileError { path: "".into(), cause: error.into() })?
            {
                Step::NeedInput if reader.meta().end.is_some() => reader.finish(),
                Step::NeedInput => match pull() {
                    Some(bytes) => reader.feed(&bytes),
                    None => return Ok(Step::NeedInput),
                },
                step => return Ok(step),
            }
        }
    }

    fn current(&self) -> Option<(Event<'_>, &Meta)> {
        match self {
            Source::Files(files) => files.event().zip(files.meta()),
            Source::Bytes(reader, _) => Some((reader.event()?, reader.meta())),
        }
    }

    fn metas(&self) -> Vec<&Meta> {
        match self {
            Source::Files(files) => files.traces().map(|(_, meta)| meta).collect(),
            Source::Bytes(reader, _) => vec![reader.meta()],
        }
    }
}

struct Reading {
    source: Source,
    calls: Option<Calls>,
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

fn failure<'a>(env: Env<'a>, FileError { path, cause }: FileError) -> Term<'a> {
    match cause {
        Cause::Io(error) => posix::file_error(env, &path, &error),
        Cause::Read(ReadError::NotATrace) => {
            env.error_tuple((atoms::not_a_trace(), NativePath(path)))
        }
        Cause::Read(ReadError::NewerVersion(version)) => {
            env.error_tuple((atoms::newer_version(), NativePath(path), version))
        }
    }
}

fn open<'a>(
    env: Env<'a>,
    origin: Origin,
    calls: &mut Option<Calls>,
    atom_room: usize,
) -> Result<Source, Term<'a>> {
    let pull: Pull = match origin {
        Origin::Files(paths) => {
            let paths: Vec<_> = paths.into_iter().map(|path| path.0).collect();
            if !batch::atoms_fit(env, &paths, atom_room).map_err(|error| failure(env, error))? {
                return Err(env.error_tuple(atoms::too_many_atoms()));
            }
            let learnt = calls.as_mut().map_or(Ok(()), |calls| calls.learn_from(&paths));
            let files = learnt.and_then(|()| Files::open(&paths, false));
            return files.map(Source::Files).map_err(|error| failure(env, error));
        }
        Origin::Ring(handle) => {
            let mut snapshot =
                handle.recorder().snapshot().ok_or(env.error_tuple(atoms::no_ring()))?;
            Box::new(move || snapshot.next())
        }
        Origin::Tap(handle, tap) => {
            let recorder = handle.recorder().clone();
            Box::new(move || recorder.pull(tap))
        }
    };
    Ok(Source::Bytes(Box::default(), pull))
}

#[rustler::nif(schedule = "DirtyIo")]
fn reader_open<'a>(env: Env<'a>, origin: Origin, view: View, atom_room: usize) -> Term<'a> {
    let mut calls = match view {
        View::Plain => None,
        View::Placed => Some(Calls::new(None)),
        View::SlowerThan(limit) => Some(Calls::new(Some(Only::SlowerThan(limit)))),
        View::Exceptions => Some(Calls::new(Some(Only::Exceptions))),
    };
    let opened = open(env, origin, &mut calls, atom_room).map(|source| {
        let reading = Reading {
            source,
            calls,
            builder: Builder::default(),
            events: 0,
            dropped: 0,
            problems: vec![],
        };
        (atoms::ok(), Resource(Arc::new(Mutex::new(Some(reading))))).encode(env)
    });
    opened.unwrap_or_else(|error| error)
}

#[rustler::nif(schedule = "DirtyIo")]
fn reader_next<'a>(env: Env<'a>, handle: ReaderHandle, atom_room: usize) -> NifResult<Term<'a>> {
    let mut guard = handle.lock().or(Err(Error::BadArg))?;
    let reading = guard.as_mut().ok_or(Error::BadArg)?;
    reading.builder.atom_room = atom_room;
    Ok(reading.batch(env).map_or_else(|error| error, |batch| (atoms::ok(), batch).encode(env)))
}

#[rustler::nif(schedule = "DirtyIo")]
fn reader_close(handle: ReaderHandle) -> Atom {
    drop(handle.lock().map(|mut reading| reading.take()));
    atoms::ok()
}

impl Reading {
    fn batch<'a>(&mut self, env: Env<'a>) -> Result<Batch<'a>, Term<'a>> {
        let (mut next, mut items, mut bytes) = (atoms::more(), Vec::new(), 0);
        for _ in 0..BATCH_STEPS {
            match self.source.advance().map_err(|error| failure(env, error))? {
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
        let placement = match self.calls.as_mut().map(|calls| calls.place(&event, meta)) {
            Some(None) => return Ok(None),
            placement => placement.flatten(),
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
