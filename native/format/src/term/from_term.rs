//! Reads terms as Rust values.
//!
//! A file may be from another release, or have cut a map short. So a field that is missing, or has
//! another type, gets its default, and keys that are not known are passed over.

use std::sync::Arc;

use super::{Function, Id, Term};

/// No real size, count or duration is greater, and sums of a hundred of them stay within `i64`.
const MAX_QUANTITY: i64 = 1 << 56;

/// A value that a term can stand for.
pub trait FromTerm: Sized {
    /// `None` if the term has another type.
    fn from_term(term: &Term) -> Option<Self>;
}

/// Defines a struct that is read from a map, in which each field's name is a key.
#[macro_export]
macro_rules! term_struct {
    ($(#[$attribute:meta])* $visibility:vis struct $name:ident {
        $($(#[$doc:meta])* $field_visibility:vis $field:ident: $type:ty,)*
    }) => {
        $(#[$attribute])*
        #[derive(Debug, Default, Clone, PartialEq)]
        #[allow(missing_docs)]
        $visibility struct $name { $($(#[$doc])* $field_visibility $field: $type,)* }

        impl $crate::FromTerm for $name {
            fn from_term(map: &$crate::Term) -> Option<Self> {
                map.pairs()?;
                Some($name { $($field: map.field(stringify!($field)),)* })
            }
        }
    };
}

impl Term {
    /// The value under an atom key of a map, or else the default.
    pub fn field<T: FromTerm + Default>(&self, key: &str) -> T {
        self.get(key).and_then(T::from_term).unwrap_or_default()
    }
}

/// A size, a count or a duration, which is never negative.
impl FromTerm for i64 {
    fn from_term(term: &Term) -> Option<Self> {
        Some(term.as_integer()?.clamp(0, MAX_QUANTITY))
    }
}

impl FromTerm for usize {
    fn from_term(term: &Term) -> Option<Self> {
        term.as_integer()?.try_into().ok()
    }
}

/// By how much a size or a count has changed, up or down.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Change(pub i64);

impl FromTerm for Change {
    fn from_term(term: &Term) -> Option<Self> {
        Some(Change(term.as_integer()?.clamp(-MAX_QUANTITY, MAX_QUANTITY)))
    }
}

impl FromTerm for f64 {
    fn from_term(term: &Term) -> Option<Self> {
        if let Term::Float(value) = term { Some(*value) } else { None }
    }
}

impl FromTerm for bool {
    fn from_term(term: &Term) -> Option<Self> {
        term.as_atom()?.parse().ok()
    }
}

/// An atom's name, or a binary's text.
impl FromTerm for Arc<str> {
    fn from_term(term: &Term) -> Option<Self> {
        match term {
            Term::Atom(name) => Some(name.clone()),
            other => other.as_text().map(Arc::from),
        }
    }
}

impl FromTerm for Arc<Id> {
    fn from_term(term: &Term) -> Option<Self> {
        term.as_id().cloned()
    }
}

impl FromTerm for Function {
    fn from_term(term: &Term) -> Option<Self> {
        term.as_function()
    }
}

impl FromTerm for Term {
    fn from_term(term: &Term) -> Option<Self> {
        Some(term.clone())
    }
}

/// A term of another type, such as `undefined`, gives `Some(None)`.
impl<T: FromTerm> FromTerm for Option<T> {
    fn from_term(term: &Term) -> Option<Self> {
        Some(T::from_term(term))
    }
}

/// Elements of another type are left out.
impl<T: FromTerm> FromTerm for Vec<T> {
    fn from_term(term: &Term) -> Option<Self> {
        Some(term.items().iter().filter_map(T::from_term).collect())
    }
}

impl<A: FromTerm, B: FromTerm> FromTerm for (A, B) {
    fn from_term(term: &Term) -> Option<Self> {
        let [first, second] = term.fields() else { return None };
        Some((A::from_term(first)?, B::from_term(second)?))
    }
}
