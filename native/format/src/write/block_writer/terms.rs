//! The terms of a long event. A container's elements follow it.

use super::{BlockWriter, Word};
use crate::layout::code::Code;
use crate::layout::wire::tag;
use crate::term::CutKind;

impl BlockWriter {
    /// A term, or its beginning.
    #[inline(always)]
    pub fn put(&mut self, code: Code) {
        match code.number {
            Some(number) => self.bytes.tagged(Some(code.tag), number),
            None => self.bytes.push([code.tag]),
        }
    }

    /// An integer.
    #[inline(always)]
    pub fn integer(&mut self, value: i64) {
        self.put(Code::integer(value));
    }

    /// An atom, local pid or local port.
    #[inline(always)]
    pub fn word(&mut self, word: Word) {
        let index = self.word_symbol(word);
        self.symbol(index);
    }

    /// A symbol. A function's reads as `{M, F, Arity}`.
    #[inline(always)]
    pub fn symbol(&mut self, index: u32) {
        self.put(Code::symbol(index));
    }

    /// `{M, F, Arguments}`, for a function's symbol. Every argument has to follow.
    #[inline]
    pub fn call(&mut self, function: u32) {
        self.put(Code::tagged(tag::CALL, function.into()));
    }

    /// A tuple.
    #[inline(always)]
    pub fn tuple(&mut self, size: usize) {
        self.put(Code::tuple(size));
    }

    /// A map; keys and values alternate.
    #[inline]
    pub fn map(&mut self, size: usize) {
        self.put(Code::map(size));
    }

    /// A list, which [`Self::end`], [`Code::TAIL`] or [`Code::REST`] closes.
    #[inline]
    pub fn list(&mut self) {
        self.put(Code::LIST);
    }

    /// Closes a proper list.
    #[inline]
    pub fn end(&mut self) {
        self.put(Code::END);
    }

    /// A float.
    #[inline]
    pub fn float(&mut self, value: f64) {
        let mut bytes = [tag::FLOAT; 9];
        bytes[1..].copy_from_slice(&value.to_le_bytes());
        self.bytes.push(bytes);
    }

    /// The first bytes, or all, of a binary of `size` bytes.
    pub fn binary(&mut self, prefix: &[u8], size: usize) {
        self.begin_binary(prefix.len(), size);
        self.bytes.extend(prefix);
    }

    /// The same for bytes that do not lie in a row.
    pub fn binary_from(&mut self, prefix: impl ExactSizeIterator<Item = u8>, size: usize) {
        self.begin_binary(prefix.len(), size);
        prefix.for_each(|byte| self.bytes.push([byte]));
    }

    fn begin_binary(&mut self, length: usize, size: usize) {
        if length == size {
            self.bytes.push([tag::BINARY]);
        } else {
            self.put(Code::tagged(tag::BINARY_PREFIX, size as u64));
        }
        self.bytes.varint(length as u64);
    }

    /// A term that [`crate::term::external::parse`] takes.
    pub fn external(&mut self, bytes: &[u8]) {
        self.bytes.push([tag::EXTERNAL]);
        self.bytes.sized(bytes);
    }

    /// An atom by its text.
    pub fn atom(&mut self, name: &str) {
        self.bytes.push([tag::ATOM]);
        self.bytes.sized(name.as_bytes());
    }

    /// A term that is left out whole.
    #[inline]
    pub fn cut(&mut self, kind: CutKind, name: &[u8]) {
        self.bytes.push([tag::CUT, kind as u8]);
        self.bytes.sized(name);
    }
}
