//! What an event does to its process, in a trace that may be missing some.

use ferrotrace_format::{Called, Class, Kind};

use super::observer::Observer;
use super::process::State;
use super::stack::{CallFrame, Caller};
use super::stack_update::{StackUpdate, caller};
use super::trace::TraceState;
use crate::driver::Item;

/// Opens and closes frames for the event, which names the function in `called`.
#[inline]
pub fn change_stack<O: Observer>(
    update: &mut StackUpdate<O>,
    item: &Item,
    called: Option<Called>,
    trace: &TraceState,
) {
    match (item.event.kind, called) {
        (Kind::Call, Some(called)) if trace.mutes.all_calls => update.count(item, called),
        (Kind::Call, Some(called)) => update.call(item, called),
        (Kind::ReturnFrom | Kind::ExceptionFrom, Some(Called { function, .. })) => {
            let function = update.functions.id(function);
            if trace.has_within && update.tree {
                update.result_within(item, function);
            } else {
                update.result(item, function);
            }
        }
        (Kind::ReturnTo, named) => {
            let resumed = caller(named.map(|named| named.function), update.functions);
            update.resume(resumed);
            update.see(item);
        }
        (kind, named) => {
            update.see(item);
            let hibernates = |named: Called| {
                Some(update.functions.id(named.function)) == update.functions.hibernate
            };
            if kind == Kind::Exit || kind == Kind::Out && named.is_some_and(hibernates) {
                update.unwind(0, true);
            }
        }
    }
}

/// After an event, decides how much is known of the time until the process's next one.
#[inline]
pub fn reconsider<O: Observer>(
    update: &mut StackUpdate<O>,
    kind: Kind,
    called: Option<Called>,
    trace: &TraceState,
) {
    use Kind::*;
    let StackUpdate { track, observer, functions, .. } = update;
    let is_about_calls = matches!(kind, Call | ReturnTo | ReturnFrom | ExceptionFrom);
    if kind == Exit || is_about_calls && !trace.mutes.all_calls {
        track.is_cut_off = false;
    }
    if trace.mutes.hides_calls() {
        track.doubt_frames();
    }
    let is_in_top = !track.unattributed.is_empty()
        && called.zip(track.frames.last()).is_some_and(|(called, top): (_, &CallFrame)| {
            functions.id(called.function) == top.function
        });
    if is_in_top && matches!(kind, Call | ReturnTo) && !trace.mutes.hides_calls() {
        let top = track.frames.len() - 1;
        let is_called_from_below = kind == Call
            && top > 0
            && track.frames[top].caller == Caller::Function(track.frames[top - 1].function);
        track.trust_frames_from(top - usize::from(is_called_from_below));
    }
    if kind == Out {
        track.waits_in_top = is_in_top || !track.is_top_doubted();
    }
    // With no frame open, the process may have left `within`, and then it gives no more events.
    let may_be_outside =
        trace.has_within && track.frames.is_empty() && track.process.state != State::Out;
    if may_be_outside || trace.has_lost_scheduling() {
        track.forget_state(*observer);
    }
    if trace.lacks(Class::Gc) {
        track.process.is_collecting = false;
    }
}

/// Moves the clock to the trace's latest time, if the process is known to have lived on. Else its
/// calls last until its last event, since a death need not show in the trace.
pub fn catch_up<O: Observer>(update: &mut StackUpdate<O>, trace: &TraceState) {
    let track = &mut *update.track;
    let is_open = |frame: &CallFrame| trace.shows_exits() || frame.pending && !frame.tentative;
    let is_in_call = track.frames.iter().any(is_open);
    match (track.process.state, track.state_lost_at()) {
        // With no scheduling events since then, it may have been killed unseen.
        (State::Out | State::DirtyIo, Some(lost_at)) if !trace.shows_exits() => {
            track.hide_calls_at(lost_at);
        }
        (State::Out | State::DirtyIo, _) => {}
        _ if !is_in_call => return,
        // No result ends the calls of a process that is killed. It is scheduled in, and never out.
        (State::Running, None) if trace.has_scheduling && !trace.shows_exits() => return,
        _ if trace.has_scheduling && !trace.shows_exits() => {
            track.forget_state(update.observer);
            track.doubt_frames();
        }
        _ => {}
    }
    update.advance(trace.end);
}
