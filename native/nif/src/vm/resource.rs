//! Rust values that Erlang holds. Rustler's resources cannot survive a reload of the module.

use std::any::Any;
use std::ffi::{CString, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use rustler::sys::{self, ErlNifEnv, ErlNifResourceFlags, ErlNifResourceType};
use rustler::{Decoder, Encoder, Env, Error, NifResult, Term};

/// What every resource holds. The VM aligns its memory to a word, which is all that this needs.
type Held = Arc<dyn Any + Send + Sync>;

/// The type that the latest load opened, and the latest that is ready for use.
static OPENED: AtomicPtr<ErlNifResourceType> = AtomicPtr::new(ptr::null_mut());
static TYPE: AtomicPtr<ErlNifResourceType> = AtomicPtr::new(ptr::null_mut());

/// Call while loading. The type's name is this copy of the library's own, so a reload takes its
/// resources over, and another library never sees them.
pub fn register(env: Env) -> bool {
    let name = CString::new(format!("ferrotrace {:p}", &TYPE)).unwrap_or_default();
    let flags = [ErlNifResourceFlags::ERL_NIF_RT_TAKEOVER, ErlNifResourceFlags::ERL_NIF_RT_CREATE];
    let opened = flags.into_iter().map(|flag| {
        let (env, no_module, no_report) = (env.as_c_arg(), ptr::null(), ptr::null_mut());
        // SAFETY: the env is the loading one, and the VM copies the name.
        unsafe {
            sys::enif_open_resource_type(
                env,
                no_module,
                name.as_ptr(),
                Some(destroy),
                flag,
                no_report,
            )
        }
    });
    let kind = opened.into_iter().find(|kind| !kind.is_null());
    kind.inspect(|kind| OPENED.store(kind.cast_mut(), Release)).is_some()
}

/// The VM frees a type once its module is purged and its resources are gone, although a dirty NIF
/// may still be running, and about to make one. So each type gets a resource that never goes.
/// The type exists only once loading is over, so the module calls this straight after.
#[rustler::nif]
fn keep_resource_type() -> bool {
    let kind = OPENED.load(Acquire);
    if TYPE.swap(kind, AcqRel) != kind {
        // SAFETY: this is the current module's type. The object is never released, so never read.
        unsafe { sys::enif_alloc_resource(kind, size_of::<Held>()) };
    }
    true
}

/// # Safety
/// The VM calls this once, with a resource that `encode` filled.
unsafe extern "C" fn destroy(_: *mut ErlNifEnv, object: *mut c_void) {
    // SAFETY: the caller's promise.
    let held = unsafe { object.cast::<Held>().read() };
    let _ = catch_unwind(AssertUnwindSafe(|| drop(held)));
}

pub struct Resource<T>(pub Arc<T>);

impl<T> std::ops::Deref for Resource<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Send + Sync + 'static> Encoder for Resource<T> {
    fn encode<'a>(&self, env: Env<'a>) -> Term<'a> {
        // SAFETY: `keep_resource_type` has run, so the type is valid. The object is filled before
        // the VM can destroy it, and the term keeps it alive once our own reference is released.
        unsafe {
            let object = sys::enif_alloc_resource(TYPE.load(Acquire), size_of::<Held>());
            object.cast::<Held>().write(self.0.clone());
            let term = sys::enif_make_resource(env.as_c_arg(), object);
            sys::enif_release_resource(object);
            Term::new(env, term)
        }
    }
}

impl<'a, T: Send + Sync + 'static> Decoder<'a> for Resource<T> {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        let (env, mut object) = (term.get_env().as_c_arg(), ptr::null());
        // SAFETY: the VM gives an object only if it is of our type, so `encode` filled it, and the
        // term keeps it alive.
        let held = unsafe {
            let found =
                sys::enif_get_resource(env, term.as_c_arg(), TYPE.load(Acquire), &mut object);
            (found != 0).then(|| (*object.cast::<Held>()).clone())
        };
        held.and_then(|held| held.downcast().ok()).map(Resource).ok_or(Error::BadArg)
    }
}
