//! Reads list cells and tuples straight from the heap. Through the NIF API they would add a quarter
//! to the cost of recording a term. `heap` has the other kinds.
//!
//! This is what `enif_get_list_cell` and `enif_get_tuple` do themselves, and what the JIT's code
//! does, but it is not promised. The library refuses to load in a VM where [`holds`] fails.

use std::{ptr, slice};

use rustler::sys;

use super::{Env, Term};

/// The two bits of the tag, and the one that marks a literal on some platforms.
const POINTER_TAGS: u64 = 0x7;
const BOXED: u64 = 0x2;
/// A boxed term's first word has its kind in these bits, zero for a tuple, and its size above them.
pub(super) const KIND_BITS: u32 = 6;

#[inline(always)]
pub(super) fn address(term: Term) -> *const Term {
    ptr::with_exposed_provenance((term.bits() & !POINTER_TAGS) as usize)
}

impl<'a> Env<'a> {
    #[inline(always)]
    pub(super) fn header(self, term: Term<'a>) -> Option<u64> {
        // SAFETY: a live boxed term points at its header word. `holds` confirms that for tuples before
        // it reads any, and all pointers in terms have the same tag bits.
        (term.bits() & 0x3 == BOXED).then(|| unsafe { *address(term) }.bits())
    }

    #[inline(always)]
    pub fn tuple(self, term: Term<'a>) -> Option<&'a [Term<'a>]> {
        let header = self.header(term)?;
        // SAFETY: a tuple's elements follow its header, and nothing changes them during a NIF call.
        let items = || unsafe {
            slice::from_raw_parts(address(term).add(1), (header >> KIND_BITS) as usize)
        };
        (header.trailing_zeros() >= KIND_BITS).then(items)
    }

    #[inline(always)]
    pub fn cell(self, term: Term<'a>) -> Option<(Term<'a>, Term<'a>)> {
        // SAFETY: a live list cell points at its head and its tail, under the same tag bits as in `header`.
        term.is_cell().then(|| unsafe { *address(term).cast::<[Term; 2]>() }.into())
    }
}

/// Whether reading the samples gives just what the NIF API does. It follows no pointer before the
/// API has confirmed where the tuples are.
pub fn holds<'a>(env: Env<'a>, samples: &[Term<'a>]) -> bool {
    let tuple = |term: Term| {
        let (mut size, mut items) = (0, ptr::null());
        // SAFETY: the env and the term are live; any kind of term may be asked.
        let found = unsafe { sys::enif_get_tuple(env.0, term.0, &mut size, &mut items) };
        (found != 0).then_some((size as usize, items))
    };
    let cell = |term: Term<'a>| {
        let (mut head, mut tail) = (term, term);
        // SAFETY: the env and the term are live; any kind of term may be asked.
        let found = unsafe { sys::enif_get_list_cell(env.0, term.0, &mut head.0, &mut tail.0) };
        (found != 0).then_some((head, tail))
    };
    let is_in_place = |&term: &Term| {
        tuple(term)
            .is_none_or(|(size, items)| size == 0 || items == address(term).wrapping_add(1).cast())
    };
    let agrees = |&term: &Term<'a>| {
        env.tuple(term).map(<[_]>::len) == tuple(term).map(|(size, _)| size)
            && env.cell(term) == cell(term)
    };
    samples.iter().all(is_in_place) && samples.iter().all(agrees)
}

/// # Safety
/// The term is boxed, and has more than `index` words.
#[inline(always)]
pub(super) unsafe fn word<'a>(term: Term<'a>, index: usize) -> Term<'a> {
    // SAFETY: the caller's promise. A `Term` is any word.
    unsafe { *address(term).add(index) }
}
