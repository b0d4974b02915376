//! Forwarding: with a pid or port as its state, the tracer does just what `erl_tracer` does.

use smallvec::{SmallVec, smallvec};

use crate::atoms;
use crate::callbacks::Answer;
use crate::event::Event;
use crate::term::{self, Env, Term};

/// The longest trace message has eight elements, so building one never touches the heap.
type Elements<'a> = SmallVec<[Term<'a>; 8]>;

#[inline]
pub fn enabled<'a>(env: Env<'a>, state: Term<'a>, tracee: Term<'a>) -> Answer {
    match env.receiver(state) {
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
    let receiver = env.receiver(state)?;
    let sequential = event.tag.is(atoms::seq_trace());
    let mut elements: Elements = if sequential {
        smallvec![event.tag, event.tracee, event.message]
    } else {
        smallvec![atoms::trace().into(), event.tracee, event.tag, event.message]
    };
    let options = event.read_options(env);
    let present = [options.extra, options.match_result, options.scheduler].into_iter().flatten();
    present.for_each(|element| elements.push(element));
    if let Some(kind) = options.timestamp {
        elements.push(timestamp(env, kind)?);
        if !sequential {
            elements[0] = atoms::trace_ts().into();
        }
    }
    env.deliver(receiver, env.make_tuple(&elements));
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
