//! Takes terms apart. Only reading a binary that the VM has to copy or shrink costs more for a
//! bigger term.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::slice;

use rustler::sys::{self, ErlNifMapIterator, ErlNifMapIteratorEntry};

use super::{Env, Term, filled};

/// A term that lives on the heap and is neither a tuple nor a list.
pub enum Boxed<'a> {
    Binary(&'a [u8]),
    Map(usize),
    Float(f64),
    Integer(i64),
    /// A reference, or another node's pid or port.
    Identifier,
    Fun,
    BigInteger,
    /// A bitstring, or a kind of term that this library does not know, such as a native record.
    Other,
}

impl<'a> Env<'a> {
    /// Never asks `enif_term_type`, which aborts the VM on a native record.
    #[inline(always)]
    pub fn boxed(self, term: Term<'a>) -> Boxed<'a> {
        let (env, raw) = (self.0, term.0);
        // SAFETY: the env and the term are live, and any kind of term may be asked. A binary's
        // bytes, or the VM's aligned copy of them, last as long as the env.
        unsafe {
            if let Some(binary) = filled!(|out| sys::enif_inspect_binary(env, raw, out)) {
                Boxed::Binary(if binary.size == 0 {
                    &[]
                } else {
                    slice::from_raw_parts(binary.data, binary.size)
                })
            } else if let Some(size) = self.map_size(term) {
                Boxed::Map(size)
            } else if let Some(value) = filled!(|out| sys::enif_get_double(env, raw, out)) {
                Boxed::Float(value)
            } else if sys::enif_is_ref(env, raw) != 0
                || sys::enif_is_pid(env, raw) != 0
                || sys::enif_is_port(env, raw) != 0
            {
                Boxed::Identifier
            } else if sys::enif_is_fun(env, raw) != 0 {
                Boxed::Fun
            } else if sys::enif_is_number(env, raw) != 0 {
                filled!(|out| sys::enif_get_int64(env, raw, out))
                    .map_or(Boxed::BigInteger, Boxed::Integer)
            } else {
                Boxed::Other
            }
        }
    }

    /// `None` for a name that does not fit the buffer, or is not Latin-1.
    pub fn atom_name<'b>(self, atom: Term<'a>, buffer: &'b mut [u8]) -> Option<&'b [u8]> {
        let (start, size) = (buffer.as_mut_ptr().cast(), buffer.len().try_into().ok()?);
        let encoding = sys::ErlNifCharEncoding::ERL_NIF_LATIN1;
        // SAFETY: the env and the term are live, and the VM writes at most `size` bytes.
        let written = unsafe { sys::enif_get_atom(self.0, atom.0, start, size, encoding) };
        // It counts the closing zero.
        buffer.get(..usize::try_from(written).ok()?.checked_sub(1)?)
    }

    pub fn is_number(self, term: Term<'a>) -> bool {
        // SAFETY: the env and the term are live; any kind of term may be asked.
        unsafe { sys::enif_is_number(self.0, term.0) != 0 }
    }

    pub fn is_pid(self, term: Term<'a>) -> bool {
        // SAFETY: the env and the term are live; any kind of term may be asked.
        unsafe { sys::enif_is_pid(self.0, term.0) != 0 }
    }

    pub fn is_reference(self, term: Term<'a>) -> bool {
        // SAFETY: the env and the term are live; any kind of term may be asked.
        unsafe { sys::enif_is_ref(self.0, term.0) != 0 }
    }

    pub fn is_binary(self, term: Term<'a>) -> bool {
        // SAFETY: the env and the term are live; any kind of term may be asked.
        unsafe { sys::enif_is_binary(self.0, term.0) != 0 }
    }

    /// Whether `bytes`, which [`Self::boxed`] gave for the binary, are a copy. The start of an
    /// aligned binary has the same address however it is reached.
    #[cold]
    pub fn was_copied(self, binary: Term<'a>, bytes: &[u8]) -> bool {
        // The VM copies a part of up to 64 bytes in any case.
        const PART: usize = 128;
        let Boxed::Binary(start) = self.boxed(self.binary_start(binary, bytes.len().min(PART)))
        else {
            return true;
        };
        start.as_ptr() != bytes.as_ptr()
    }

    fn binary_start(self, binary: Term<'a>, size: usize) -> Term<'a> {
        // SAFETY: the env is live, and the one caller has seen that the term is a binary of at
        // least this size.
        self.wrap(unsafe { sys::enif_make_sub_binary(self.0, binary.0, 0, size) })
    }

    /// Shows `visit` the pairs of a map until it answers false.
    #[inline(always)]
    pub fn pairs(self, map: Term<'a>, mut visit: impl FnMut(Term<'a>, Term<'a>) -> bool) {
        let mut iterator = MaybeUninit::<ErlNifMapIterator>::uninit();
        let (env, iterator) = (self.0, iterator.as_mut_ptr());
        let (mut key, mut value) = (map, map);
        // SAFETY: the env and the map are live. The iterator is used only once the VM has set it
        // up, never moves, and is destroyed once.
        unsafe {
            let first = ErlNifMapIteratorEntry::ERL_NIF_MAP_ITERATOR_HEAD;
            if sys::enif_map_iterator_create(env, map.0, iterator, first) != 0 {
                while sys::enif_map_iterator_get_pair(env, iterator, &mut key.0, &mut value.0) != 0
                    && visit(key, value)
                    && sys::enif_map_iterator_next(env, iterator) != 0
                {}
                sys::enif_map_iterator_destroy(env, iterator);
            }
        }
    }

    /// Shows `read` the external format, without its version byte. The cost grows with the term,
    /// so this is for terms that are known to be small. Only a normal scheduler may give it one of
    /// this node's pids, ports or references; `crate::vm::node` says why.
    pub fn external<T>(self, term: Term<'a>, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        // SAFETY: the env and the term are live, and callers keep to the rule above, without which the
        // VM can follow a null pointer. The bytes are ours until they are released.
        unsafe {
            let mut binary = filled!(|out| sys::enif_term_to_binary(self.0, term.0, out))?;
            let result = slice::from_raw_parts(binary.data, binary.size).get(1..).map(read);
            sys::enif_release_binary(&mut binary);
            result
        }
    }
}

impl Term<'_> {
    /// The VM's own text for the term, of which it begins no new piece after `pieces` characters.
    /// The work on a string or big integer grows with its size all the same.
    pub fn text(self, pieces: usize, buffer: &mut [u8; 512]) -> &[u8] {
        let (start, format) = (buffer.as_mut_ptr().cast::<c_char>(), c"%.*T".as_ptr());
        // SAFETY: the format takes an int and a live term, and the VM stays within the size given.
        unsafe { sys::enif_snprintf!(start, buffer.len(), format, pieces as c_int, self.0) };
        buffer.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// Erlang's order. Against a small term, it takes little time however big this one is.
    pub fn compare(self, other: Term) -> std::cmp::Ordering {
        // SAFETY: both terms are live, and are only read.
        unsafe { sys::enif_compare(self.0, other.0) }.cmp(&0)
    }

    /// Erlang's `=:=`.
    #[inline]
    pub fn is_identical(self, other: Term) -> bool {
        // SAFETY: both terms are live, and are only read.
        self.0 == other.0
            || (!self.is_immediate() && unsafe { sys::enif_is_identical(self.0, other.0) } != 0)
    }
}
