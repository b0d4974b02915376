//! Terms that callbacks compare with, kept outside every process.

use rustler::sys::{self, ErlNifEnv};

use super::Term;

pub struct Constants {
    env: *mut ErlNifEnv,
    /// They live in `env`, whatever the lifetime says.
    terms: Box<[Term<'static>]>,
}

// SAFETY: a process-independent env may move between threads, and nothing is built in this one
// after `new`, so its terms are only ever read.
unsafe impl Send for Constants {}
// SAFETY: as above.
unsafe impl Sync for Constants {}

impl Constants {
    pub fn new<'a>(terms: impl IntoIterator<Item = Term<'a>>) -> Self {
        // SAFETY: callable on any thread.
        let env = unsafe { sys::enif_alloc_env() };
        // SAFETY: the env is new and ours, and the term is live.
        let copy =
            |term: Term| Term(unsafe { sys::enif_make_copy(env, term.0) }, Default::default());
        Constants { env, terms: terms.into_iter().map(copy).collect() }
    }

    #[inline(always)]
    pub fn terms(&self) -> &[Term<'_>] {
        &self.terms
    }
}

impl Drop for Constants {
    fn drop(&mut self) {
        // SAFETY: the env is ours, and no term of it outlives a borrow of `self`.
        unsafe { sys::enif_free_env(self.env) };
    }
}
