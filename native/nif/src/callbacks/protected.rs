//! The processes that Ferrotrace is asking `erlang:trace_info/2` about. `ferrotrace_legacy` says
//! why their tracers must not be removed meanwhile.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, PoisonError};

use ferrotrace_format::Word;
use rustler::{Atom, Encoder, Env};

use crate::term::Term;
use crate::vm::atoms;
use crate::vm::host;

/// Only one trace at a time uses the legacy tracer. Its process, its helper and the registry ask.
const PLACES: usize = 4;

/// Who has each place. One whose process was killed halfway is taken over.
static ASKERS: Mutex<[Word; PLACES]> = Mutex::new([0; PLACES]);
static PROTECTED: [AtomicU64; PLACES] = [const { AtomicU64::new(0) }; PLACES];

/// Protects the tracer of this process, in place of the one that the caller protected before. With `none`,
/// the caller protects no tracer.
#[rustler::nif]
fn protect_tracer<'a>(env: Env<'a>, process: rustler::Term<'a>) -> Atom {
    let asker = Term::from(env.pid().encode(env)).tracee().unwrap_or(0);
    let mut askers = ASKERS.lock().unwrap_or_else(PoisonError::into_inner);
    let is_free = |&holder: &Word| holder == 0 || !host::is_alive(holder);
    let place = askers.iter().position(|&holder| holder == asker);
    let place = place.or_else(|| askers.iter().position(is_free)).unwrap_or(0);
    askers[place] = asker;
    PROTECTED[place].store(Term::from(process).tracee().unwrap_or(0), SeqCst);
    atoms::ok()
}

pub fn contains(tracee: Term) -> bool {
    tracee
        .tracee()
        .is_some_and(|word| PROTECTED.iter().any(|protected| protected.load(SeqCst) == word))
}
