//! Forwarding: with a pid or port as its state, the tracer does just what `erl_tracer` does.
//!
//! With `{caller, Pid}`, which is for `ferrotrace_spot`, it sends only the process and the match spec's message.
//! With `{spans, Pid}`, which is for `ferrotrace_tap`, it counts spans for as long as that process lives.

use crate::callbacks::raw_event::Answer;
use crate::callbacks::raw_event::Event;
use crate::spans;
use crate::term::{self, Env, Receiver, Term};
use crate::vm::atoms;

/// The pid in one of those states.
#[cold]
fn collector<'a>(env: Env<'a>, state: Term<'a>) -> Option<Receiver> {
    match env.tuple(state)? {
        &[tag, pid]
            if (tag.is(atoms::caller()) || tag.is(atoms::spans())) && pid.is_local_pid() =>
        {
            env.receiver(pid)
        }
        _ => None,
    }
}

#[cold]
fn collect<'a>(env: Env<'a>, state: Term<'a>, event: Event<'a>) -> Option<()> {
    if env.tuple(state)?.first()?.is(atoms::spans()) {
        return spans::count(env, *env.tuple(event.message)?.get(2)?);
    }
    let (collector, message) = (collector(env, state)?, event.read_options(env).match_result?);
    env.deliver(collector, env.make_tuple(&[event.tracee, message]));
    Some(())
}

#[inline]
pub fn enabled<'a>(env: Env<'a>, state: Term<'a>, tracee: Term<'a>) -> Answer {
    match env.receiver(state).or_else(|| collector(env, state)) {
        Some(receiver) if env.is_alive(receiver) => {
            if state == tracee {
                Answer::Discard
            } else {
                Answer::Trace
            }
        }
        _ => Answer::Gone,
    }
}

#[inline]
pub fn trace<'a>(env: Env<'a>, state: Term<'a>, event: Event<'a>) -> Option<()> {
    let Some(receiver) = env.receiver(state) else { return collect(env, state, event) };
    let options = event.read_options(env);
    let time = match options.timestamp {
        Some(kind) => Some(timestamp(env, kind)?),
        None => None,
    };
    let Event { tag, tracee, message, .. } = event;
    let first = if time.is_some() { atoms::trace_ts() } else { atoms::trace() };
    // The longest trace message has eight elements. A sequential one starts at its tag.
    let mut elements = [first.into(), tracee, tag, message, tag, tag, tag, tag];
    let (start, mut end) = (usize::from(tag.is(atoms::seq_trace())), 4);
    if start == 1 {
        elements.swap(1, 2);
    }
    for element in [options.extra, options.match_result, options.scheduler, time].iter().flatten() {
        elements[end] = *element;
        end += 1;
    }
    env.deliver(receiver, env.make_tuple(&elements[start..end]));
    Some(())
}

fn timestamp<'a>(env: Env<'a>, kind: Term<'a>) -> Option<Term<'a>> {
    let monotonic = || env.make_integer(term::monotonic_time().unwrap_or(i64::MIN));
    if kind.is(atoms::monotonic()) {
        Some(monotonic())
    } else if kind.is(atoms::timestamp()) {
        Some(env.now())
    } else if kind.is(atoms::strict_monotonic()) {
        Some(env.make_tuple(&[monotonic(), env.unique_integer()]))
    } else if kind.is(atoms::cpu_timestamp()) {
        env.cpu_time()
    } else {
        None
    }
}
