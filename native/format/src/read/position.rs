//! Finds the events in a block's bytes, and the functions that they name, without decoding any term.
//!
//! This is done for some hundreds of events at a time. A fold then has them ready in a slice, so that a
//! branch which it takes does not have to wait for the bytes.

use crate::kinds::Kind;
use crate::layout::bytes::{Input, Malformed, Result, ensure};
use crate::layout::wire::{field, head, tag};
use crate::read::symbol::Symbol;

/// So many positions stay in the CPU's first cache.
pub const AT_A_TIME: usize = 256;
/// The number of no symbol.
pub const NONE: u32 = u32::MAX;

/// An event's place in its block.
#[derive(Clone, Copy)]
pub struct Position {
    pub time: i64,
    pub kind: Kind,
    /// Whether it has only a function's name, and no body.
    pub is_short: bool,
    /// The first byte of its body.
    pub fields: u8,
    /// A symbol's number, which need not be that of a pid, or of any symbol.
    pub tracee: u32,
    /// Each of these two is the number of a function's symbol, or [`NONE`].
    pub function: u32,
    pub caller: u32,
    /// Where its body starts, and where the next event does.
    pub start: u32,
    pub end: u32,
}

impl Position {
    /// That before a block's first event.
    pub fn before(time: i64, end: u32) -> Self {
        Position {
            time,
            kind: Kind::Other,
            is_short: false,
            fields: 0,
            tracee: NONE,
            function: NONE,
            caller: NONE,
            start: end,
            end,
        }
    }
}

#[inline(always)]
fn function(number: usize, symbols: &[Symbol]) -> u32 {
    if Symbol::function(symbols, number).is_some() { number as u32 } else { NONE }
}

/// Takes the start of a body, and gives its fields and its caller.
#[inline(always)]
pub fn preamble(body: &mut Input, symbols: &[Symbol]) -> Result<(u8, u32)> {
    let fields = body.byte()?;
    let caller = if fields & field::CALLER == 0 {
        NONE
    } else {
        function(body.symbol()?.wrapping_sub(1), symbols)
    };
    Ok((fields, caller))
}

/// The function that the first term is, or is a call of.
#[inline(always)]
fn named(terms: &mut Input, symbols: &[Symbol]) -> Result<u32> {
    Ok(match terms.byte()? {
        byte @ tag::SMALL_SYMBOL..tag::SMALL_TUPLE => {
            function((byte - tag::SMALL_SYMBOL).into(), symbols)
        }
        tag::SYMBOL | tag::CALL => function(terms.symbol()?, symbols),
        _ => NONE,
    })
}

/// Fills `found` with the events of a known kind after `last`, as far as it has room. An error comes after those before it.
pub fn find(
    bytes: &[u8],
    symbols: &[Symbol],
    last: Position,
    found: &mut Vec<Position>,
) -> Result<()> {
    let (Position { mut time, mut tracee, .. }, mut input) =
        (last, Input(&bytes[last.end as usize..]));
    found.clear();
    while found.len() < found.capacity()
        && let Ok(first) = input.byte()
    {
        if first & head::NEW_TRACEE != 0 {
            tracee = input.index()?.wrapping_sub(1).try_into().unwrap_or(NONE);
        }
        time = time.checked_add_unsigned(input.short_varint()?).ok_or(Malformed)?;
        let (is_short, number) = (first & head::SHORT != 0, input.symbol()?);
        let start = (bytes.len() - input.0.len()) as u32;
        let (fields, caller, function) = if is_short {
            ensure(function(number, symbols) != NONE)?;
            (0, NONE, number as u32)
        } else {
            let body = &mut Input(input.take(number)?);
            // A body that does not follow the format is noticed when its terms are asked for.
            let (fields, caller) = preamble(body, symbols).unwrap_or((0, NONE));
            (fields, caller, named(body, symbols).unwrap_or(NONE))
        };
        let end = (bytes.len() - input.0.len()) as u32;
        if let Some(&kind) = Kind::ALL.get(usize::from(first & head::KIND)) {
            found.push(Position {
                time,
                kind,
                is_short,
                fields,
                tracee,
                function,
                caller,
                start,
                end,
            });
        }
    }
    Ok(())
}
