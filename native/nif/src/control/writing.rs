//! The NIFs through which Erlang code writes records, and hits the triggers that no event hits.

use std::sync::atomic::Ordering::Relaxed;

use ferrotrace_format::{Kind, RecordKind, Word};
use ferrotrace_recorder::{Host, Importance, Lane, Status, Traffic, TriggerSet, WatchedEvent};
use rustler::{Atom, Encoder, Env, Error, NifResult, Term};

use crate::callbacks::following;
use crate::callbacks::own_records::{self, Cause, note_firing};
use crate::callbacks::reported;
use crate::control::recorder::tracee;
use crate::term;
use crate::vm::atoms;
use crate::vm::host::Handle;
use crate::vm::host::REGISTRY;
use crate::vm::host::{Test, Vm};
use crate::walker::{RECORD_BYTES, SAMPLE_BYTES};

/// The severity of the mildest log events that are recorded.
const WARNING: u8 = 4;
/// Recording one takes longer than this only if the OS has run another thread meanwhile.
const MAX_LOG_NANOSECONDS: i64 = 200_000;

/// Runs `work` in a lane, with the time, unless the recorder is held or keeps nothing.
fn in_lane(id: u64, work: impl FnOnce(&mut Lane<Vm>, i64)) -> Atom {
    in_lane_if(|status| !status.ignores_events(), id, work)
}

fn in_lane_if(test: fn(Status) -> bool, id: u64, work: impl FnOnce(&mut Lane<Vm>, i64)) -> Atom {
    if REGISTRY.status(id).is_some_and(test) {
        REGISTRY.enter(id, |lane| {
            let time = lane.now(0);
            work(lane, time);
        });
    }
    atoms::ok()
}

fn hit<'a>(
    env: Env<'a>,
    lane: &mut Lane<Vm>,
    (tracee, time): (Word, i64),
    approved: TriggerSet,
    cause: Cause<'a, '_>,
) {
    let fired =
        lane.watch(&WatchedEvent { kind: Kind::Record, tracee, time, call: None, approved }).fired;
    note_firing(env.into(), lane, (tracee, fired), time, cause);
}

fn record_kind(name: Term) -> NifResult<RecordKind> {
    RecordKind::from_name(&name.atom_to_string()?).ok_or(Error::BadArg)
}

/// The budget acts while a trace is still held, so these are written then too.
#[rustler::nif]
fn recorder_note<'a>(
    env: Env<'a>,
    handle: Handle,
    kind: Term<'a>,
    about: Term<'a>,
    data: Term<'a>,
) -> NifResult<Atom> {
    let kind = record_kind(kind)?;
    Ok(in_lane_if(Status::keeps_records, handle.recorder().id(), |lane, time| {
        let record = own_records::record(env.into(), (tracee(about), time), kind, |walker| {
            walker.own(data.into(), RECORD_BYTES)
        });
        lane.write_record(Importance::Essential, time, record);
    }))
}

/// The first and the last sample are taken while the trace is held.
#[rustler::nif]
fn recorder_sample<'a>(
    env: Env<'a>,
    handle: Handle,
    kind: Term<'a>,
    about: Term<'a>,
    data: Term<'a>,
) -> NifResult<Atom> {
    let (recorder, kind) = (handle.recorder(), record_kind(kind)?);
    if recorder.host.sampled {
        REGISTRY.enter(recorder.id(), |lane| {
            let time = lane.now(0);
            let record = own_records::record(env.into(), (tracee(about), time), kind, |walker| {
                walker.own(data.into(), SAMPLE_BYTES)
            });
            lane.write_record(Importance::Routine, time, record)
        });
    }
    Ok(atoms::ok())
}

#[rustler::nif]
fn recorder_signal(env: Env, handle: Handle) -> Atom {
    in_lane(handle.recorder().id(), |lane, time| {
        let approved = lane.host().approved(|test| matches!(test, Test::Signal));
        hit(env, lane, (0, time), approved, Cause::Other)
    })
}

#[rustler::nif]
fn recorder_check_slow_calls(env: Env, handle: Handle) -> Atom {
    in_lane(handle.recorder().id(), |lane, time| {
        for firing in lane.check_slow_calls(time) {
            note_firing(env.into(), lane, firing, time, Cause::Other);
        }
    })
}

#[rustler::nif]
fn mark<'a>(env: Env<'a>, data: Term<'a>) -> Atom {
    let data = term::Term::from(data);
    for id in REGISTRY.running() {
        in_lane(id, |lane, time| {
            let origin = (tracee(env.pid().encode(env)), time);
            own_records::note(env.into(), lane, origin, RecordKind::Mark, |walker| {
                walker.part(data)
            });
            let is_wanted = |wanted: &term::Constants| {
                wanted.terms().iter().any(|&term| data.is_identical(term))
            };
            let approved = lane
                .host()
                .approved(|test| matches!(test, Test::Mark(wanted) if is_wanted(wanted)));
            hit(env, lane, origin, approved, Cause::Other);
        });
    }
    atoms::ok()
}

/// Triggers count from one here. False if the recorder is held.
#[rustler::nif]
fn recorder_hit<'a>(
    env: Env<'a>,
    handle: Handle,
    trigger: u32,
    about: Term<'a>,
    value: i64,
) -> bool {
    let (approved, mut is_heard) = (TriggerSet::checked_shl(1, trigger.wrapping_sub(1)), false);
    in_lane(handle.recorder().id(), |lane, time| {
        hit(env, lane, (tracee(about), time), approved.unwrap_or(0), Cause::Value(value));
        is_heard = true;
    });
    is_heard
}

/// `event` is `#{level, msg}`, and `label` is that of the logging process's `seq_trace` token.
#[rustler::nif]
fn log<'a>(env: Env<'a>, severity: u8, logger: Term<'a>, event: Term<'a>, label: Term<'a>) -> Atom {
    let (process, event) = (tracee(logger), term::Term::from(event));
    for id in REGISTRY.running() {
        in_lane(id, |lane, time| {
            let approved =
                lane.host().approved(|test| matches!(test, Test::Log(least) if severity <= *least));
            if approved != 0 {
                hit(env, lane, (process, time), approved, Cause::Log(event));
            }
            let env = term::Env::from(env);
            let parts = env.map_get(event, atoms::level()).zip(env.map_get(event, atoms::msg()));
            if let Some((status, parts)) = REGISTRY.status(id).zip(parts)
                && severity <= WARNING
                && !lane.passes_over(Kind::Log, |_| 0)
                && !lane.host().is_log_muted.load(Relaxed)
                && following::is_inside(env, lane, process, Some(label.into()), Traffic::None)
            {
                reported::log(env, lane, (process, status), parts);
                let took = (lane.host().now() - time).clamp(0, MAX_LOG_NANOSECONDS);
                lane.host().log_time.fetch_add(took as u64, Relaxed);
            }
        });
    }
    atoms::ok()
}
