//! Adds up `stats` records, by function and shown values.

use std::collections::{BTreeMap, HashMap};

use ferrotrace_format::records::{StatsInterval, StatsRow, Tally};
use ferrotrace_format::{Function, Record, Term, external};

use crate::driver::{Item, Query, QueryError};

/// Past this many rows, new values count as `other`, and then new functions are left out.
const MAX_ROWS: usize = 50_000;
const MAX_SOURCES: usize = 1000;

/// The calls of one function with the same shown values.
#[allow(missing_docs)]
pub struct StatsTotal {
    pub function: Function,
    /// The list of shown values, or `other`.
    pub key: Term,
    pub tally: Tally,
    /// The calls of each trace.
    calls: BTreeMap<u64, u64>,
}

/// Some intervals of some traces.
#[derive(Default)]
pub struct Statistics {
    rows: HashMap<(Function, Vec<u8>), StatsTotal>,
    /// The nanoseconds that each trace's intervals cover.
    covered: BTreeMap<u64, i64>,
    /// The part of that in which a function was muted.
    muted: BTreeMap<(Function, u64), i64>,
}

impl Query for Statistics {
    fn take(&mut self, item: &Item) -> Result<(), QueryError> {
        if let Some(Record::Stats(interval)) = item.record {
            self.add_interval(interval, item.meta.identity);
        }
        Ok(())
    }
}

impl Statistics {
    /// `source` tells its trace from others.
    pub fn add_interval(&mut self, interval: &StatsInterval, source: u64) {
        if self.covered.len() < MAX_SOURCES || self.covered.contains_key(&source) {
            let covered = self.covered.entry(source).or_default();
            *covered = covered.saturating_add(interval.ns);
        }
        for (function, nanoseconds) in
            interval.muted.iter().take(MAX_ROWS.saturating_sub(self.muted.len()))
        {
            let sum = self.muted.entry((function.clone(), source)).or_default();
            *sum = sum.saturating_add(*nanoseconds);
        }
        for StatsRow { function, key, tally } in &interval.rows {
            if !self.add(function, key, (tally, source), MAX_ROWS) {
                self.add(function, &Term::atom("other"), (tally, source), 2 * MAX_ROWS);
            }
        }
    }

    fn add(
        &mut self,
        function: &Function,
        key: &Term,
        (tally, source): (&Tally, u64),
        most: usize,
    ) -> bool {
        let mut identity = (function.clone(), Vec::new());
        external::write(key, &mut identity.1);
        let fits = self.rows.len() < most || self.rows.contains_key(&identity);
        if fits {
            let empty = || StatsTotal {
                function: function.clone(),
                key: key.clone(),
                tally: Tally::default(),
                calls: BTreeMap::new(),
            };
            let row = self.rows.entry(identity).or_insert_with(empty);
            row.tally.add(tally);
            let calls = row.calls.entry(source).or_default();
            *calls = calls.saturating_add(tally.calls);
        }
        fits
    }

    /// Whether it has an interval of this trace.
    pub fn has(&self, source: u64) -> bool {
        self.covered.contains_key(&source)
    }

    /// How many traces it has intervals of.
    pub fn sources(&self) -> usize {
        self.covered.len()
    }

    /// The time that it covers. Several traces are taken to have run side by side.
    pub fn nanoseconds(&self) -> i64 {
        self.covered.values().copied().max().unwrap_or(0)
    }

    /// The time in which a trace counted a function.
    fn counted_by(&self, function: &Function, source: u64) -> i64 {
        let covered = self.covered.get(&source).copied().unwrap_or(0);
        (covered - self.muted.get(&(function.clone(), source)).copied().unwrap_or(0)).max(0)
    }

    /// The time in which a function was counted, by the trace that muted it longest. `None` if none did.
    pub fn counted_in_part(&self, function: &Function) -> Option<i64> {
        let mutes = self.muted.range((function.clone(), 0)..=(function.clone(), u64::MAX));
        mutes.map(|((_, source), _)| self.counted_by(function, *source)).min()
    }

    /// The functions that were muted for some of the time, or all of it.
    pub fn muted_functions(&self) -> Vec<&Function> {
        let mut functions = Vec::from_iter(self.muted.keys().map(|(function, _)| function));
        functions.dedup();
        functions
    }

    /// A row's calls a second, in the time in which they were counted.
    pub fn rate(&self, row: &StatsTotal) -> f64 {
        let of_trace = |(&source, &calls): (&u64, &u64)| {
            // A call that was under way at a mute can fall into an interval that is muted throughout.
            let nanoseconds = match self.counted_by(&row.function, source) {
                0 => self.covered.get(&source).copied().unwrap_or(0),
                counted => counted,
            };
            calls as f64 * 1e9 / nanoseconds.max(1) as f64
        };
        row.calls.iter().map(of_trace).sum()
    }

    /// In an order that depends only on their keys.
    pub fn rows(&self) -> Vec<&StatsTotal> {
        let mut rows = Vec::from_iter(&self.rows);
        rows.sort_by_key(|(identity, _)| *identity);
        rows.into_iter().map(|(_, row)| row).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_in_an_interval_that_is_muted_throughout_have_the_rate_of_that_interval() {
        let (function, ns) =
            (Function { module: "m".into(), name: "f".into(), arity: 0 }, 2_000_000_000);
        let tally = Tally { calls: 10, ..Tally::default() };
        let rows =
            vec![StatsRow { function: function.clone(), key: Term::List(Vec::new()), tally }];
        let mut statistics = Statistics::default();
        statistics.add_interval(&StatsInterval { ns, rows, muted: vec![(function, ns)] }, 0);
        assert_eq!(statistics.rate(statistics.rows()[0]), 5.0);
    }
}
