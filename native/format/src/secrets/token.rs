//! Reads the terms of a block piece by piece, without building them.

use crate::layout::bytes::{Input, Malformed, Result};
use crate::layout::wire::tag;

/// A term without its elements, or the mark that closes one.
#[derive(Clone, Copy)]
pub enum Token<'a> {
    Integer(i64),
    Symbol(usize),
    Atom(&'a [u8]),
    /// With the size of the whole, if these are only its first bytes.
    Binary(&'a [u8], Option<u64>),
    /// The number of a term that is cut whole, as in [`crate::CutKind`].
    Cut(u8),
    Nil,
    /// A float, or a term in the external format.
    Other,
    Tuple(u64),
    Map(u64),
    /// A function's symbol. Its arguments follow.
    Call(usize),
    List,
    /// The three ways in which a list ends. `Rest` ends a tuple or a map too.
    End,
    Tail,
    Rest,
}

#[inline(always)]
pub fn next<'a>(input: &mut Input<'a>) -> Result<Token<'a>> {
    Ok(match input.byte()? {
        byte @ ..tag::SMALL_SYMBOL => Token::Integer(byte.into()),
        byte @ tag::SMALL_SYMBOL..tag::SMALL_TUPLE => {
            Token::Symbol((byte - tag::SMALL_SYMBOL).into())
        }
        byte @ tag::SMALL_TUPLE..tag::SMALL_TUPLE_END => {
            Token::Tuple((byte - tag::SMALL_TUPLE).into())
        }
        tag::INTEGER => {
            let zigzag = input.varint()?;
            Token::Integer((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
        }
        tag::SYMBOL => Token::Symbol(input.index()?),
        tag::TUPLE => Token::Tuple(input.varint()?),
        tag::LIST => Token::List,
        tag::END => Token::End,
        tag::TAIL => Token::Tail,
        tag::REST => Token::Rest,
        tag::NIL => Token::Nil,
        tag::MAP => Token::Map(input.varint()?),
        tag::FLOAT => input.take(8).map(|_| Token::Other)?,
        tag::BINARY => Token::Binary(input.sized()?, None),
        tag::BINARY_PREFIX => {
            let size = input.varint()?;
            Token::Binary(input.sized()?, Some(size))
        }
        tag::EXTERNAL => input.sized().map(|_| Token::Other)?,
        tag::ATOM => Token::Atom(input.sized()?),
        tag::CUT => {
            let kind = input.byte()?;
            input.sized().map(|_| Token::Cut(kind))?
        }
        tag::CALL => Token::Call(input.index()?),
        _ => return Err(Malformed),
    })
}

#[inline(always)]
pub fn peek(mut input: Input) -> Result<Token> {
    next(&mut input)
}

/// Takes the integers from 0 to 127 that come next. Each is one byte, so they read as ASCII.
#[inline]
pub fn ascii<'a>(input: &mut Input<'a>) -> &'a [u8] {
    let count = input.0.iter().take_while(|&&byte| byte < tag::SMALL_SYMBOL).count();
    input.take(count).unwrap_or_default()
}

/// Whether the next term is a binary, or a list that begins as a string or as iodata does.
pub fn is_text(mut input: Input) -> bool {
    let mut is_in_list = false;
    loop {
        match next(&mut input) {
            Ok(Token::Binary(..)) => return true,
            Ok(Token::List) => is_in_list = true,
            Ok(Token::Integer(code)) => return is_in_list && (32..=0x10_ffff).contains(&code),
            _ => return false,
        }
    }
}
