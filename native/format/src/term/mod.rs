//! Erlang terms as a reader gives them.

pub mod external;
pub mod from_term;

use std::sync::Arc;

/// A decoded term. Its nesting is at most a few levels over [`crate::MAX_DEPTH`].
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs)]
pub enum Term {
    Integer(i64),
    /// An integer outside `i64`: whether it is negative, and its digits, least significant first.
    Big(bool, Box<[u8]>),
    Float(f64),
    Atom(Arc<str>),
    Binary(Box<[u8]>),
    /// A bitstring, and how many bits of its last byte count.
    Bits(Box<[u8]>, u8),
    Tuple(Vec<Term>),
    List(Vec<Term>),
    /// An improper list, whose last element is its tail.
    Improper(Vec<Term>),
    Map(Vec<(Term, Term)>),
    Id(Arc<Id>),
    /// `fun M:F/A`.
    Export(Arc<Function>),
    Cut(Box<Cut>),
}

/// A function's name.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct Function {
    pub module: Arc<str>,
    pub name: Arc<str>,
    pub arity: u8,
}

/// A pid, port or reference.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct Id {
    pub kind: IdKind,
    pub node: Arc<str>,
    pub creation: u32,
    /// As the external format has them. A pid: number and serial. A port: high and low half.
    pub words: Box<[u32]>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum IdKind {
    Pid,
    Port,
    Reference,
}

/// What stands for something that was left out.
#[derive(Debug, Clone, PartialEq)]
pub struct Cut {
    /// What it was.
    pub kind: CutKind,
    /// The start of a binary, list, tuple or map; the name of a fun or record; else `<<>>`.
    pub prefix: Term,
    /// The whole's bytes or elements, where that was cheap to know.
    pub size: Option<u64>,
}

/// The first six are written by number; the others follow from the term that was cut.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum CutKind {
    Term = 0,
    Redacted = 1,
    Fun = 2,
    Record = 3,
    Integer = 4,
    Bitstring = 5,
    Binary,
    List,
    Tuple,
    Map,
}

impl CutKind {
    /// Those that are written by number come first, in its order.
    pub(crate) const ALL: [CutKind; 10] = [
        Self::Term,
        Self::Redacted,
        Self::Fun,
        Self::Record,
        Self::Integer,
        Self::Bitstring,
        Self::Binary,
        Self::List,
        Self::Tuple,
        Self::Map,
    ];

    pub(crate) fn from_code(code: u8) -> Self {
        Self::ALL[..=Self::Bitstring as usize].get(usize::from(code)).copied().unwrap_or(Self::Term)
    }

    /// The `Type` of a cut marker.
    pub fn name(self) -> &'static str {
        match self {
            Self::Term => "term",
            Self::Redacted => "redacted",
            Self::Fun => "fun",
            Self::Record => "record",
            Self::Integer => "integer",
            Self::Bitstring => "bitstring",
            Self::Binary => "binary",
            Self::List => "list",
            Self::Tuple => "tuple",
            Self::Map => "map",
        }
    }
}

impl Term {
    /// The atom with this name.
    pub fn atom(name: &str) -> Self {
        Term::Atom(name.into())
    }

    /// The name, if this is an atom.
    pub fn as_atom(&self) -> Option<&str> {
        match self {
            Term::Atom(name) => Some(name),
            _ => None,
        }
    }

    /// The map with these atoms as its keys.
    pub fn map<'a>(pairs: impl IntoIterator<Item = (&'a str, Term)>) -> Self {
        Term::Map(pairs.into_iter().map(|(key, value)| (Term::atom(key), value)).collect())
    }

    /// The pairs of a map, as far as they were recorded.
    pub fn pairs(&self) -> Option<&[(Term, Term)]> {
        match self {
            Term::Map(pairs) => Some(pairs),
            Term::Cut(cut) => cut.prefix.pairs(),
            _ => None,
        }
    }

    /// The value under an atom key, if this is a map that has it.
    pub fn get(&self, key: &str) -> Option<&Term> {
        let pair = self.pairs()?.iter().find(|(candidate, _)| candidate.as_atom() == Some(key));
        pair.map(|(_, value)| value)
    }

    /// The number, if this is an integer that is not big.
    pub fn as_integer(&self) -> Option<i64> {
        if let Term::Integer(value) = self { Some(*value) } else { None }
    }

    /// The identifier, if this is a pid, port or reference.
    pub fn as_id(&self) -> Option<&Arc<Id>> {
        if let Term::Id(id) = self { Some(id) } else { None }
    }

    /// The text, if this is a binary of UTF-8.
    pub fn as_text(&self) -> Option<&str> {
        if let Term::Binary(bytes) = self { str::from_utf8(bytes).ok() } else { None }
    }

    /// The function, if this is `{Module, Name, Arity}`.
    pub fn as_function(&self) -> Option<Function> {
        let [Term::Atom(module), Term::Atom(name), Term::Integer(arity)] = self.fields() else {
            return None;
        };
        Some(Function {
            module: module.clone(),
            name: name.clone(),
            arity: (*arity).try_into().ok()?,
        })
    }

    /// The elements of a tuple, as far as they were recorded. Empty for any other term.
    pub fn fields(&self) -> &[Term] {
        match self {
            Term::Tuple(items) => items,
            Term::Cut(cut) => cut.prefix.fields(),
            _ => &[],
        }
    }

    /// The elements of a list, as far as they were recorded. Empty for any other term.
    pub fn items(&self) -> &[Term] {
        match self {
            Term::List(items) | Term::Improper(items) => items,
            Term::Cut(cut) => cut.prefix.items(),
            _ => &[],
        }
    }

    /// The value under an atom key, if this is a list of pairs that has it.
    pub fn property(&self, key: &str) -> Option<&Term> {
        self.items().iter().find_map(|item| match item.fields() {
            [name, value] if name.as_atom() == Some(key) => Some(value),
            _ => None,
        })
    }

    pub(crate) fn cut(kind: CutKind, prefix: Term, size: Option<u64>) -> Self {
        Term::Cut(Box::new(Cut { kind, prefix, size }))
    }

    /// A copy in which the identifiers and maps that `accepts` rejects are cut, innermost first.
    pub fn acceptable(&self, accepts: &impl Fn(&Term) -> bool) -> Term {
        let all = |items: &[Term]| items.iter().map(|item| item.acceptable(accepts)).collect();
        match self {
            Term::Id(_) if !accepts(self) => {
                Term::cut(CutKind::Term, Term::Binary([].into()), None)
            }
            Term::Tuple(items) => Term::Tuple(all(items)),
            Term::List(items) => Term::List(all(items)),
            Term::Improper(items) => Term::Improper(all(items)),
            Term::Map(pairs) => {
                let pair = |(key, value): &(Term, Term)| {
                    (key.acceptable(accepts), value.acceptable(accepts))
                };
                let emptied =
                    || Term::cut(CutKind::Map, Term::Map(Vec::new()), Some(pairs.len() as u64));
                Some(Term::Map(pairs.iter().map(pair).collect()))
                    .filter(accepts)
                    .unwrap_or_else(emptied)
            }
            Term::Cut(cut) => Term::cut(cut.kind, cut.prefix.acceptable(accepts), cut.size),
            other => other.clone(),
        }
    }

    /// Visits this term and every term inside it.
    pub fn each(&self, visit: &mut impl FnMut(&Term)) {
        visit(self);
        match self {
            Term::Tuple(items) | Term::List(items) | Term::Improper(items) => {
                items.iter().for_each(|item| item.each(visit));
            }
            Term::Map(pairs) => pairs.iter().for_each(|(key, value)| {
                key.each(visit);
                value.each(visit);
            }),
            Term::Cut(cut) => cut.prefix.each(visit),
            _ => {}
        }
    }
}

impl Function {
    /// `{Module, Name, Last}`, where `Last` is the arity or the arguments.
    pub fn with(&self, last: Term) -> Term {
        Term::Tuple(vec![Term::Atom(self.module.clone()), Term::Atom(self.name.clone()), last])
    }

    /// `{Module, Name, Arity}`.
    pub fn to_term(&self) -> Term {
        self.with(Term::Integer(self.arity.into()))
    }
}
