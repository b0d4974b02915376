//! The library's entry and its life in the VM: load, upgrade, unload.
//!
//! `rustler::init!` has no upgrade hook, without which the module could not be reloaded.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::panic::catch_unwind;

use rustler::Nif;
use rustler::codegen_runtime::inventory;
use rustler::sys::{self, ErlNifEntry, ErlNifEnv, ErlNifFunc, ErlNifTerm};

use crate::{atoms, callbacks};

/// Called by the VM at each `erlang:load_nif/2`. It keeps the pointer, so the entry is leaked.
#[unsafe(no_mangle)]
extern "C" fn nif_init() -> *const ErlNifEntry {
    // SAFETY: the VM loads one library at a time, and a repeat writes the same addresses.
    unsafe { sys::internal_write_symbols() };
    let functions: Vec<ErlNifFunc> =
        inventory::iter::<Nif>().map(Nif::get_def).chain(callbacks::entries()).collect();
    let mut entry = ErlNifEntry::new(c"ferrotrace_tracer", functions.leak(), load);
    entry.upgrade = Some(upgrade);
    Box::leak(Box::new(entry))
}

extern "C" fn load(_: *mut ErlNifEnv, _: *mut *mut c_void, _: ErlNifTerm) -> c_int {
    let loaded = catch_unwind(|| {
        atoms::ok();
        pin()
    });
    c_int::from(!matches!(loaded, Ok(true)))
}

extern "C" fn upgrade(
    env: *mut ErlNifEnv,
    private: *mut *mut c_void,
    _: *mut *mut c_void,
    info: ErlNifTerm,
) -> c_int {
    load(env, private, info)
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
