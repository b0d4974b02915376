//! Recording: takes an event through a recorder's gates and writes it to a block.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ferrotrace_format::{BlockWriter, Kind};
use ferrotrace_recorder::{
    Admission, Counted, Counting, FramePlace, Lane, Registry, Status, Stopwatch, Verdict, bits,
};
use rustler::Atom;

use crate::callbacks::Answer;
use crate::event::Event;
use crate::host::Vm;
use crate::matcher::is_abnormal;
use crate::notes::{Cause, note_firing};
use crate::plain_call::PlainCall;
use crate::seen::Seen;
use crate::term::{Env, Term};
use crate::walker::Walker;
use crate::{following, reported};

pub static REGISTRY: Registry<Vm> = Registry::new();

/// What the VM takes to walk over one return frame, and the fewest frames that count as a pile.
const WALK_PER_FRAME: Duration = Duration::from_nanos(3);
const SMALLEST_PILE: u32 = 1000;

/// The tag of each kind, the commonest first. They are learnt at load, before the VM can call back.
static TAGS: [AtomicU64; Kind::Other as usize] = [const { AtomicU64::new(0) }; _];

pub fn learn_tags(env: rustler::Env) -> Option<()> {
    for (kind, tag) in Kind::ALL.iter().zip(&TAGS) {
        tag.store(Term::from(Atom::from_str(env, kind.name()).ok()?).atom()?, Relaxed);
    }
    Some(())
}

#[inline(always)]
pub fn kind_of(tag: Term) -> Kind {
    let is_tag = |known: &AtomicU64| tag.is_word(known.load(Relaxed));
    TAGS.iter().position(is_tag).map_or(Kind::Other, |index| Kind::ALL[index])
}

#[inline(always)]
fn is_call(tag: Term) -> bool {
    tag.is_word(TAGS[Kind::Call as usize].load(Relaxed))
}

#[inline(always)]
pub fn enabled(id: u64, tag: Term, tracee: Term) -> Answer {
    match REGISTRY.wants(id, tracee.tracee().unwrap_or(1), || is_call(tag)) {
        Some(true) => Answer::Trace,
        Some(false) => Answer::Discard,
        None => Answer::Gone,
    }
}

#[inline(always)]
pub fn trace<'a>(env: Env<'a>, id: u64, event: &Event<'a>, status: Status) -> Option<()> {
    let may_be_plain = is_call(event.tag) && !status.is_muffled() && !status.is_suspended();
    REGISTRY.enter_metered(id, status, |lane, stopwatch| {
        let call = if may_be_plain { PlainCall::new(env, event, lane) } else { None };
        let Some(call) = call else { return trace_any(env, lane, event, status, stopwatch) };
        call.record(env, lane);
        // A timed call goes the same way as those that it stands for, or they would be overcharged.
        if let Some(stopwatch) = stopwatch.filter(|stopwatch| stopwatch.is_timing()) {
            stop_timing(stopwatch, Counted::Function(call.function), lane.depth(call.tracee));
        }
    })
}

/// The same for an event of the entry function, whose end is the end of a request.
#[cold]
pub fn trace_entry<'a>(env: Env<'a>, id: u64, event: &Event<'a>) -> Option<()> {
    let status = REGISTRY.status(id)?;
    REGISTRY.enter_metered(id, status, |lane, stopwatch| {
        trace_any(env, lane, event, status, stopwatch)
    });
    let kind = Some(kind_of(event.tag))
        .filter(|kind| matches!(kind, Kind::ReturnFrom | Kind::ExceptionFrom))?;
    let process = event.tracee.tracee()?;
    REGISTRY.enter(id, |lane| following::finish(lane, process, kind))
}

/// `stopwatch` is there if the trace has a budget.
#[inline(never)]
fn trace_any<'a>(
    env: Env<'a>,
    lane: &mut Lane<Vm>,
    event: &Event<'a>,
    status: Status,
    stopwatch: Option<&Stopwatch>,
) {
    let kind = kind_of(event.tag);
    // The VM does not ask `enabled` before these.
    if let Some(stopwatch) = stopwatch
        && matches!(kind, Kind::ReturnFrom | Kind::ExceptionFrom | Kind::ReturnTo)
    {
        stopwatch.count::<Vm>(|| false);
    }
    let mut seen = Seen::new(env, *event, kind, lane.host());
    if status.is_muffled() {
        follow_frames(lane, &seen);
    } else if !is_about_own_process(&seen, status)
        && (lane.host().requests.is_none() || following::sift(env, lane, &mut seen, status))
    {
        if let Some(arguments) = seen.reported.filter(|_| seen.bits & bits::TELEMETRY != 0) {
            reported::telemetry(env, lane, (seen.tracee, status), arguments);
        }
        take(env, lane, &mut seen, status.is_suspended());
    }
    if let Some(stopwatch) = stopwatch.filter(|stopwatch| stopwatch.is_timing()) {
        stop_timing_any(stopwatch, lane, &seen);
    }
}

/// One of Ferrotrace's processes is hidden only once it exists, and these events come before that.
#[inline(always)]
fn is_about_own_process(seen: &Seen, status: Status) -> bool {
    matches!(seen.kind, Kind::Spawned | Kind::GettingLinked)
        && seen.event.message.tracee().is_some_and(|parent| REGISTRY.is_own(status, parent))
}

#[inline(never)]
fn follow_frames(lane: &mut Lane<Vm>, seen: &Seen) {
    if lane.is_watched() {
        let time = lane.now(seen.tracee);
        let sighting = seen.sighting(lane.host(), time);
        lane.follow_frames(&sighting);
    }
}

#[cold]
fn stop_timing_any(stopwatch: &Stopwatch, lane: &Lane<Vm>, seen: &Seen) {
    use Kind::*;
    let frames = match seen.kind {
        Call if seen.bits & bits::FRAME == 0 => lane.depth(seen.tracee),
        _ => 0,
    };
    let what = match (seen.kind, seen.function) {
        (Call | ReturnFrom | ExceptionFrom, Some(function)) => Counted::Function(function),
        (kind, _) => Counted::Tag(kind),
    };
    stop_timing(stopwatch, what, frames);
}

/// Before a traced tail call, the VM walks over all the return frames that lie on top of the stack.
/// That is before any callback, so it cannot be timed. Once the guard has stopped a pile from
/// growing, the calls that made it open no frame, and each of those is charged for the walk.
#[cold]
fn stop_timing(stopwatch: &Stopwatch, what: Counted, frames: u32) {
    let walk = if frames >= SMALLEST_PILE { WALK_PER_FRAME * frames } else { Duration::ZERO };
    stopwatch.stop::<Vm>(what, walk);
}

/// Takes an event through the triggers, the gates and the limits, and writes it.
#[inline(always)]
fn take<'a>(env: Env<'a>, lane: &mut Lane<Vm>, seen: &mut Seen<'a>, is_suspended: bool) {
    if lane.passes_over(seen.kind, |vm| seen.approved(vm)) {
        return;
    }
    let time = lane.now(seen.tracee);
    let Verdict { keep, fired, is_brief, frame } = if lane.is_watched() {
        let sighting = seen.sighting(lane.host(), time);
        lane.watch(&sighting)
    } else {
        Verdict { keep: !is_suspended && seen.bits & bits::RECORD != 0, ..Verdict::default() }
    };
    seen.is_brief = is_brief;
    match keep.then(|| lane.admit(seen.kind, time)).flatten() {
        Some(Admission::Write(block, vm)) => {
            if !block.attempt(|block| seen.write(block, vm, time)) {
                lane.take_back(seen.kind, time);
            } else if seen.kind == Kind::Exit && is_abnormal(env, seen.event.message) {
                seen.keep_rare(lane, time);
            }
        }
        Some(Admission::Count(block)) => {
            if let (Kind::Call, Some(function)) = (seen.kind, seen.function) {
                block.called(function);
            }
            count(env, lane, seen, frame, time);
        }
        None => {
            if let (Kind::Call, Some(frame), Some((counting, _))) =
                (seen.kind, frame, lane.counting())
            {
                counting.pass(frame);
            }
        }
    }
    if fired != 0 {
        note_firing(env, lane, (seen.tracee, fired), time, Cause::Event(seen));
    }
}

/// Adds a call or its end to the trace's statistics, if it keeps any.
#[inline(never)]
fn count<'a>(
    env: Env<'a>,
    lane: &mut Lane<Vm>,
    seen: &Seen<'a>,
    frame: Option<FramePlace>,
    time: i64,
) {
    let Some((counting, vm)) = lane.counting() else { return };
    match (seen.kind, seen.function, frame) {
        (Kind::Call, Some(function), _) => {
            let show = seen.shown.map(|values| {
                move |block: &mut BlockWriter| {
                    let bytes = Counting::KEY_BYTES;
                    Walker::run_within(env, block, vm, bytes, |walker| walker.shown(values));
                }
            });
            let key = counting.key(function, time, show);
            let is_timed = seen.bits & bits::TIMED != 0;
            counting.call(key, seen.addend(), frame.filter(|_| is_timed), time);
            if let Some(frame) = frame.filter(|_| !is_timed) {
                counting.pass(frame);
            }
        }
        (Kind::ReturnFrom | Kind::ExceptionFrom, _, Some(frame)) => {
            let is_known = counting.end(frame, seen.kind == Kind::ExceptionFrom, time);
            if !is_known {
                lane.count_untracked();
            }
        }
        _ => {}
    }
}
