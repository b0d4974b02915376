//! When a dirty scheduler last asked a recorder about a `seq_trace` event.
//!
//! The VM frees its `seq_trace` tracer without waiting for dirty schedulers. If one of them is between
//! reading that tracer and using it, the VM crashes. So the tracer is taken away only while they are quiet.
//!
//! A program's `seq_trace:reset_trace/0` does not wait for them either. Where the tracer wants an event, the VM goes on to
//! write to a token that may have been cleared meanwhile. So no such event is wanted on a dirty scheduler.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::term::{Term, is_normal_scheduler};
use crate::vm::atoms;
use crate::vm::posix::read_clock;

/// Far longer than the OS keeps a thread waiting for a core.
const QUIET_NANOSECONDS: u64 = 200_000_000;

/// The monotonic time from which they count as quiet.
static QUIET_FROM: AtomicU64 = AtomicU64::new(0);

thread_local!(static IS_NORMAL: Cell<bool> = const { Cell::new(false) });

fn now() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC).unwrap_or(0)
}

/// Takes the tag of a call of `enabled`, and says whether the event has to be discarded. For `seq_trace`, the
/// VM asks for the tracer's status first.
#[inline]
pub fn note(tag: Term) -> bool {
    IS_NORMAL.set(is_normal_scheduler());
    if !IS_NORMAL.get() && tag.is(atoms::trace_status()) {
        QUIET_FROM.store(now() + QUIET_NANOSECONDS, Relaxed);
    }
    !IS_NORMAL.get() && tag.is(atoms::seq_trace())
}

/// Whether [`note`] has found this thread to be a normal scheduler, and so need not be called.
#[inline(always)]
pub fn has_nothing_to_note() -> bool {
    IS_NORMAL.get()
}

pub fn is_quiet() -> bool {
    now() >= QUIET_FROM.load(Relaxed)
}

#[rustler::nif]
fn dirty_schedulers_are_quiet() -> bool {
    is_quiet()
}
