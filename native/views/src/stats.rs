//! Statistics as a table, the same in the shell and in the CLI.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ferrotrace_analysis::{Statistics, StatsRow};
use ferrotrace_format::{Function, Term, bucket};

use crate::line::Wording;
use crate::text::{columns, count, duration};

const BAR_WIDTH: f64 = 40.0;

/// What the rows are sorted by, the greatest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum StatsOrder {
    Calls,
    Sum,
    Exceptions,
    P50,
    P99,
    Max,
}

/// The rows of some statistics, in order.
#[allow(missing_docs)]
pub struct StatsTable<'a> {
    pub rows: Vec<&'a StatsRow>,
    pub statistics: &'a Statistics,
    pub nanoseconds: i64,
    pub wording: Wording<'a>,
}

impl<'a> StatsTable<'a> {
    /// `wording` writes the shown values.
    pub fn new(statistics: &'a Statistics, order: StatsOrder, wording: Wording<'a>) -> Self {
        let mut rows = statistics.rows();
        rows.sort_by_cached_key(|StatsRow { tally, .. }| {
            let measure = match order {
                StatsOrder::Calls => tally.calls.into(),
                StatsOrder::Sum => i128::from(tally.sum.0).saturating_add(tally.sum.1 as i128),
                StatsOrder::Exceptions => tally.exceptions.into(),
                StatsOrder::P50 => tally.percentile(0.5).unwrap_or(0).into(),
                StatsOrder::P99 => tally.percentile(0.99).unwrap_or(0).into(),
                StatsOrder::Max => tally.max.into(),
            };
            Reverse((measure, tally.calls))
        });
        StatsTable { rows, statistics, nanoseconds: statistics.nanoseconds(), wording }
    }

    /// The function, and its shown values.
    pub fn label(&self, row: &StatsRow) -> String {
        let function = self.wording.writer.mfa(&row.function);
        match &row.key {
            Term::List(values) if values.is_empty() => function,
            Term::List(values) => format!("{function} {}", self.wording.shown(values)),
            _ => format!("{function} [other values]"),
        }
    }

    /// `412 calls in 1.00s, 3 rows`.
    pub fn heading(&self, limit: usize) -> String {
        let calls = self.rows.iter().fold(0u64, |sum, row| sum.saturating_add(row.tally.calls));
        let shown = if self.rows.len() > limit {
            format!(", {limit} of {} rows", self.rows.len())
        } else {
            String::new()
        };
        format!("{} in {}{shown}", count(calls, "call"), duration(self.nanoseconds))
    }

    /// The first `limit` rows, if there are any. A column that no rule asked for is left out.
    pub fn lines(&self, limit: usize) -> Vec<String> {
        let is_timed = self.rows.iter().any(|row| row.tally.is_timed);
        let has_sums = self.rows.iter().any(|row| row.tally.sum != (0, 0.0));
        let time =
            |row: &StatsRow, index: usize| row.tally.times()[index].1.map_or("-".into(), time_text);
        let sum = |row: &StatsRow| match row.tally.sum() {
            Term::Float(sum) => format!("{sum:.2}"),
            whole => self.wording.term(&whole),
        };
        let rate = |row: &StatsRow| match self.statistics.rate(row) {
            rate @ ..100.0 => format!("{rate:.1}"),
            rate => format!("{rate:.0}"),
        };
        type Cell<'c> = &'c dyn Fn(&StatsRow) -> String;
        let all: [(bool, &str, Cell); 9] = [
            (true, "calls", &|row| row.tally.calls.to_string()),
            (true, "calls/s", &rate),
            (has_sums, "sum", &sum),
            (is_timed, "raised", &|row| {
                if row.tally.is_timed { row.tally.exceptions.to_string() } else { "-".into() }
            }),
            (is_timed, "p50", &|row| time(row, 0)),
            (is_timed, "p90", &|row| time(row, 1)),
            (is_timed, "p99", &|row| time(row, 2)),
            (is_timed, "max", &|row| time(row, 3)),
            (true, "function", &|row| self.label(row)),
        ];
        let shown = || all.iter().filter(|(shown, ..)| *shown);
        let heading =
            (!self.rows.is_empty()).then(|| shown().map(|(_, name, _)| name.to_string()).collect());
        let rows =
            self.rows.iter().take(limit).map(|row| shown().map(|(.., cell)| cell(row)).collect());
        let muted = self.statistics.muted_functions().into_iter().take(limit);
        let mut lines = columns(&Vec::from_iter(heading.into_iter().chain(rows)));
        lines.extend(muted.map(|function| self.mute_note(function)));
        lines
    }

    fn mute_note(&self, function: &Function) -> String {
        let name = self.wording.writer.mfa(function);
        match self.statistics.counted_in_part(function).unwrap_or(0) {
            0 => format!("note: {name} was not counted in this time, to keep within the budget"),
            counted => format!(
                "note: {name} was counted for only {}, to keep within the budget; its calls/s are of that time",
                duration(counted)
            ),
        }
    }

    /// A bar for each doubling of a row's durations.
    pub fn histogram(&self, row: &StatsRow) -> Vec<String> {
        let mut counts = BTreeMap::<u32, u64>::new();
        for (&number, &count) in &row.tally.durations {
            let sum = counts.entry(bucket::start(number).max(1).ilog2()).or_default();
            *sum = sum.saturating_add(count);
        }
        let Some((&first, &last)) = counts.keys().next().zip(counts.keys().last()) else {
            return Vec::new();
        };
        let most = counts.values().copied().max().unwrap_or(0).max(1);
        let line = |power: u32| {
            let count = counts.get(&power).copied().unwrap_or(0);
            let bar = "#".repeat((BAR_WIDTH * count as f64 / most as f64).ceil() as usize);
            vec![time_text(1 << power), time_text(2 << power), count.to_string(), bar]
        };
        let heading = ["from", "to", "calls"]
            .map(String::from)
            .into_iter()
            .chain([self.label(row)])
            .collect();
        columns(&Vec::from_iter([heading].into_iter().chain((first..=last).map(line))))
    }
}

fn time_text(nanoseconds: u64) -> String {
    duration(nanoseconds.try_into().unwrap_or(i64::MAX))
}
