//! Erlang's external term format, without its leading version byte.
//!
//! A trace embeds it only for terms with no parts, so a reader parses only those. Any term can be
//! written, which is how events go back into a VM, and [`parse_whole`] takes those back.

use std::sync::Arc;

use crate::layout::bytes::{Input, Malformed, Result, ensure};
use crate::layout::wire::MAX_DEPTH;
use crate::term::{CutKind, Function, Id, IdKind, Term};

/// The byte that `term_to_binary/1` starts with.
pub const VERSION: u8 = 131;

const CUT_TAG: &str = "$ferrotrace_cut";

const FLOAT: u8 = 70;
const BIT_BINARY: u8 = 77;
const PID: u8 = 88;
const PORT: u8 = 89;
pub(crate) const REFERENCE: u8 = 90;
const SMALL_INTEGER: u8 = 97;
const INTEGER: u8 = 98;
const LATIN1_ATOM: u8 = 100;
const SMALL_TUPLE: u8 = 104;
const TUPLE: u8 = 105;
const NIL: u8 = 106;
const STRING: u8 = 107;
const LIST: u8 = 108;
const BINARY: u8 = 109;
const SMALL_BIG: u8 = 110;
const BIG: u8 = 111;
const EXPORT: u8 = 113;
const SMALL_LATIN1_ATOM: u8 = 115;
const MAP: u8 = 116;
const ATOM: u8 = 118;
const SMALL_ATOM: u8 = 119;
const WIDE_PORT: u8 = 120;

/// Parses an atom, pid, port, reference, big integer, bitstring or external fun.
pub fn parse(bytes: &[u8]) -> Result<Term> {
    let mut input = Input(bytes);
    leaf(&mut input)
}

/// Parses any term that a recording can hold, as `term_to_binary/1` gives it. A cut marker becomes
/// what it stands for.
pub fn parse_whole(bytes: &[u8]) -> Result<Term> {
    nested(&mut Input(bytes), 0)
}

fn nested(input: &mut Input, depth: usize) -> Result<Term> {
    ensure(depth <= 2 * MAX_DEPTH)?;
    let all = |count: u64, input: &mut Input| {
        (0..count).map(|_| nested(input, depth + 1)).collect::<Result<Vec<_>>>()
    };
    let before = *input;
    Ok(match input.byte()? {
        SMALL_INTEGER => Term::Integer(input.byte()?.into()),
        INTEGER => Term::Integer((word(input)? as i32).into()),
        FLOAT => Term::Float(f64::from_be_bytes(input.array()?)),
        BINARY => Term::Binary(word(input).and_then(|count| input.take(count as usize))?.into()),
        NIL => Term::List(Vec::new()),
        STRING => {
            let count = u16::from_be_bytes(input.array()?);
            Term::List(
                input.take(count.into())?.iter().map(|&byte| Term::Integer(byte.into())).collect(),
            )
        }
        SMALL_TUPLE => tuple(all(input.byte()?.into(), input)?),
        TUPLE => tuple(all(word(input)?.into(), input)?),
        LIST => {
            let mut items = all(u64::from(word(input)?) + 1, input)?;
            if items.pop_if(|tail| *tail == Term::List(Vec::new())).is_some() {
                Term::List(items)
            } else {
                Term::Improper(items)
            }
        }
        MAP => {
            let parts = all(2 * u64::from(word(input)?), input)?;
            Term::Map(parts.chunks(2).map(|pair| (pair[0].clone(), pair[1].clone())).collect())
        }
        _ => {
            *input = before;
            narrowed(leaf(input)?)
        }
    })
}

fn tuple(items: Vec<Term>) -> Term {
    if let [tag, kind, prefix, size] = &items[..]
        && tag.as_atom() == Some(CUT_TAG)
        && let Some(kind) =
            CutKind::ALL.into_iter().find(|known| kind.as_atom() == Some(known.name()))
    {
        return Term::cut(kind, prefix.clone(), size.as_integer().map(|size| size as u64));
    }
    Term::Tuple(items)
}

/// The VM writes an integer beyond 32 bits as a big one.
fn narrowed(term: Term) -> Term {
    let Term::Big(is_negative, digits) = &term else { return term };
    let add_digit = |sum: i64, &digit: &u8| sum.checked_mul(256)?.checked_add(digit.into());
    let size = digits.iter().rev().try_fold(0, add_digit);
    size.map_or(term.clone(), |size| Term::Integer(if *is_negative { -size } else { size }))
}

fn leaf(input: &mut Input) -> Result<Term> {
    let before = *input;
    Ok(match input.byte()? {
        PID => id(IdKind::Pid, atom(input)?, [word(input)?, word(input)?].into(), word(input)?),
        PORT => id(IdKind::Port, atom(input)?, [0, word(input)?].into(), word(input)?),
        WIDE_PORT => {
            id(IdKind::Port, atom(input)?, [word(input)?, word(input)?].into(), word(input)?)
        }
        REFERENCE => {
            let count = u16::from_be_bytes(input.array()?);
            ensure(count <= 5)?;
            let (node, creation) = (atom(input)?, word(input)?);
            let words = (0..count).map(|_| word(input)).collect::<Result<_>>()?;
            id(IdKind::Reference, node, words, creation)
        }
        SMALL_BIG => big(input.byte()?.into(), input)?,
        BIG => big(word(input)? as usize, input)?,
        BIT_BINARY => {
            let (count, bits) = (word(input)? as usize, input.byte()?);
            ensure(count > 0 && (1..=8).contains(&bits))?;
            Term::Bits(input.take(count)?.into(), bits)
        }
        EXPORT => {
            let (module, name) = (atom(input)?, atom(input)?);
            ensure(input.skip(SMALL_INTEGER))?;
            Term::Export(Arc::new(Function { module, name, arity: input.byte()? }))
        }
        _ => {
            *input = before;
            Term::Atom(atom(input)?)
        }
    })
}

fn id(kind: IdKind, node: Arc<str>, words: Box<[u32]>, creation: u32) -> Term {
    Term::Id(Arc::new(Id { kind, node, creation, words }))
}

fn word(input: &mut Input) -> Result<u32> {
    input.array().map(u32::from_be_bytes)
}

fn big(count: usize, input: &mut Input) -> Result<Term> {
    Ok(Term::Big(input.byte()? != 0, input.take(count)?.into()))
}

pub(crate) fn atom(input: &mut Input) -> Result<Arc<str>> {
    let tag = input.byte()?;
    let count = match tag {
        ATOM | LATIN1_ATOM => u16::from_be_bytes(input.array()?),
        SMALL_ATOM | SMALL_LATIN1_ATOM => input.byte()?.into(),
        _ => return Err(Malformed),
    };
    let bytes = input.take(count.into())?;
    if matches!(tag, ATOM | SMALL_ATOM) || bytes.is_ascii() {
        atom_text(bytes)
    } else {
        atom_text(bytes.iter().copied().map(char::from).collect::<String>().as_bytes())
    }
}

pub(crate) fn atom_text(bytes: &[u8]) -> Result<Arc<str>> {
    let text = str::from_utf8(bytes).or(Err(Malformed))?;
    ensure(text.len() <= 255 || text.chars().count() <= 255)?;
    Ok(text.into())
}

/// Appends an atom.
pub fn write_atom(name: &str, out: &mut Vec<u8>) {
    out.push(ATOM);
    out.extend_from_slice(&(name.len() as u16).to_be_bytes());
    out.extend_from_slice(name.as_bytes());
}

/// Appends a term. What was cut becomes `{'$ferrotrace_cut', Type, Prefix, Size | unknown}`.
pub fn write(term: &Term, out: &mut Vec<u8>) {
    match term {
        Term::Atom(name) => write_atom(name, out),
        Term::Tuple(items) => write_all(TUPLE, items.len(), items, out),
        Term::List(items) => {
            if !items.is_empty() {
                write_all(LIST, items.len(), items, out);
            }
            out.push(NIL);
        }
        Term::Improper(items) => write_all(LIST, items.len() - 1, items, out),
        Term::Map(pairs) => {
            write_count(MAP, pairs.len(), out);
            for (key, value) in pairs {
                write(key, out);
                write(value, out);
            }
        }
        Term::Cut(cut) => {
            write_count(TUPLE, 4, out);
            write_atom(CUT_TAG, out);
            write_atom(cut.kind.name(), out);
            write(&cut.prefix, out);
            match cut.size {
                Some(size) => write_integer(size as i64, out),
                None => write_atom("unknown", out),
            }
        }
        Term::Integer(value) => write_integer(*value, out),
        Term::Big(negative, digits) => write_counted(BIG, Some((*negative).into()), digits, out),
        Term::Binary(bytes) => write_counted(BINARY, None, bytes, out),
        Term::Bits(bytes, bits) => write_counted(BIT_BINARY, Some(*bits), bytes, out),
        Term::Float(value) => {
            out.push(FLOAT);
            out.extend_from_slice(&value.to_be_bytes());
        }
        Term::Id(id) => {
            write_id(id.kind, |out| write_atom(&id.node, out), id.creation, &id.words, out);
        }
        Term::Export(function) => {
            out.push(EXPORT);
            write_atom(&function.module, out);
            write_atom(&function.name, out);
            out.extend_from_slice(&[SMALL_INTEGER, function.arity]);
        }
    }
}

fn write_count(tag: u8, count: usize, out: &mut Vec<u8>) {
    out.push(tag);
    out.extend_from_slice(&(count as u32).to_be_bytes());
}

fn write_all(tag: u8, count: usize, items: &[Term], out: &mut Vec<u8>) {
    write_count(tag, count, out);
    for item in items {
        write(item, out);
    }
}

fn write_counted(tag: u8, between: Option<u8>, bytes: &[u8], out: &mut Vec<u8>) {
    write_count(tag, bytes.len(), out);
    out.extend(between);
    out.extend_from_slice(bytes);
}

fn write_integer(value: i64, out: &mut Vec<u8>) {
    if let Ok(value) = i32::try_from(value) {
        out.push(INTEGER);
        out.extend_from_slice(&value.to_be_bytes());
    } else {
        let digits = value.unsigned_abs();
        let count = 8 - digits.leading_zeros() as usize / 8;
        write_counted(BIG, Some((value < 0).into()), &digits.to_le_bytes()[..count], out);
    }
}

/// Appends a pid, port or reference from the parts of an [`Id`]. `node` appends the node's atom.
pub fn write_id(
    kind: IdKind,
    node: impl FnOnce(&mut Vec<u8>),
    creation: u32,
    words: &[u32],
    out: &mut Vec<u8>,
) {
    let put = |words: &[u32], out: &mut Vec<u8>| {
        words.iter().for_each(|word| out.extend_from_slice(&word.to_be_bytes()));
    };
    if kind == IdKind::Reference {
        out.push(REFERENCE);
        out.extend_from_slice(&(words.len() as u16).to_be_bytes());
        node(out);
        put(&[creation], out);
        put(words, out);
    } else {
        out.push(if kind == IdKind::Pid { PID } else { WIDE_PORT });
        node(out);
        put(words, out);
        put(&[creation], out);
    }
}
