//! The `erl_tracer` callbacks, as raw entries: Rustler's wrapper would add a tenth to each event.
//!
//! A small integer as the state names a recorder; anything else is forwarded to.
//!
//! They run in the traced process, under the VM's locks, on normal and dirty schedulers. They
//! never wait, raise or unwind.
//!
//! Only the generic pair is exported. The VM sometimes calls `trace_call/5` and `trace_send/5`
//! with three arguments, as if they were `enabled/3`, so those two must never exist.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustler::sys::{ErlNifEnv, ErlNifFunc, ErlNifTerm};

use crate::event::Event;
use crate::term::{Env, Term};
use crate::{atoms, forward, record};

/// What a tracer says to an event.
#[derive(Clone, Copy)]
pub enum Answer {
    Trace,
    Discard,
    /// The tracer will never want an event again.
    Gone,
}

pub fn entries() -> [ErlNifFunc; 2] {
    [
        ErlNifFunc { name: c"enabled".as_ptr(), arity: 3, function: enabled, flags: 0 },
        ErlNifFunc { name: c"trace".as_ptr(), arity: 5, function: trace, flags: 0 },
    ]
}

/// # Safety
/// The VM calls this with the calling thread's env and three live terms.
unsafe extern "C" fn enabled(env: *mut ErlNifEnv, _: c_int, argv: *const ErlNifTerm) -> ErlNifTerm {
    // SAFETY: the caller's promise, and `Term` is a transparent `ErlNifTerm`.
    let (env, [tag, state, tracee]) = unsafe { (Env::new(env), *argv.cast::<[Term; 3]>()) };
    let answer = catch_unwind(AssertUnwindSafe(|| match state.small() {
        Some(id) => record::enabled(id as u64, tracee),
        None => forward::enabled(env, state, tracee),
    }));
    match answer.unwrap_or(Answer::Discard) {
        Answer::Trace => atoms::trace(),
        Answer::Gone if tag.is(atoms::trace_status()) => atoms::remove(),
        Answer::Gone | Answer::Discard => atoms::discard(),
    }
    .as_c_arg()
}

/// # Safety
/// The VM calls this with the calling thread's env and five live terms.
unsafe extern "C" fn trace(env: *mut ErlNifEnv, _: c_int, argv: *const ErlNifTerm) -> ErlNifTerm {
    // SAFETY: the caller's promise, and `Term` is a transparent `ErlNifTerm`.
    let (env, arguments) = unsafe { (Env::new(env), *argv.cast::<[Term; 5]>()) };
    let [tag, state, tracee, message, options] = arguments;
    let event = Event { tag, tracee, message, options };
    // A panic costs this one event.
    let _ = catch_unwind(AssertUnwindSafe(|| match state.small() {
        Some(id) => record::trace(env, id as u64, event),
        None => forward::trace(env, state, event),
    }));
    atoms::ok().as_c_arg()
}
