//! Tells terms apart by the tag in their low bits, which saves a call into the VM for each.
//!
//! The tags are not part of the NIF API, though they have stood for decades. The library refuses
//! to load in a VM where [`hold`] fails.

use std::marker::PhantomData;
use std::mem::transmute;

use ferrotrace_format::Word;
use rustler::sys::ErlNifTerm;

use super::Term;

impl Term<'_> {
    #[inline(always)]
    pub(super) fn bits(self) -> u64 {
        // SAFETY: `ErlNifTerm` is a transparent `usize`, and only 64-bit targets compile.
        unsafe { transmute::<ErlNifTerm, u64>(self.0) }
    }

    #[inline(always)]
    pub fn is_immediate(self) -> bool {
        self.bits() & 0x3 == 0x3
    }

    #[inline(always)]
    pub fn is_cell(self) -> bool {
        self.bits() & 0x3 == 0x1
    }

    #[inline(always)]
    pub fn is_nil(self) -> bool {
        self.bits() & 0x3f == 0x3b
    }

    #[inline(always)]
    pub fn is_local_pid(self) -> bool {
        self.bits() & 0xf == 0x3
    }

    #[inline(always)]
    pub fn small(self) -> Option<i64> {
        (self.bits() & 0xf == 0xf).then_some(self.bits() as i64 >> 4)
    }

    #[inline(always)]
    pub fn atom(self) -> Option<Word> {
        (self.bits() & 0x3f == 0x0b).then_some(self.bits())
    }

    /// A local pid or port.
    #[inline(always)]
    pub fn tracee(self) -> Option<Word> {
        (self.bits() & 0xb == 0x3).then_some(self.bits())
    }

    /// An atom, local pid or local port. These stay valid in every env for the life of the VM.
    #[inline(always)]
    pub fn word(self) -> Option<Word> {
        self.atom().or(self.tracee())
    }

    #[inline(always)]
    pub fn is_word(self, word: Word) -> bool {
        self.bits() == word
    }

    /// The reverse of [`Self::word`]; `undefined` for zero.
    ///
    /// # Safety
    /// If `word` has an atom's tag, this VM has that atom. Any word with the tag of a local pid or port
    /// will do, as the VM only prints those or looks them up.
    pub unsafe fn from_word(word: Word) -> Self {
        // SAFETY: as in `bits`.
        let term = Term(unsafe { transmute::<u64, ErlNifTerm>(word) }, PhantomData);
        if term.word().is_some() { term } else { crate::vm::atoms::undefined().into() }
    }
}

/// Checks the tags on `[Atom, Pid, Port, -5, 1 bsl 58, [], [x], {}]`.
pub fn hold(samples: &[Term]) -> bool {
    let &[atom, pid, port, negative, large, nil, cell, tuple] = samples else { return false };
    let class = |term: Term| {
        let is_port = term.tracee().is_some() && !term.is_local_pid();
        let tests = [term.atom().is_some(), term.is_local_pid(), is_port, term.small().is_some()];
        tests
            .into_iter()
            .chain([term.is_nil(), term.is_cell(), !term.is_immediate()])
            .position(|holds| holds)
    };
    [atom, pid, port, large, nil, cell, tuple]
        .into_iter()
        .enumerate()
        .all(|(index, term)| class(term) == Some(index))
        && (negative.small(), large.small()) == (Some(-5), Some(1 << 58))
}
