//! Chooses the fields that a map, a struct or a record shows first when there is no room for all.

use std::collections::HashMap;

use ferrotrace_format::Term;

/// Keys that say what a map is, the most important first.
const IDENTIFYING_KEYS: [&str; 12] = [
    "__struct__",
    "method",
    "request_path",
    "status",
    "id",
    "name",
    "type",
    "worker",
    "topic",
    "action",
    "reason",
    "message",
];
/// A map with more keys than this is a collection, and keeps its order.
const MAX_FIELDS: usize = 100;
/// Values up to this wide come before the others.
const SHORT: usize = 24;

/// What a user has asked for in the writing of terms.
#[derive(Default, Clone)]
pub struct Preferences {
    /// The only fields to show, by the name of a record or of a struct's module.
    pub fields: HashMap<String, Vec<String>>,
    /// Whether a list of characters is written as numbers.
    pub has_no_strings: bool,
}

impl Preferences {
    /// A struct can be named with or without `Elixir.`.
    pub(crate) fn fields_of(&self, name: &str) -> Option<Vec<&str>> {
        let fields =
            self.fields.get(name).or_else(|| self.fields.get(name.strip_prefix("Elixir.")?))?;
        Some(fields.iter().map(String::as_str).collect())
    }
}

/// The fields to show of a well-known struct that does not fit. Its `Inspect` hides none of these.
pub fn usual_fields(name: &str) -> Option<Vec<&'static str>> {
    (name == "Elixir.Plug.Conn").then(|| vec!["method", "request_path", "status"])
}

/// Whether the term's text is likely to be within so many characters. The work is bounded by those.
pub fn fits(term: &Term, room: usize) -> bool {
    room_after(term, room).is_some()
}

/// The same for the pairs of a map.
pub fn pairs_fit(pairs: &[(Term, Term)], room: usize) -> bool {
    room_after_pairs(pairs, room).is_some()
}

fn room_after_pairs(pairs: &[(Term, Term)], room: usize) -> Option<usize> {
    pairs.iter().try_fold(room.checked_sub(3)?, |left, (key, value)| {
        room_after(value, room_after(key, left.checked_sub(2)?)?)
    })
}

fn room_after(term: &Term, room: usize) -> Option<usize> {
    match term {
        Term::Atom(name) => room.checked_sub(name.len() + 1),
        Term::Binary(bytes) => room.checked_sub(bytes.len() + 4),
        Term::Integer(_) => room.checked_sub(2),
        Term::Tuple(items) | Term::List(items) | Term::Improper(items) => {
            items.iter().try_fold(room.checked_sub(2)?, |left, item| room_after(item, left))
        }
        Term::Map(pairs) => room_after_pairs(pairs, room),
        Term::Cut(cut) => room_after(&cut.prefix, room.checked_sub(10)?),
        _ => room.checked_sub(12),
    }
}

/// Puts the identifying fields first, then the short ones, then the long ones, and last the empty ones.
pub fn sort_by_importance(fields: &mut [&(Term, Term)]) {
    let rank = |(key, value): &&(Term, Term)| {
        let name = key.as_atom().or_else(|| key.as_text());
        let identifying = IDENTIFYING_KEYS.iter().position(|&key| Some(key) == name);
        (is_empty(value), identifying.unwrap_or(usize::MAX), !fits(value, SHORT))
    };
    if fields.len() <= MAX_FIELDS {
        fields.sort_by_cached_key(rank);
    }
}

fn is_empty(value: &Term) -> bool {
    match value {
        Term::Atom(name) => matches!(&**name, "nil" | "undefined"),
        Term::Binary(bytes) => bytes.is_empty(),
        Term::List(items) => items.is_empty(),
        Term::Map(pairs) => pairs.is_empty(),
        _ => false,
    }
}
