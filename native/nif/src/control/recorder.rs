//! The NIFs that start, steer and ask a recorder. `ferrotrace_tracer` has their specs.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ferrotrace_format::{Definition, Word};
use ferrotrace_recorder::{Cost, Counted, MeterReading, Muted, OpenError, Reason, Row, Saved};
use rustler::{Atom, Binary, Encoder, Env, Error, NewBinary, NifMap, NifResult, Term};

use crate::control::settings::{SelectionSettings, Settings};
use crate::term;
use crate::vm::atoms;
use crate::vm::host::REGISTRY;
use crate::vm::host::{self, Handle, Known, Owned, mfa};
use crate::vm::posix::{self, NativePath};
use crate::vm::resource::Resource;
use crate::vm::term_builder::Builder;

#[rustler::nif(schedule = "DirtyIo")]
fn recorder_open<'a>(env: Env<'a>, settings: Settings<'a>) -> NifResult<Term<'a>> {
    let threads = settings.threads;
    let (config, vm) = settings.split(env.pid())?;
    Ok(match REGISTRY.open(config, threads, vm) {
        Ok(recorder) => {
            (atoms::ok(), recorder.id(), Resource(Arc::new(Owned(recorder)))).encode(env)
        }
        Err(OpenError::TooMany) => env.error_tuple(atoms::too_many_traces()),
        Err(OpenError::BufferTooSmall(enough)) => {
            env.error_tuple((atoms::buffer_too_small(), enough))
        }
        Err(OpenError::Resources) => env.error_tuple(atoms::system_limit()),
        Err(OpenError::File(error)) => posix::file_error(env, &error.path, &error.cause),
    })
}

#[rustler::nif]
fn recorder_end(handle: Handle, reason: Term) -> NifResult<Atom> {
    handle.recorder().end(Reason::from_name(&reason.atom_to_string()?).ok_or(Error::BadArg)?);
    Ok(atoms::ok())
}

#[rustler::nif]
fn recorder_release(handle: Handle) -> Atom {
    handle.recorder().release();
    atoms::ok()
}

/// One pull gives about so many bytes at most, which take well under a millisecond to copy.
const PULL_BYTES: usize = 512 << 10;

#[rustler::nif]
fn recorder_pull(env: Env<'_>, handle: Handle) -> Binary<'_> {
    let mut bytes = Vec::new();
    while bytes.len() < PULL_BYTES
        && let Some(chunk) = handle.recorder().pull_stream()
    {
        bytes.extend(chunk);
    }
    let mut binary = NewBinary::new(env, bytes.len());
    binary.copy_from_slice(&bytes);
    binary.into()
}

#[rustler::nif]
fn recorder_suspend(handle: Handle, suspended: bool) -> Atom {
    handle.recorder().set_suspended(suspended);
    atoms::ok()
}

#[rustler::nif]
fn recorder_hold(handle: Handle, held: bool) -> Atom {
    handle.recorder().set_held(held);
    atoms::ok()
}

/// Each of the mutes is a class of events, `{Module, '_', '_'}` or a function. The VM goes on giving those
/// for a moment, and the recorder stops counting such calls and recording logs at once.
#[rustler::nif]
fn recorder_mute(handle: Handle, mutes: Vec<Term>, is_muted: bool) -> Atom {
    let word = |atom: Atom| term::Term::from(atom).atom();
    let muted = |mute: &Term| match mute.decode::<(Atom, Atom, Term)>() {
        Ok((module, name, arity)) => Some(match arity.decode() {
            Ok(arity) => Muted::Function(word(module)?, word(name)?, arity),
            Err(_) => Muted::Module(word(module)?),
        }),
        Err(_) => (mute.atom_to_string().ok()? == "call").then_some(Muted::All),
    };
    if mutes.iter().any(|&mute| atoms::log() == mute) {
        handle.recorder().host.is_log_muted.store(is_muted, Relaxed);
    }
    handle.recorder().set_muted(&Vec::from_iter(mutes.iter().filter_map(muted)), is_muted);
    atoms::ok()
}

#[rustler::nif(schedule = "DirtyIo")]
fn recorder_update(
    handle: Handle,
    selection: SelectionSettings,
    header: Vec<(String, String)>,
) -> Atom {
    handle.recorder().select(selection.into());
    handle.recorder().amend_header(header.into_iter().collect());
    atoms::ok()
}

#[rustler::nif]
fn recorder_limit_terms(handle: Handle, bytes: usize) -> Atom {
    handle.recorder().host.max_term_bytes.store(bytes, Relaxed);
    atoms::ok()
}

#[rustler::nif(schedule = "DirtyIo")]
fn recorder_flush(handle: Handle, milliseconds: u64) -> bool {
    handle.recorder().flush(Duration::from_millis(milliseconds))
}

#[derive(NifMap)]
#[rustler(encode)]
struct Stats<'a> {
    accepted: u64,
    refused: u64,
    kept: u64,
    lost: u64,
    overwritten: u64,
    bytes: u64,
    /// From the first up to, but not including, the second.
    file_numbers: (u64, u64),
    ring_span: Option<u64>,
    untracked: u64,
    is_held: bool,
    reason: Term<'a>,
}

#[rustler::nif]
fn recorder_stats<'a>(env: Env<'a>, handle: Handle) -> NifResult<Stats<'a>> {
    let stats = handle.recorder().stats();
    Ok(Stats {
        accepted: stats.accepted,
        refused: stats.refused,
        kept: stats.kept,
        lost: stats.lost,
        overwritten: stats.overwritten,
        bytes: stats.bytes,
        file_numbers: (stats.file_numbers.start, stats.file_numbers.end),
        ring_span: stats.ring_span,
        untracked: stats.untracked,
        is_held: stats.is_held,
        reason: match stats.reason {
            None => atoms::running().encode(env),
            Some(Reason::WriteError(number)) => {
                (atoms::write_error(), posix::error(env, Some(number))).encode(env)
            }
            Some(reason) => Atom::from_str(env, reason.name())?.encode(env),
        },
    })
}

/// A function's `{M, F, A}`, or a kind's tag.
fn name(env: Env, counted: Counted) -> NifResult<Term> {
    Ok(match counted {
        Counted::Function(function) => mfa(function).encode(env),
        Counted::Tag(kind) => Atom::from_str(env, kind.name())?.encode(env),
    })
}

#[rustler::nif]
fn recorder_totals<'a>(env: Env<'a>, handle: Handle) -> NifResult<Vec<(Term<'a>, u64)>> {
    let named = |(counted, total)| Ok((name(env, counted)?, total));
    handle.recorder().totals().into_iter().map(named).collect()
}

/// More than a row of statistics has.
const ROW_FIELDS: usize = 32;

/// A key can hold a pid, so this has to run on a normal scheduler; `crate::vm::node` says why.
#[rustler::nif]
fn recorder_statistics<'a>(env: Env<'a>, handle: Handle) -> Vec<Term<'a>> {
    let (rows, mut builder) = (handle.recorder().statistics(), Builder::default());
    // Every atom in a key is this node's, but the names of a row's own fields may be new to it.
    builder.allow(ROW_FIELDS);
    let build = |row: &Row| builder.build(env, &row.to_term().into()).ok().flatten();
    rows.iter().filter_map(build).collect()
}

#[rustler::nif]
fn recorder_end_interval(handle: Handle) -> Atom {
    term::monotonic_time().inspect(|&time| handle.recorder().end_interval(time));
    atoms::ok()
}

#[derive(NifMap)]
#[rustler(encode)]
struct Reading<'a> {
    callbacks: u64,
    refused_calls: u64,
    events: u64,
    timed: u64,
    own_threads: u64,
    heat: Vec<(Term<'a>, u64, u64)>,
}

#[rustler::nif]
fn recorder_reading<'a>(env: Env<'a>, handle: Handle) -> NifResult<Reading<'a>> {
    let MeterReading { callbacks, refused_calls, total, heat, own_threads } =
        handle.recorder().take_reading();
    let named =
        |(counted, Cost { events, nanoseconds })| Ok((name(env, counted)?, events, nanoseconds));
    let heat = heat.into_iter().map(named).collect::<NifResult<_>>()?;
    Ok(Reading {
        callbacks,
        refused_calls,
        events: total.events,
        timed: total.nanoseconds,
        own_threads,
        heat,
    })
}

#[rustler::nif]
fn recorder_take_log_time(handle: Handle) -> u64 {
    handle.recorder().host.log_time.swap(0, Relaxed)
}

#[rustler::nif]
fn recorder_guard_frames(handle: Handle) -> bool {
    REGISTRY.guard_frames(handle.recorder().id())
}

#[rustler::nif]
fn recorder_forget_frames(handle: Handle) -> Atom {
    REGISTRY.enter(handle.recorder().id(), |lane| lane.forget_frames());
    atoms::ok()
}

#[rustler::nif]
fn recorder_clock(handle: Handle, clock: (i64, i64)) -> Atom {
    handle.recorder().set_clock(clock.into());
    atoms::ok()
}

#[rustler::nif]
fn recorder_node(handle: Handle, identity: (Atom, u32)) -> Atom {
    handle.recorder().host.node.set(identity);
    atoms::ok()
}

#[rustler::nif]
fn recorder_undescribed(handle: Handle, most: usize) -> Vec<Known> {
    handle.recorder().take_undescribed(most).into_iter().map(Known).collect()
}

pub fn tracee(term: Term) -> Word {
    term::Term::from(term).tracee().unwrap_or(0)
}

#[rustler::nif]
fn recorder_describe(handle: Handle, process: Term, known: Vec<(String, String)>) -> Atom {
    handle.recorder().describe(tracee(process), known.into_iter().collect());
    atoms::ok()
}

#[rustler::nif]
fn recorder_new_modules(handle: Handle) -> Vec<Known> {
    handle.recorder().take_new_modules().into_iter().map(Known).collect()
}

#[rustler::nif]
fn recorder_define(handle: Handle, name: Atom, definition: Definition) -> Atom {
    if let Some(name) = term::Term::from(name).atom() {
        handle.recorder().define(name, definition);
    }
    atoms::ok()
}

#[rustler::nif(schedule = "DirtyIo")]
fn recorder_snapshot<'a>(
    env: Env<'a>,
    handle: Handle,
    path: NativePath,
    overwrite: bool,
    clock: (i64, i64),
) -> Term<'a> {
    let Some(snapshot) = handle.recorder().snapshot(Some(clock.into())) else {
        return env.error_tuple(atoms::no_ring());
    };
    let span = snapshot.span;
    match snapshot.save(&path.0, overwrite) {
        Ok(Saved { events, dropped, bytes }) => {
            (atoms::ok(), events, dropped, bytes, span).encode(env)
        }
        Err(error) => posix::file_error(env, &path.0, &error),
    }
}

#[rustler::nif]
fn hide(process: Term) -> Atom {
    REGISTRY.hide(tracee(process), host::is_alive);
    atoms::ok()
}

/// Ferrotrace's own processes. Some can have ended.
#[rustler::nif]
fn hidden() -> Vec<Known> {
    REGISTRY.hidden_processes().map(Known).collect()
}

#[rustler::nif]
fn is_hidden(process: Term) -> bool {
    REGISTRY.is_hidden(tracee(process))
}

#[rustler::nif]
fn is_alive(env: Env, process: rustler::LocalPid) -> bool {
    process.is_alive(env)
}
