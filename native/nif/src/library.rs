//! The library's entry and its life in the VM: load, upgrade, purge.
//!
//! `rustler::init!` has no upgrade hook, without which the module could not be reloaded.

use std::ffi::{c_int, c_void};
use std::mem::{MaybeUninit, transmute};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use ferrotrace_recorder::Reason;
use once_cell::sync::OnceCell;
use rustler::Nif;
use rustler::codegen_runtime::inventory;
use rustler::sys::{self, ErlNifEntry, ErlNifEnv, ErlNifFunc, ErlNifTerm};

use crate::callbacks;
use crate::callbacks::entries;
use crate::term::{Term, heap, layout, tags};
use crate::vm::host::REGISTRY;
use crate::vm::node;
use crate::vm::resource;
use crate::walker;

type Terms<'a> = Vec<rustler::Term<'a>>;
/// What `ferrotrace_tracer` gives `erlang:load_nif/2`.
type Info<'a> = (Terms<'a>, Terms<'a>, Terms<'a>, rustler::Term<'a>, Terms<'a>, Boxed<'a>);
type Boxed<'a> = (Terms<'a>, Terms<'a>, Terms<'a>, Terms<'a>, Terms<'a>, Terms<'a>);

/// Called by the VM at each `erlang:load_nif/2`. It keeps the pointer, so the one entry is leaked.
#[unsafe(no_mangle)]
extern "C" fn nif_init() -> *const ErlNifEntry {
    static ENTRY: OnceCell<AtomicPtr<ErlNifEntry>> = OnceCell::new();
    let make = || {
        // SAFETY: this runs once, before the library calls any `enif_*` function.
        unsafe { sys::internal_write_symbols() };
        let functions: Vec<ErlNifFunc> =
            inventory::iter::<Nif>().map(Nif::get_def).chain(entries::entries()).collect();
        let mut entry = ErlNifEntry::new(c"ferrotrace_tracer", functions.leak(), load);
        entry.upgrade = Some(upgrade);
        AtomicPtr::new(Box::into_raw(Box::new(entry)))
    };
    ENTRY.get_or_init(make).load(Relaxed)
}

/// The library's private data is this function. A library that replaces this one calls it, so its
/// signature can never change.
extern "C" fn retire() {
    let _ = catch_unwind(|| REGISTRY.end_all(Reason::Unloaded));
}

/// Recorders that are left from before the module was purged have lost their handles.
///
/// # Safety
/// The VM calls this with its loading env, the place for private data, and `load_nif`'s term.
unsafe extern "C" fn load(
    env: *mut ErlNifEnv,
    private: *mut *mut c_void,
    info: ErlNifTerm,
) -> c_int {
    retire();
    // SAFETY: the caller's promise.
    unsafe { set_up(env, private, info) }
}

/// # Safety
/// As for `load`.
unsafe fn set_up(env: *mut ErlNifEnv, private: *mut *mut c_void, info: ErlNifTerm) -> c_int {
    // SAFETY: the caller's promise.
    let (env, info) = unsafe {
        private.write(retire as *mut c_void);
        let env = rustler::Env::new(&env, env);
        (env, rustler::Term::new(env, info))
    };
    let loaded = catch_unwind(AssertUnwindSafe(|| {
        entries::prepare()?;
        let (samples, shapes, bounds, closure, identifiers, boxed): Info = info.decode().ok()?;
        walker::knows_closure(closure.into()).then_some(())?;
        node::holds(env.into(), &terms(identifiers)).then_some(())?;
        let samples = terms(samples);
        (tags::hold(&samples) && layout::holds(env.into(), &[samples, terms(shapes)].concat()))
            .then_some(())?;
        (pin() && resource::register(env)).then_some(())?;
        let [maps, floats, binaries, references, funs, parts] = <[_; 6]>::from(boxed).map(terms);
        heap::learn(env.into(), &heap::Samples { maps, floats, binaries, references, funs, parts });
        walker::set_bounds(terms(bounds));
        callbacks::tags::learn_tags(env)
    }));
    c_int::from(!matches!(loaded, Ok(Some(()))))
}

fn terms(terms: Terms) -> Vec<Term> {
    terms.into_iter().map(Term::from).collect()
}

/// Reloading the same library keeps its recorders. Another library cannot reach them, so they end.
///
/// # Safety
/// As for `load`; `old` points at what the earlier library's `load` left.
unsafe extern "C" fn upgrade(
    env: *mut ErlNifEnv,
    private: *mut *mut c_void,
    old: *mut *mut c_void,
    info: ErlNifTerm,
) -> c_int {
    // SAFETY: the caller's promise. Every release leaves its `retire` there, and stays mapped.
    unsafe {
        let failure = set_up(env, private, info);
        if failure == 0 && *old != *private {
            transmute::<*mut c_void, Option<extern "C" fn()>>(*old).inspect(|retire| retire());
        }
        failure
    }
}

/// Keeps the library mapped for the life of the OS process. Purging the module closes the
/// library, and the VM does not wait for native threads that still run its code.
fn pin() -> bool {
    let mut info = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` fills `info` when it returns nonzero, and the name it gives stays valid
    // while this library is loaded. With RTLD_NOLOAD, `dlopen` runs no new code.
    unsafe {
        libc::dladdr(pin as *const c_void, info.as_mut_ptr()) != 0 && {
            let flags = libc::RTLD_NOW | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
            !libc::dlopen(info.assume_init().dli_fname, flags).is_null()
        }
    }
}
