//! Tests of exit reasons: whether one is abnormal, and whether it matches a trigger's pattern.
//!
//! `ferrotrace_matcher` makes the patterns, and bounds their depth. The work does not grow with the term.

use rustler::{Decoder, NifResult, NifTaggedEnum, NifUnitEnum};

use crate::term::{Boxed, Constants, Env, Term};
use crate::vm::atoms;

const MAX_VARIABLES: usize = 16;

type Bindings<'a> = [Option<Term<'a>>; MAX_VARIABLES];

/// False for the reasons of an orderly end, and for those with which OTP's helper processes hand
/// over their result, such as `erpc`'s `{Ref, return, Value}` and the code server's `{ok, Value}`.
/// False too for those of the distribution's processes when a node connects or leaves, as the command does.
pub fn is_abnormal<'a>(env: Env<'a>, reason: Term<'a>) -> bool {
    let is_routine = match env.tuple(reason) {
        Some([first, _]) if first.is(atoms::shutdown()) => true,
        Some([first, ..]) if first.is(atoms::ok()) => true,
        Some(&[tag, outcome, _]) => {
            (outcome.is(atoms::return_()) || outcome.is(atoms::throw())) && env.is_reference(tag)
        }
        _ => {
            let orderly = [atoms::normal(), atoms::shutdown(), atoms::ok()];
            let of_nodes =
                [atoms::connection_closed(), atoms::tcp_closed(), atoms::cancel_setup_timer()];
            orderly.into_iter().chain(of_nodes).any(|routine| reason.is(routine))
        }
    };
    !is_routine
}

pub struct Constant(Constants);

impl<'a> Decoder<'a> for Constant {
    fn decode(term: rustler::Term<'a>) -> NifResult<Self> {
        Ok(Constant(Constants::new([term.into()])))
    }
}

impl Constant {
    fn term(&self) -> Term<'_> {
        self.0.terms()[0]
    }
}

#[derive(NifTaggedEnum)]
#[rustler(decode)]
pub enum Pattern {
    Any,
    Variable(usize),
    Constant(Constant),
    Tuple(Vec<Pattern>),
    /// A list's head and its tail.
    Cell(Vec<Pattern>),
    Map(Vec<(Constant, Pattern)>),
}

#[derive(NifTaggedEnum)]
#[rustler(decode)]
pub enum Guard {
    All(Vec<Guard>),
    OneOf(Vec<Guard>),
    NoneOf(Vec<Guard>),
    Type(Type, usize),
    Identical(usize, Constant),
    /// With the outcomes of the comparison that pass: -1 for less, 0 and 1.
    Ordered(usize, Constant, Vec<i8>),
}

#[derive(NifUnitEnum, Clone, Copy)]
#[rustler(decode)]
#[allow(clippy::enum_variant_names)]
pub enum Type {
    IsAtom,
    IsBinary,
    IsInteger,
    IsList,
    IsMap,
    IsNumber,
    IsPid,
    IsTuple,
}

pub type Clauses = Vec<(Pattern, Guard)>;

pub fn matches<'a>(env: Env<'a>, clauses: &Clauses, term: Term<'a>) -> bool {
    clauses.iter().any(|(pattern, guard)| {
        let mut bindings = [None; MAX_VARIABLES];
        pattern.bind(env, term, &mut bindings) && guard.holds(env, &bindings)
    })
}

impl Pattern {
    fn bind<'a>(&self, env: Env<'a>, term: Term<'a>, bindings: &mut Bindings<'a>) -> bool {
        let mut bind_all = |patterns: &[Pattern], terms: &[Term<'a>]| {
            patterns.len() == terms.len()
                && patterns
                    .iter()
                    .zip(terms)
                    .all(|(pattern, &term)| pattern.bind(env, term, bindings))
        };
        match self {
            Pattern::Any => true,
            Pattern::Variable(number) => {
                bindings.get_mut(*number).map(|place| *place = Some(term)).is_some()
            }
            Pattern::Constant(constant) => term.is_identical(constant.term()),
            Pattern::Tuple(patterns) => {
                env.tuple(term).is_some_and(|terms| bind_all(patterns, terms))
            }
            Pattern::Cell(patterns) => {
                env.cell(term).is_some_and(|(head, tail)| bind_all(patterns, &[head, tail]))
            }
            Pattern::Map(pairs) => {
                env.map_size(term).is_some()
                    && pairs.iter().all(|(key, pattern)| {
                        let value = env.map_get(term, key.term());
                        value.is_some_and(|value| pattern.bind(env, value, bindings))
                    })
            }
        }
    }
}

impl Guard {
    fn holds<'a>(&self, env: Env<'a>, bindings: &Bindings<'a>) -> bool {
        let bound = |number: &usize| bindings.get(*number).copied().flatten();
        let holds = |guard: &Guard| guard.holds(env, bindings);
        match self {
            Guard::All(guards) => guards.iter().all(holds),
            Guard::OneOf(guards) => guards.iter().any(holds),
            Guard::NoneOf(guards) => !guards.iter().any(holds),
            Guard::Type(kind, number) => bound(number).is_some_and(|term| kind.has(env, term)),
            Guard::Identical(number, constant) => {
                bound(number).is_some_and(|term| term.is_identical(constant.term()))
            }
            Guard::Ordered(number, constant, passing) => bound(number)
                .is_some_and(|term| passing.contains(&(term.compare(constant.term()) as i8))),
        }
    }
}

impl Type {
    fn has<'a>(self, env: Env<'a>, term: Term<'a>) -> bool {
        match self {
            Type::IsAtom => term.atom().is_some(),
            Type::IsBinary => env.is_binary(term),
            Type::IsInteger => env.is_number(term) && !matches!(env.boxed(term), Boxed::Float(_)),
            Type::IsList => term.is_nil() || term.is_cell(),
            Type::IsMap => env.map_size(term).is_some(),
            Type::IsNumber => env.is_number(term),
            Type::IsPid => env.is_pid(term),
            Type::IsTuple => env.tuple(term).is_some(),
        }
    }
}
