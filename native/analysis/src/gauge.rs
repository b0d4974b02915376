//! Readings of a quantity, and the bounded tables that hold them.

use std::collections::HashMap;
use std::hash::Hash;

use ferrotrace_format::Term;

/// Some readings of one quantity.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Gauge {
    pub first: i64,
    pub last: i64,
    pub min: i64,
    pub max: i64,
    pub samples: u64,
}

impl Gauge {
    pub(crate) fn of(value: i64) -> Self {
        Gauge { first: value, last: value, min: value, max: value, samples: 1 }
    }

    pub(crate) fn add(&mut self, value: i64) {
        self.then(Gauge::of(value));
    }

    pub(crate) fn then(&mut self, later: Gauge) {
        let earlier = if self.samples == 0 { Gauge { samples: 0, ..later } } else { *self };
        let (min, max) = (earlier.min.min(later.min), earlier.max.max(later.max));
        *self = Gauge {
            first: earlier.first,
            last: later.last,
            min,
            max,
            samples: earlier.samples + later.samples,
        };
    }

    /// The same with no reading above `ceiling`.
    pub(crate) fn at_most(self, ceiling: i64) -> Self {
        let [first, last, min, max] =
            [self.first, self.last, self.min, self.max].map(|value| value.min(ceiling));
        Gauge { first, last, min, max, ..self }
    }

    /// From the first reading to the last.
    pub fn growth(&self) -> i64 {
        self.last - self.first
    }
}

/// A size or a count. No real one is beyond this range, and sums of a few stay within `i64`.
pub fn number(term: Option<&Term>) -> i64 {
    term.and_then(Term::as_integer).unwrap_or(0).clamp(0, 1 << 56)
}

/// The key's value. In a full table, the half that ranks lowest makes way.
pub fn place<'a, K: Hash + Eq + Clone, V: Default>(
    all: &'a mut HashMap<K, V>,
    key: &K,
    most: usize,
    rank: impl Fn(&V) -> i64,
) -> &'a mut V {
    if all.len() >= most && !all.contains_key(key) {
        let mut ranked = Vec::from_iter(all.drain());
        ranked.sort_by_key(|(_, value)| rank(value));
        all.extend(ranked.split_off(most / 2));
    }
    all.entry(key.clone()).or_default()
}
