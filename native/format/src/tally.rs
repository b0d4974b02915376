//! The figures of one row of a `stats` record, and the buckets of its histogram of durations.

use std::collections::BTreeMap;

use crate::term::{Function, Term};

/// Each doubling of the nanoseconds has eight buckets, so a bucket's middle is within a sixteenth of all in it.
pub mod bucket {
    const BITS: u32 = 3;
    const STEPS: usize = 1 << BITS;
    /// The last one has everything from about five hours up.
    pub const COUNT: usize = 42 * STEPS;

    /// The bucket that a duration is in.
    #[inline]
    pub fn of(nanoseconds: u64) -> usize {
        let shift = nanoseconds.checked_ilog2().unwrap_or(0).saturating_sub(BITS);
        (shift as usize * STEPS + (nanoseconds >> shift) as usize).min(COUNT - 1)
    }

    /// The least duration in a bucket.
    pub fn start(bucket: usize) -> u64 {
        let shift = (bucket / STEPS).saturating_sub(1);
        ((bucket - shift * STEPS) as u64) << shift
    }
}

/// Some calls of one function with the same shown values.
#[derive(Debug, Default, Clone, PartialEq)]
#[allow(missing_docs)]
pub struct Tally {
    pub calls: u64,
    /// The integers that were added up, and the floats.
    pub sum: (i64, f64),
    /// Whether the calls' ends are traced. Without that, the rest is empty.
    pub is_timed: bool,
    pub exceptions: u64,
    pub max: u64,
    /// How many calls ended after a time in each [`bucket`].
    pub durations: BTreeMap<usize, u64>,
}

fn integer(count: u64) -> Term {
    Term::Integer(count.try_into().unwrap_or(i64::MAX))
}

impl Tally {
    /// Adds other calls to these.
    pub fn add(&mut self, other: &Tally) {
        self.calls = self.calls.saturating_add(other.calls);
        self.sum.1 += other.sum.1;
        match self.sum.0.checked_add(other.sum.0) {
            Some(whole) => self.sum.0 = whole,
            None => self.sum.1 += other.sum.0 as f64,
        }
        self.is_timed |= other.is_timed;
        self.exceptions = self.exceptions.saturating_add(other.exceptions);
        self.max = self.max.max(other.max);
        for (&bucket, &count) in &other.durations {
            let sum = self.durations.entry(bucket).or_default();
            *sum = sum.saturating_add(count);
        }
    }

    /// The duration that this fraction of the finished calls kept within.
    pub fn percentile(&self, fraction: f64) -> Option<u64> {
        let finished: f64 = self.durations.values().map(|&count| count as f64).sum();
        let mut left = (finished * fraction).ceil();
        let (&found, _) = self.durations.iter().find(|&(_, &count)| {
            left -= count as f64;
            left <= 0.0
        })?;
        Some(bucket::start(found).midpoint(bucket::start(found + 1) - 1).min(self.max))
    }

    /// An integer, unless there is a part that only a float can hold.
    pub fn sum(&self) -> Term {
        match self.sum {
            (whole, floats) if floats == 0.0 || floats.is_nan() => Term::Integer(whole),
            (whole, floats) => Term::Float((whole as f64 + floats).clamp(f64::MIN, f64::MAX)),
        }
    }

    /// The durations of a timed row, by their keys. They have no value before a call has ended.
    pub fn times(&self) -> [(&'static str, Option<u64>); 4] {
        let max = Some(self.max).filter(|_| !self.durations.is_empty());
        [
            ("p50_ns", self.percentile(0.5)),
            ("p90_ns", self.percentile(0.9)),
            ("p99_ns", self.percentile(0.99)),
            ("max_ns", max),
        ]
    }

    /// The row as a map. `key` is the list of shown values, or `other`.
    pub fn to_term(&self, function: &Function, key: &Term, has_histogram: bool) -> Term {
        let mut pairs = vec![
            ("mfa", function.to_term()),
            ("key", key.clone()),
            ("calls", integer(self.calls)),
            ("sum", self.sum()),
        ];
        if self.is_timed {
            pairs.push(("exceptions", integer(self.exceptions)));
            pairs.extend(
                self.times()
                    .map(|(name, time)| (name, time.map_or(Term::atom("undefined"), integer))),
            );
        }
        if self.is_timed && has_histogram {
            let pair = |(&number, &count)| {
                Term::Tuple(vec![integer(bucket::start(number)), integer(count)])
            };
            pairs.push(("histogram", Term::List(self.durations.iter().map(pair).collect())));
        }
        Term::Map(pairs.into_iter().map(|(name, value)| (Term::atom(name), value)).collect())
    }

    /// The figures of a row that [`Self::to_term`] made with its histogram.
    pub fn from_term(row: &Term) -> Self {
        let count =
            |term: Option<&Term>| term.and_then(Term::as_integer).unwrap_or(0).max(0) as u64;
        let bucket =
            |pair: &Term| (bucket::of(count(pair.fields().first())), count(pair.fields().get(1)));
        Tally {
            calls: count(row.get("calls")),
            sum: match row.get("sum") {
                Some(&Term::Float(floats)) => (0, floats),
                other => (other.and_then(Term::as_integer).unwrap_or(0), 0.0),
            },
            is_timed: row.get("exceptions").is_some(),
            exceptions: count(row.get("exceptions")),
            max: count(row.get("max_ns")),
            durations: row
                .get("histogram")
                .map_or(&[][..], Term::items)
                .iter()
                .map(bucket)
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_within_a_sixteenth_of_the_duration() {
        for nanoseconds in (0..3000).chain((0..300).map(|step| 1.1f64.powi(step) as u64)) {
            let number = bucket::of(nanoseconds);
            assert!((bucket::start(number)..bucket::start(number + 1)).contains(&nanoseconds));
            let tally =
                Tally { max: u64::MAX, durations: [(number, 1)].into(), ..Tally::default() };
            assert!(
                tally.percentile(0.5).unwrap().abs_diff(nanoseconds) as f64
                    <= 0.0626 * nanoseconds as f64
            );
        }
    }

    #[test]
    fn a_row_reads_back() {
        let durations = [(bucket::of(5), 1), (bucket::of(70_000), 99)].into();
        let tally = Tally {
            calls: 101,
            sum: (-4, 0.0),
            is_timed: true,
            exceptions: 2,
            max: 70_001,
            durations,
        };
        let function = Function { module: "m".into(), name: "f".into(), arity: 1 };
        assert_eq!(Tally::from_term(&tally.to_term(&function, &Term::atom("other"), true)), tally);
        assert_eq!((tally.percentile(0.01), tally.percentile(0.02)), (Some(5), Some(69_631)));
    }
}
