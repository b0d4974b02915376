//! Recording: takes an event through a recorder's gates and writes it to a block.

use std::time::Duration;

use ferrotrace_format::{BlockWriter, Kind};
use ferrotrace_recorder::{
    Admission, Counted, Counting, FramePlace, Lane, SPANS, Status, Stopwatch, Verdict, bits,
};

use crate::callbacks::following;
use crate::callbacks::own_records::{Cause, note_firing};
use crate::callbacks::parsed_event::ParsedEvent;
use crate::callbacks::plain_call::PlainCall;
use crate::callbacks::raw_event::Answer;
use crate::callbacks::raw_event::Event;
use crate::callbacks::reported;
use crate::callbacks::tags::{is_call, kind_of};
use crate::spans;
use crate::term::{Env, Term};
use crate::vm::atoms;
use crate::vm::exit_reasons::is_abnormal;
use crate::vm::host::{REGISTRY, Vm};
use crate::walker::Walker;

/// What the VM takes to walk over one return frame, and the fewest frames that count as a pile.
const WALK_PER_FRAME: Duration = Duration::from_nanos(3);
const SMALLEST_PILE: u32 = 1000;

#[inline(always)]
pub fn enabled(id: u64, tag: Term, tracee: Term) -> Answer {
    // Only Ferrotrace's own match specs count spans.
    let counts_spans = || {
        may_be_in_place_of_the_tap() && REGISTRY.enter(id, |lane| lane.host().managed) == Some(true)
    };
    match REGISTRY.wants(id, tracee.tracee().unwrap_or(1), || is_call(tag), counts_spans) {
        Some(true) => Answer::Trace,
        Some(false) => Answer::Discard,
        None => Answer::Gone,
    }
}

/// The answer to `enabled` for the entry function of recorder `id`.
pub fn entry_enabled(id: u64, tag: Term, tracee: Term) -> Answer {
    let begins_nothing = |lane: &mut Lane<Vm>| {
        let requests = lane.host().requests.as_ref().zip(tracee.tracee());
        requests.is_some_and(|(all, process)| all.is_running(process) || !all.may_begin_in(process))
    };
    let is_unwanted = || {
        REGISTRY.status(id).is_some_and(Status::ignores_events)
            || REGISTRY.enter(id, begins_nothing) == Some(true)
    };
    if !tag.is(atoms::trace_status()) && is_unwanted() {
        return Answer::Discard;
    }
    enabled(id, tag, tracee)
}

#[inline(always)]
pub fn trace<'a>(env: Env<'a>, id: u64, event: &Event<'a>, status: Status) -> Option<()> {
    let may_be_plain = is_call(event.tag) && !status.ignores_events() && !status.is_suspended();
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
    let mut parsed = ParsedEvent::new(env, *event, kind, lane.host());
    if let Some(arguments) = parsed.reported.filter(|_| is_in_place_of_the_tap(env, event)) {
        spans::count(env, arguments);
    }
    if status.ignores_events() {
        follow_frames(lane, &parsed);
    } else if !is_about_own_process(&parsed, status)
        && (lane.host().requests.is_none()
            || following::keep_to_requests(env, lane, &mut parsed, status))
    {
        if let Some(arguments) = parsed.reported.filter(|_| parsed.bits & bits::TELEMETRY != 0) {
            reported::telemetry(env, lane, (parsed.tracee, status), arguments);
        }
        take(env, lane, &mut parsed, status.is_suspended());
    }
    if let Some(stopwatch) = stopwatch.filter(|stopwatch| stopwatch.is_timing()) {
        stop_timing_any(stopwatch, lane, &parsed);
    }
}

/// Before OTP 27 a function has one meta pattern, so a trace that has telemetry's takes the place of `ferrotrace_tap`.
/// Only a meta pattern asks for a timestamp.
fn is_in_place_of_the_tap<'a>(env: Env<'a>, event: &Event<'a>) -> bool {
    may_be_in_place_of_the_tap() && event.read_options(env).timestamp.is_some()
}

fn may_be_in_place_of_the_tap() -> bool {
    SPANS.is_wanted() && spans::has_one_meta_pattern()
}

/// One of Ferrotrace's processes is hidden only once it exists, and these events come before that.
#[inline(always)]
fn is_about_own_process(parsed: &ParsedEvent, status: Status) -> bool {
    matches!(parsed.kind, Kind::Spawned | Kind::GettingLinked)
        && parsed.event.message.tracee().is_some_and(|parent| REGISTRY.is_own(status, parent))
}

#[inline(never)]
fn follow_frames(lane: &mut Lane<Vm>, parsed: &ParsedEvent) {
    if lane.is_watched() {
        let time = lane.now(parsed.tracee);
        let watched = parsed.watched(lane.host(), time);
        lane.follow_frames(&watched);
    }
}

#[cold]
fn stop_timing_any(stopwatch: &Stopwatch, lane: &Lane<Vm>, parsed: &ParsedEvent) {
    use Kind::*;
    let frames = match parsed.kind {
        Call if parsed.bits & bits::FRAME == 0 => lane.depth(parsed.tracee),
        _ => 0,
    };
    let what = match (parsed.kind, parsed.function) {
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
fn take<'a>(env: Env<'a>, lane: &mut Lane<Vm>, parsed: &mut ParsedEvent<'a>, is_suspended: bool) {
    if lane.passes_over(parsed.kind, |vm| parsed.approved(vm)) {
        return;
    }
    let time = lane.now(parsed.tracee);
    let Verdict { keep, fired, is_brief, frame } = if lane.is_watched() {
        let watched = parsed.watched(lane.host(), time);
        lane.watch(&watched)
    } else {
        Verdict { keep: !is_suspended && parsed.bits & bits::RECORD != 0, ..Verdict::default() }
    };
    parsed.is_brief = is_brief;
    match keep.then(|| lane.admit(parsed.kind, time)).flatten() {
        Some(Admission::Write(block, vm)) => {
            if !block.attempt(|block| parsed.write(block, vm, time)) {
                lane.take_back(parsed.kind, time);
            } else if parsed.kind == Kind::Exit && is_abnormal(env, parsed.event.message) {
                parsed.keep_rare(lane, time);
            }
        }
        Some(Admission::Count(block)) => {
            if let (Kind::Call, Some(function)) = (parsed.kind, parsed.function) {
                block.called(function);
            }
            count(env, lane, parsed, frame, time);
        }
        None => {
            if let (Kind::Call, Some(frame), Some((counting, _))) =
                (parsed.kind, frame, lane.counting())
            {
                counting.pass(frame);
            }
        }
    }
    if fired != 0 {
        note_firing(env, lane, (parsed.tracee, fired), time, Cause::Event(parsed));
    }
}

/// Adds a call or its end to the trace's statistics, if it keeps any.
#[inline(never)]
fn count<'a>(
    env: Env<'a>,
    lane: &mut Lane<Vm>,
    parsed: &ParsedEvent<'a>,
    frame: Option<FramePlace>,
    time: i64,
) {
    let Some((counting, vm)) = lane.counting() else { return };
    match (parsed.kind, parsed.function, frame) {
        (Kind::Call, Some(function), _) => {
            let show = parsed.shown.map(|values| {
                move |block: &mut BlockWriter| {
                    let bytes = Counting::KEY_BYTES;
                    Walker::run_within(env, block, vm, bytes, |walker| walker.shown(values));
                }
            });
            let key = counting.key(function, time, show);
            let is_timed = parsed.bits & bits::TIMED != 0;
            counting.call(key, parsed.addend(), frame.filter(|_| is_timed), time);
            if let Some(frame) = frame.filter(|_| !is_timed) {
                counting.pass(frame);
            }
        }
        (Kind::ReturnFrom | Kind::ExceptionFrom, _, Some(frame)) => {
            let is_known = counting.end(frame, parsed.kind == Kind::ExceptionFrom, time);
            if !is_known {
                lane.count_untracked();
            }
        }
        _ => {}
    }
}
