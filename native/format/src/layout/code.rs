//! How a term begins in a block.

use crate::layout::wire::tag;

/// A term's first byte, and the number that follows it if there is one. For an integer or a symbol
/// that is the whole term.
#[derive(Clone, Copy)]
pub struct Code {
    pub(crate) tag: u8,
    pub(crate) number: Option<u64>,
}

impl Code {
    /// The empty list.
    pub const NIL: Code = Code::byte(tag::NIL);
    /// A list, which `END`, `TAIL` or `REST` closes.
    pub const LIST: Code = Code::byte(tag::LIST);
    /// Closes a proper list.
    pub const END: Code = Code::byte(tag::END);
    /// Closes an improper list, whose tail follows.
    pub const TAIL: Code = Code::byte(tag::TAIL);
    /// Closes a list, tuple or map whose other elements are left out.
    pub const REST: Code = Code::byte(tag::REST);

    const fn byte(tag: u8) -> Self {
        Code { tag, number: None }
    }

    #[inline(always)]
    pub(crate) fn tagged(tag: u8, number: u64) -> Self {
        Code { tag, number: Some(number) }
    }

    /// An integer.
    #[inline(always)]
    pub fn integer(value: i64) -> Self {
        if (0..tag::SMALL_SYMBOL.into()).contains(&value) {
            Code::byte(value as u8)
        } else {
            Code::tagged(tag::INTEGER, ((value << 1) ^ (value >> 63)) as u64)
        }
    }

    /// A symbol. A function's reads as `{M, F, Arity}`.
    #[inline(always)]
    pub fn symbol(index: u32) -> Self {
        if index < (tag::SMALL_TUPLE - tag::SMALL_SYMBOL).into() {
            Code::byte(tag::SMALL_SYMBOL + index as u8)
        } else {
            Code::tagged(tag::SYMBOL, index.into())
        }
    }

    /// A tuple.
    #[inline(always)]
    pub fn tuple(size: usize) -> Self {
        if size < (tag::SMALL_TUPLE_END - tag::SMALL_TUPLE).into() {
            Code::byte(tag::SMALL_TUPLE + size as u8)
        } else {
            Code::tagged(tag::TUPLE, size as u64)
        }
    }

    /// A map, in which keys and values alternate.
    #[inline(always)]
    pub fn map(size: usize) -> Self {
        Code::tagged(tag::MAP, size as u64)
    }
}
