//! A safe, word-sized view of terms, and of the `enif_*` functions that a tracer callback may use.
//!
//! Nothing here raises, waits or panics, and all of it works in the stand-in environment that
//! most callbacks get. The one rule that the types do not enforce is that of [`Env::external`]. Rustler's own `Term` is three words, and some of its methods abort the VM
//! in a callback: `get_type` on a native record, `Env::pid` and `whereis_pid` with no process.

mod constants;
pub mod heap;
mod inspect;
pub mod layout;
mod learnt;
mod off_heap;
pub mod tags;

use std::ffi::c_uint;
use std::marker::PhantomData;
use std::mem::{MaybeUninit, transmute};
use std::ptr;

use rustler::Atom;
use rustler::sys::{self, ErlNifEnv, ErlNifPid, ErlNifPort, ErlNifTerm, ErlNifTimeUnit};

pub use constants::Constants;
pub use inspect::Boxed;
pub use off_heap::Bits;

/// A term that is valid for `'a`. Equality compares words, so it is exact only when one side is
/// an atom, a small integer, or a local pid or port.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Term<'a>(ErlNifTerm, PhantomData<&'a ()>);

impl Term<'_> {
    pub fn raw(self) -> ErlNifTerm {
        self.0
    }

    /// As [`Env::is_alive`] for a process, where there is no env. A port counts as living.
    pub fn is_living_process_or_port(self) -> bool {
        // SAFETY: an `ErlNifPid` is the pid's term, and the VM does not read the env, although
        // its documentation does not promise that.
        self.tracee().is_some()
            && (!self.is_local_pid()
                || unsafe {
                    sys::enif_is_process_alive(
                        ptr::null_mut(),
                        &transmute::<ErlNifTerm, ErlNifPid>(self.0),
                    ) != 0
                })
    }

    pub fn is(self, atom: Atom) -> bool {
        self.0 == atom.as_c_arg()
    }
}

impl From<Atom> for Term<'_> {
    fn from(atom: Atom) -> Self {
        Term(atom.as_c_arg(), PhantomData)
    }
}

impl<'a> From<rustler::Term<'a>> for Term<'a> {
    fn from(term: rustler::Term<'a>) -> Self {
        Term(term.as_c_arg(), PhantomData)
    }
}

/// A local process or port.
#[derive(Clone, Copy)]
pub enum Receiver {
    Process(ErlNifPid),
    Port(ErlNifPort),
}

/// An environment of this thread that is valid for `'a`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Env<'a>(*mut ErlNifEnv, PhantomData<&'a ()>);

/// Runs an `enif_get_*` style call, which gives its out-parameter a value when it is nonzero.
/// The VM leaves the spare fields of a binary as they are, so they start as zero.
macro_rules! filled {
    (|$out:ident| $call:expr) => {{
        let mut value = MaybeUninit::zeroed();
        let $out = value.as_mut_ptr();
        ($call != 0).then(|| value.assume_init())
    }};
}

use filled;

impl<'a> From<rustler::Env<'a>> for Env<'a> {
    fn from(env: rustler::Env<'a>) -> Self {
        Env(env.as_c_arg(), PhantomData)
    }
}

impl<'a> Env<'a> {
    /// # Safety
    /// `env` is an environment that this thread may use for all of `'a`.
    pub unsafe fn new(env: *mut ErlNifEnv) -> Self {
        Env(env, PhantomData)
    }

    fn wrap(self, term: ErlNifTerm) -> Term<'a> {
        Term(term, PhantomData)
    }

    #[inline(always)]
    pub fn map_size(self, map: Term<'a>) -> Option<usize> {
        // SAFETY: the env and the term are live; any kind of term may be asked.
        unsafe { filled!(|out| sys::enif_get_map_size(self.0, map.0, out)) }
    }

    pub fn map_get<'k>(self, map: Term<'a>, key: impl Into<Term<'k>>) -> Option<Term<'a>> {
        let key = key.into().0;
        // SAFETY: the env and the terms are live; any kind of term may be asked.
        unsafe { filled!(|out| sys::enif_get_map_value(self.0, map.0, key, out)) }
            .map(|value| self.wrap(value))
    }

    pub fn make_tuple(self, items: &[Term<'a>]) -> Term<'a> {
        let (items, count) = (items.as_ptr().cast(), items.len() as c_uint);
        // SAFETY: `Term` is a transparent `ErlNifTerm`, and the slice holds `count` live terms.
        self.wrap(unsafe { sys::enif_make_tuple_from_array(self.0, items, count) })
    }

    pub fn make_integer(self, value: i64) -> Term<'a> {
        // SAFETY: the env is live.
        self.wrap(unsafe { sys::enif_make_int64(self.0, value) })
    }

    pub fn unique_integer(self) -> Term<'a> {
        // SAFETY: the env is live.
        self.wrap(unsafe { sys::enif_make_unique_integer(self.0, sys::ERL_NIF_UNIQUE_MONOTONIC) })
    }

    /// As `erlang:now/0`.
    pub fn now(self) -> Term<'a> {
        // SAFETY: the env is live.
        self.wrap(unsafe { sys::enif_now_time(self.0) })
    }

    /// `None` where the OS has no CPU clock; the VM refuses the `cpu_timestamp` flag there.
    pub fn cpu_time(self) -> Option<Term<'a>> {
        // SAFETY: the env is live, and an exception marker is only ever passed to its test.
        unsafe {
            let time = sys::enif_cpu_time(self.0);
            (sys::enif_is_exception(self.0, time) == 0).then(|| self.wrap(time))
        }
    }

    #[inline]
    pub fn receiver(self, term: Term<'a>) -> Option<Receiver> {
        term.tracee()?;
        if term.is_local_pid() {
            // SAFETY: an `ErlNifPid` is the pid's term, as the header's `enif_make_pid` macro has it.
            return Some(Receiver::Process(unsafe { transmute::<ErlNifTerm, ErlNifPid>(term.0) }));
        }
        // SAFETY: the env and the term are live; any kind of term may be asked.
        unsafe { filled!(|out| sys::enif_get_local_port(self.0, term.0, out)) }.map(Receiver::Port)
    }

    #[inline]
    pub fn is_alive(self, receiver: Receiver) -> bool {
        // SAFETY: the env is live, and the VM looks the identifier up itself, on any thread.
        0 != unsafe {
            match receiver {
                Receiver::Process(pid) => sys::enif_is_process_alive(self.0, &pid),
                Receiver::Port(mut port) => sys::enif_is_port_alive(self.0, &mut port),
            }
        }
    }

    /// Sends to a process, or gives a port the external format. A dead receiver is ignored.
    ///
    /// The callback's own env with no message env is the form that the VM makes safe under the
    /// locks that it holds while tracing.
    #[inline]
    pub fn deliver(self, receiver: Receiver, message: Term<'a>) {
        let no_env = ptr::null_mut();
        match receiver {
            // SAFETY: the env is the calling thread's, and with no message env the VM copies the message.
            Receiver::Process(pid) => unsafe {
                sys::enif_send(self.0, &pid, no_env, message.0);
            },
            // SAFETY: as above. `enif_make_binary` takes over the encoded bytes. The VM itself
            // mishandles a port that has just closed, on a dirty scheduler; see docs/limits.md.
            Receiver::Port(port) => unsafe {
                let encoded = filled!(|out| sys::enif_term_to_binary(self.0, message.0, out));
                if let Some(mut bytes) = encoded {
                    let binary = sys::enif_make_binary(self.0, &mut bytes);
                    sys::enif_port_command(self.0, &port, no_env, binary);
                }
            },
        }
    }
}

/// The VM's monotonic time in nanoseconds; `None` on a thread that is not a scheduler.
pub fn monotonic_time() -> Option<i64> {
    // SAFETY: callable on any thread; it reports an error value where it has no clock.
    let time = unsafe { sys::enif_monotonic_time(ErlNifTimeUnit::ERL_NIF_NSEC) };
    (time != sys::ERL_NIF_TIME_ERROR).then_some(time)
}

/// False on a dirty scheduler, and on a thread that is not the VM's.
pub fn is_normal_scheduler() -> bool {
    // SAFETY: callable on any thread.
    unsafe { sys::enif_thread_type() == sys::ERL_NIF_THR_NORMAL_SCHEDULER }
}

pub fn is_dirty_io_scheduler() -> bool {
    // SAFETY: any thread may ask.
    unsafe { sys::enif_thread_type() == sys::ERL_NIF_THR_DIRTY_IO_SCHEDULER }
}
