//! The terms that several records have.

use std::time::Duration;

use ferrotrace_format::Term;
use ferrotrace_format::records::{CodePlace, ProcessKind};

/// A map of the pairs that have a value.
pub fn map<'a>(pairs: impl IntoIterator<Item = (&'a str, Option<Term>)>) -> Term {
    Term::map(pairs.into_iter().filter_map(|(key, value)| Some((key, value?))))
}

pub fn number(value: impl TryInto<i64>) -> Option<Term> {
    value.try_into().ok().map(Term::Integer)
}

pub fn nanoseconds(time: Duration) -> Option<Term> {
    number(time.as_nanos())
}

pub fn atom(name: &str) -> Option<Term> {
    Some(Term::atom(name))
}

/// For a key that is left out where it is false.
pub fn flag(is_so: bool) -> Option<Term> {
    is_so.then(|| Term::atom("true"))
}

pub fn text(text: &str) -> Term {
    Term::Binary(text.as_bytes().into())
}

pub fn kind(kind: &ProcessKind) -> Term {
    match kind {
        ProcessKind::Name(name) => Term::Atom(name.clone()),
        ProcessKind::Label(label) => text(label),
        ProcessKind::Function(function) => function.to_term(),
    }
}

/// A list of `{Module, Name, Arity}`.
pub fn functions(stack: &[CodePlace]) -> Option<Term> {
    Some(Term::List(stack.iter().map(|place| place.function.to_term()).collect()))
}

/// The same, each with its file and line if those are known.
pub fn places(stack: &[CodePlace]) -> Option<Term> {
    let place = |CodePlace { function, line }: &CodePlace| {
        let line = line.iter().flat_map(|(file, number)| [text(file), Term::Integer(*number)]);
        Term::Tuple(function.to_term().fields().iter().cloned().chain(line).collect())
    };
    Some(Term::List(stack.iter().map(place).collect()))
}
