//! The record of `detail => stats`.

use crate::histogram::Histogram;
use crate::term::from_term::FromTerm;
use crate::term::{Function, Term};
use crate::term_struct;

/// Each doubling has eight buckets, so a bucket's middle is within a sixteenth of all in it.
pub type StatsHistogram = Histogram<3>;

term_struct! {
    /// The calls of one interval.
    pub struct StatsInterval {
        /// The time that it covers.
        pub ns: i64,
        pub rows: Vec<StatsRow>,
        /// The functions that were not counted for some of that time, and for how long.
        pub muted: Vec<(Function, i64)>,
    }
}

/// The calls of one function with the same shown values.
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs)]
pub struct StatsRow {
    pub function: Function,
    /// The list of shown values, or `other`.
    pub key: Term,
    pub tally: Tally,
}

/// The figures of a [`StatsRow`].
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
    /// Those of the calls that have ended.
    pub durations: StatsHistogram,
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
        for (range, calls) in other.durations.iter() {
            self.durations.add(range.start, calls);
        }
    }

    /// The duration that this fraction of the finished calls kept within.
    pub fn percentile(&self, fraction: f64) -> Option<u64> {
        let range = self.durations.percentile(fraction)?;
        Some(range.start.midpoint(range.end - 1).min(self.max))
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
            let pair = |(range, calls): (std::ops::Range<u64>, u64)| {
                Term::Tuple(vec![integer(range.start), integer(calls)])
            };
            pairs.push(("histogram", Term::List(self.durations.iter().map(pair).collect())));
        }
        Term::map(pairs)
    }
}

/// The reverse of [`Tally::to_term`] with the histogram.
impl FromTerm for StatsRow {
    fn from_term(row: &Term) -> Option<Self> {
        let count = |key| row.field::<i64>(key) as u64;
        let mut durations = StatsHistogram::default();
        for (start, calls) in row.field::<Vec<(i64, i64)>>("histogram") {
            durations.add(start as u64, calls as u64);
        }
        let tally = Tally {
            calls: count("calls"),
            sum: (row.get("sum").and_then(Term::as_integer).unwrap_or(0), row.field("sum")),
            is_timed: row.get("exceptions").is_some(),
            exceptions: count("exceptions"),
            max: count("max_ns"),
            durations,
        };
        Some(StatsRow {
            function: row.get("mfa")?.as_function()?,
            key: row.get("key")?.clone(),
            tally,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_reads_back() {
        let mut durations = StatsHistogram::default();
        durations.add(5, 1);
        durations.add(70_000, 99);
        let tally = Tally {
            calls: 101,
            sum: (-4, 0.0),
            is_timed: true,
            exceptions: 2,
            max: 70_001,
            durations,
        };
        assert_eq!((tally.percentile(0.01), tally.percentile(0.02)), (Some(5), Some(69_631)));
        let (function, key) =
            (Function { module: "m".into(), name: "f".into(), arity: 1 }, Term::atom("other"));
        let term = tally.to_term(&function, &key, true);
        assert_eq!(StatsRow::from_term(&term), Some(StatsRow { function, key, tally }));
    }
}
