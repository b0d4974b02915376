//! Adds up `stats` records, by function and shown values.

use std::collections::{BTreeMap, HashMap};

use ferrotrace_format::{Function, Tally, Term, external};

/// Past this many rows, new values count as `other`, and then new functions are left out.
const MAX_ROWS: usize = 50_000;
const MAX_SOURCES: usize = 1000;

/// The calls of one function with the same shown values.
#[allow(missing_docs)]
pub struct StatsRow {
    pub function: Function,
    /// The list of shown values, or `other`.
    pub key: Term,
    pub tally: Tally,
}

/// Some intervals of some traces.
#[derive(Default)]
pub struct Statistics {
    rows: HashMap<(Function, Vec<u8>), StatsRow>,
    /// The nanoseconds that each trace's intervals cover.
    covered: BTreeMap<u64, i64>,
}

impl Statistics {
    /// Takes the data of a `stats` record. `source` tells its trace from others.
    pub fn take(&mut self, data: &Term, source: u64) {
        if self.covered.len() < MAX_SOURCES || self.covered.contains_key(&source) {
            let covered = self.covered.entry(source).or_default();
            *covered = covered
                .saturating_add(data.get("ns").and_then(Term::as_integer).unwrap_or(0).max(0));
        }
        for row in data.get("rows").map_or(&[][..], Term::items) {
            let Some((function, key)) =
                row.get("mfa").and_then(Term::as_function).zip(row.get("key"))
            else {
                continue;
            };
            let tally = Tally::from_term(row);
            if !self.add(&function, key, &tally, MAX_ROWS) {
                self.add(&function, &Term::atom("other"), &tally, 2 * MAX_ROWS);
            }
        }
    }

    fn add(&mut self, function: &Function, key: &Term, tally: &Tally, most: usize) -> bool {
        let mut identity = (function.clone(), Vec::new());
        external::write(key, &mut identity.1);
        let fits = self.rows.len() < most || self.rows.contains_key(&identity);
        if fits {
            let empty = || StatsRow {
                function: function.clone(),
                key: key.clone(),
                tally: Tally::default(),
            };
            self.rows.entry(identity).or_insert_with(empty).tally.add(tally);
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

    /// In an order that depends only on their keys.
    pub fn rows(&self) -> Vec<&StatsRow> {
        let mut rows = Vec::from_iter(&self.rows);
        rows.sort_by_key(|(identity, _)| *identity);
        rows.into_iter().map(|(_, row)| row).collect()
    }
}
