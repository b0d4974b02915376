//! The `erl_tracer` callbacks, as raw entries: Rustler's wrapper would add a tenth to each event.
//!
//! A small integer as the state names a recorder, and its negation that recorder's entry function.
//! Anything else is forwarded to.
//!
//! They run in the traced process, under the VM's locks, on normal and dirty schedulers. They
//! never wait for Ferrotrace's other threads, raise or unwind.
//!
//! Only the generic pair is exported. The VM sometimes calls `trace_call/5` and `trace_send/5`
//! with three arguments, as if they were `enabled/3`, so those two must never exist.

use std::ffi::c_int;
use std::mem::transmute;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustler::sys::{ErlNifEnv, ErlNifFunc, ErlNifTerm};

use crate::callbacks::dirty;
use crate::callbacks::forward;
use crate::callbacks::protected;
use crate::callbacks::raw_event::{Answer, Event};
use crate::callbacks::record;
use crate::spans;
use crate::term::{Env, Term, is_normal_scheduler};
use crate::vm::atoms;
use crate::vm::host::REGISTRY;

pub fn entries() -> [ErlNifFunc; 2] {
    [
        ErlNifFunc { name: c"enabled".as_ptr(), arity: 3, function: enabled, flags: 0 },
        ErlNifFunc { name: c"trace".as_ptr(), arity: 5, function: trace, flags: 0 },
    ]
}

/// The two commonest answers. Reading them needs no test of whether they are made yet, which lets
/// the commonest paths do without a stack frame.
static TRACE: AtomicU64 = AtomicU64::new(0);
static OK: AtomicU64 = AtomicU64::new(0);

/// Call while loading, which is before the VM can call back.
pub fn prepare() -> Option<()> {
    TRACE.store(Term::from(atoms::trace()).atom()?, Relaxed);
    spans::keys::stop();
    OK.store(Term::from(atoms::ok()).atom()?, Relaxed);
    Some(())
}

#[inline(always)]
fn prepared(answer: &AtomicU64) -> ErlNifTerm {
    // SAFETY: `ErlNifTerm` is a transparent word, and `prepare` has stored an atom's.
    unsafe { transmute::<u64, ErlNifTerm>(answer.load(Relaxed)) }
}

/// # Safety
/// The VM calls this with the calling thread's env and three live terms.
unsafe extern "C" fn enabled(env: *mut ErlNifEnv, _: c_int, argv: *const ErlNifTerm) -> ErlNifTerm {
    // SAFETY: the caller's promise, and `Term` is a transparent `ErlNifTerm`.
    let (env, arguments) = unsafe { (Env::new(env), &*argv.cast::<[Term; 3]>()) };
    match arguments[1].small() {
        Some(id) if REGISTRY.wants_all(id as u64) && dirty::has_nothing_to_note() => {
            prepared(&TRACE)
        }
        Some(id) => ask_recorder(id, arguments),
        None => ask_receiver(env, arguments),
    }
}

// These are `extern "C"` so that the entries can jump to them, knowing that they do not unwind.

#[inline(never)]
extern "C" fn ask_recorder(state: i64, arguments: &[Term; 3]) -> ErlNifTerm {
    // A negated id names no recorder, so the entry function's callbacks go the long way.
    if dirty::has_nothing_to_note()
        && arguments[2].tracee().is_some_and(|tracee| REGISTRY.wants_untimed(state as u64, tracee))
    {
        return prepared(&TRACE);
    }
    ask_recorder_closely(state, arguments)
}

#[inline(never)]
extern "C" fn ask_recorder_closely(state: i64, &[tag, _, tracee]: &[Term; 3]) -> ErlNifTerm {
    answer(tag, tracee, || {
        if dirty::note(tag) {
            return Answer::Discard;
        }
        let answer = match state {
            0.. => record::enabled(state as u64, tag, tracee),
            _ => record::entry_enabled(state.unsigned_abs(), tag, tracee),
        };
        if matches!(answer, Answer::Gone) && !dirty::is_quiet() { Answer::Discard } else { answer }
    })
}

#[inline(never)]
extern "C" fn ask_receiver<'a>(env: Env<'a>, &[tag, state, tracee]: &[Term<'a>; 3]) -> ErlNifTerm {
    answer(tag, tracee, || forward::enabled(env, state, tracee))
}

#[inline(always)]
fn answer(tag: Term, tracee: Term, ask: impl FnOnce() -> Answer) -> ErlNifTerm {
    match catch_unwind(AssertUnwindSafe(ask)).unwrap_or(Answer::Discard) {
        Answer::Trace => prepared(&TRACE),
        // The VM aborts if it has to free the `seq_trace` tracer on a dirty scheduler.
        Answer::Gone
            if tag.is(atoms::trace_status())
                && is_normal_scheduler()
                && !protected::contains(tracee) =>
        {
            atoms::remove().as_c_arg()
        }
        Answer::Gone | Answer::Discard => atoms::discard().as_c_arg(),
    }
}

/// The VM does not ask `enabled` before a return event, so this looks at the recorder again.
///
/// # Safety
/// The VM calls this with the calling thread's env and five live terms.
unsafe extern "C" fn trace(env: *mut ErlNifEnv, _: c_int, argv: *const ErlNifTerm) -> ErlNifTerm {
    // SAFETY: the caller's promise, and `Term` is a transparent `ErlNifTerm`.
    let (env, arguments) = unsafe { (Env::new(env), &*argv.cast::<[Term; 5]>()) };
    match arguments[1].small() {
        Some(id) if REGISTRY.is_looking(id as u64) => to_recorder(env, id as u64, arguments),
        Some(0..) => prepared(&OK),
        Some(state) => to_entry(env, state.unsigned_abs(), arguments),
        None => to_receiver(env, arguments),
    }
}

#[inline(never)]
extern "C" fn to_recorder<'a>(env: Env<'a>, id: u64, arguments: &[Term<'a>; 5]) -> ErlNifTerm {
    take(arguments, |_, event| record::trace(env, id, event, REGISTRY.status(id)?))
}

#[inline(never)]
extern "C" fn to_entry<'a>(env: Env<'a>, id: u64, arguments: &[Term<'a>; 5]) -> ErlNifTerm {
    take(arguments, |_, event| record::trace_entry(env, id, event))
}

#[inline(never)]
extern "C" fn to_receiver<'a>(env: Env<'a>, arguments: &[Term<'a>; 5]) -> ErlNifTerm {
    take(arguments, |state, event| forward::trace(env, state, *event))
}

#[inline(always)]
fn take<'a>(
    arguments: &[Term<'a>; 5],
    handle: impl FnOnce(Term<'a>, &Event<'a>) -> Option<()>,
) -> ErlNifTerm {
    let &[tag, state, tracee, message, options] = arguments;
    // A panic costs this one event.
    let _ =
        catch_unwind(AssertUnwindSafe(|| handle(state, &Event { tag, tracee, message, options })));
    prepared(&OK)
}
