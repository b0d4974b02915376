//! The NIFs that read files, rings and live traces, a batch at a time.
//!
//! A dirty scheduler reads a batch, and a normal one makes its terms.

use std::sync::{Arc, Mutex};

use ferrotrace_analysis::driver::{Driver, DriverError, Progress};
use ferrotrace_format::{Meta, Problem};
use rustler::{Atom, Encoder, Env, Error, NifMap, NifResult, Term};

use super::origin::{Origin, failure};
use super::request::Request;
use super::task::{Answer, BATCH_TERMS, Task};
use crate::vm::atoms;
use crate::vm::resource::Resource;
use crate::vm::term_builder::{Builder, Encoded};

struct Reader {
    driver: Driver,
    task: Box<dyn Task>,
    /// Those of the latest batch.
    terms: Vec<Encoded>,
    builder: Builder,
}

/// Empty once it is closed.
type ReaderHandle = Resource<Mutex<Option<Reader>>>;

type Pairs = Vec<(String, String)>;

#[derive(NifMap)]
#[rustler(encode)]
struct Status {
    /// `more`, `wait` (for a live trace) or `done`.
    next: Atom,
    /// Roughly the memory that the batch's events take.
    bytes: usize,
    /// These are since the start, and count what is not shown too.
    events: u64,
    dropped: u64,
    /// When done: each trace's header and end.
    traces: Vec<(Pairs, Pairs)>,
}

#[rustler::nif(schedule = "DirtyIo")]
fn reader_open<'a>(env: Env<'a>, origin: Origin, request: Request, atom_room: usize) -> Term<'a> {
    let opened = request.start(env, origin, atom_room).map(|(driver, task)| {
        let reader = Reader { driver, task, terms: Vec::new(), builder: Builder::default() };
        (atoms::ok(), Resource(Arc::new(Mutex::new(Some(reader))))).encode(env)
    });
    opened.unwrap_or_else(|error| error)
}

fn with_reader<'a, T: Encoder>(
    env: Env<'a>,
    handle: ReaderHandle,
    work: impl FnOnce(&mut Reader) -> Result<T, Term<'a>>,
) -> NifResult<Term<'a>> {
    // Only one process uses a reader.
    let mut guard = handle.try_lock().or(Err(Error::BadArg))?;
    let reader = guard.as_mut().ok_or(Error::BadArg)?;
    Ok(work(reader).map_or_else(|error| error, |value| (atoms::ok(), value).encode(env)))
}

#[rustler::nif(schedule = "DirtyIo")]
fn reader_next<'a>(env: Env<'a>, handle: ReaderHandle) -> NifResult<Term<'a>> {
    with_reader(env, handle, |Reader { driver, task, terms, .. }| {
        let batch = task.batch(driver).map_err(|error| match error {
            DriverError::Input(error) => failure(env, error),
            DriverError::Output(error) => env.error_tuple(error.to_string()),
        })?;
        *terms = batch.terms;
        let next = match batch.progress {
            Progress::More => atoms::more(),
            Progress::Waiting => atoms::wait(),
            Progress::Done => atoms::done(),
        };
        let reading = driver.reading();
        let ends = |meta: &&Meta| {
            (
                meta.header.clone().into_iter().collect(),
                meta.end.clone().into_iter().flatten().collect(),
            )
        };
        let traces =
            reading.metas.iter().filter(|_| batch.progress == Progress::Done).map(ends).collect();
        Ok(Status {
            next,
            bytes: batch.bytes,
            events: reading.events,
            dropped: reading.losses.dropped,
            traces,
        })
    })
}

/// The latest batch's terms, and the problems so far.
#[rustler::nif]
fn reader_items<'a>(env: Env<'a>, handle: ReaderHandle, atom_room: usize) -> NifResult<Term<'a>> {
    with_reader(env, handle, |Reader { driver, task, terms, builder }| {
        builder.allow(atom_room);
        let mut items = Vec::new();
        for term in std::mem::take(terms) {
            match builder
                .build(env, &term)
                .map_err(|_| env.error_tuple(atoms::too_many_atoms()))?
                .or_else(|| task.asks_questions().then(|| atoms::undefined().encode(env)))
            {
                Some(item) => items.push(item),
                None => driver.report(Problem::Malformed),
            }
        }
        rustler::schedule::consume_timeslice(
            env,
            (1 + 100 * items.len() / BATCH_TERMS).min(100) as i32,
        );
        Ok((
            items,
            Vec::from_iter(driver.problems().iter().map(|(_, problem)| problem.to_string())),
        ))
    })
}

/// The latest batch's lines, given the answers to its questions.
#[rustler::nif(schedule = "DirtyIo")]
fn reader_lines<'a>(
    env: Env<'a>,
    handle: ReaderHandle,
    answers: Vec<Answer>,
) -> NifResult<Term<'a>> {
    with_reader(env, handle, |reader| Ok(reader.task.lines(answers, &reader.driver.reading())))
}

#[rustler::nif(schedule = "DirtyIo")]
fn reader_close(handle: ReaderHandle) -> Atom {
    drop(handle.lock().map(|mut reader| reader.take()));
    atoms::ok()
}
