//! Decodes the terms of one event, within fixed limits of nesting and memory.

use std::collections::HashSet;

use crate::layout::bytes::{Input, Malformed, Result, ensure};
use crate::layout::wire::{MAX_DEPTH, tag};
use crate::read::symbol::Symbol;
use crate::term::external;
use crate::term::{CutKind, Function, Term};

/// The most that one event may swell to. One byte can name a long atom, so its size is no bound.
const MAX_WEIGHT: usize = 64 << 20;

pub struct TermDecoder<'a> {
    pub input: Input<'a>,
    symbols: &'a [Symbol],
    weight: usize,
    cuts: usize,
}

impl<'a> TermDecoder<'a> {
    pub fn new(input: Input<'a>, symbols: &'a [Symbol]) -> Self {
        TermDecoder { input, symbols, weight: 0, cuts: 0 }
    }

    pub fn term(&mut self) -> Result<Term> {
        self.nested(0)
    }

    fn nested(&mut self, depth: usize) -> Result<Term> {
        self.weight += size_of::<Term>();
        // An event wraps its terms in up to two levels of its own.
        ensure(depth <= MAX_DEPTH + 2 && self.weight <= MAX_WEIGHT)?;
        let depth = depth + 1;
        match self.input.byte()? {
            byte @ tag::SMALL_TUPLE..tag::SMALL_TUPLE_END => {
                self.tuple((byte - tag::SMALL_TUPLE).into(), depth)
            }
            tag::TUPLE => self.input.varint().and_then(|size| self.tuple(size, depth)),
            tag::LIST => self.list(depth),
            tag::MAP => self.map(depth),
            tag::CALL => self.call(depth),
            byte => self.leaf(byte),
        }
    }

    /// Not inlined, to keep the frames of the recursion small.
    #[inline(never)]
    fn leaf(&mut self, byte: u8) -> Result<Term> {
        Ok(match byte {
            ..tag::SMALL_SYMBOL => Term::Integer(byte.into()),
            tag::SMALL_SYMBOL..tag::SMALL_TUPLE => {
                self.symbol((byte - tag::SMALL_SYMBOL).into())?
            }
            tag::SYMBOL => self.input.index().and_then(|index| self.symbol(index))?,
            tag::INTEGER => {
                let zigzag = self.input.varint()?;
                Term::Integer((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
            }
            tag::NIL => Term::List(Vec::new()),
            tag::FLOAT => {
                let value = f64::from_le_bytes(self.input.array()?);
                ensure(value.is_finite())?;
                Term::Float(value)
            }
            tag::BINARY => self.binary()?,
            tag::BINARY_PREFIX => {
                let (size, prefix) = (self.input.varint()?, self.binary()?);
                self.cut(CutKind::Binary, prefix, Some(size))
            }
            tag::EXTERNAL => external::parse(self.input.sized()?)?,
            tag::ATOM => Term::Atom(external::atom_text(self.input.sized()?)?),
            tag::CUT => {
                let (kind, name) = (CutKind::from_code(self.input.byte()?), self.binary()?);
                self.cut(kind, name, None)
            }
            _ => return Err(Malformed),
        })
    }

    fn binary(&mut self) -> Result<Term> {
        Ok(Term::Binary(self.input.sized()?.into()))
    }

    fn cut(&mut self, kind: CutKind, prefix: Term, size: Option<u64>) -> Term {
        self.cuts += 1;
        self.weight += 3 * size_of::<Term>();
        Term::cut(kind, prefix, size)
    }

    fn symbol(&mut self, index: usize) -> Result<Term> {
        Ok(match self.symbols.get(index).ok_or(Malformed)? {
            Symbol::Atom(name) => {
                self.weight += name.len();
                Term::Atom(name.clone())
            }
            Symbol::Id(id) => {
                self.weight += id.node.len() + 4 * id.words.len();
                Term::Id(id.clone())
            }
            Symbol::Function(function) => self.weigh(function).to_term(),
        })
    }

    fn weigh(&mut self, function: &'a Function) -> &'a Function {
        self.weight += function.module.len() + function.name.len() + 3 * size_of::<Term>();
        function
    }

    fn call(&mut self, depth: usize) -> Result<Term> {
        let function = Symbol::function(self.symbols, self.input.index()?).ok_or(Malformed)?;
        let mut arguments = Vec::new();
        for _ in 0..function.arity {
            arguments.push(self.nested(depth)?);
        }
        Ok(self.weigh(function).with(Term::List(arguments)))
    }

    fn tuple(&mut self, size: u64, depth: usize) -> Result<Term> {
        let mut items = Vec::new();
        for _ in 0..size {
            if self.input.skip(tag::REST) {
                return Ok(self.cut(CutKind::Tuple, Term::Tuple(items), Some(size)));
            }
            items.push(self.nested(depth)?);
        }
        Ok(Term::Tuple(items))
    }

    fn list(&mut self, depth: usize) -> Result<Term> {
        let mut items = Vec::new();
        while !self.input.skip(tag::END) {
            if self.input.skip(tag::REST) {
                return Ok(self.cut(CutKind::List, Term::List(items), None));
            }
            let tail = !items.is_empty() && self.input.skip(tag::TAIL);
            items.push(self.nested(depth)?);
            if tail {
                return Ok(Term::Improper(items));
            }
        }
        Ok(Term::List(items))
    }

    fn map(&mut self, depth: usize) -> Result<Term> {
        let size = self.input.varint()?;
        let mut pairs = Vec::new();
        // Two keys that differ only in what was cut read the same, and a map can hold just one.
        let mut cut_keys = HashSet::new();
        for _ in 0..size {
            if self.input.skip(tag::REST) {
                break;
            }
            let cuts = self.cuts;
            let key = self.nested(depth)?;
            let repeats = self.cuts > cuts && !cut_keys.insert(self.fingerprint(&key));
            let value = self.nested(depth)?;
            if !repeats {
                pairs.push((key, value));
            }
        }
        let whole = pairs.len() as u64 == size;
        Ok(if whole {
            Term::Map(pairs)
        } else {
            self.cut(CutKind::Map, Term::Map(pairs), Some(size))
        })
    }

    fn fingerprint(&mut self, key: &Term) -> Vec<u8> {
        let mut bytes = Vec::new();
        external::write(key, &mut bytes);
        self.weight += bytes.len();
        bytes
    }
}
