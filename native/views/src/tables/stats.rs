//! Statistics by function and shown values.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use ferrotrace_analysis::samples::{Statistics, StatsTotal};
use ferrotrace_format::{Function, Term, named_enum};
use ferrotrace_text::units::{count, duration};
use ferrotrace_text::{Column, EventFormatter, cells, columns};
use serde::Serialize;
use serde_json::Value;

use crate::json::{FunctionJson, Object};

const BAR_WIDTH: f64 = 40.0;

named_enum! {
    /// What the rows are sorted by, the greatest first.
    StatsOrder {
        Calls = "calls",
        Sum = "sum",
        Exceptions = "exceptions",
        P50 = "p50",
        P99 = "p99",
        Max = "max",
    }
}

/// The rows of some statistics, in order.
pub struct StatsTable<'a> {
    rows: Vec<&'a StatsTotal>,
    statistics: &'a Statistics,
    formatter: EventFormatter<'a>,
}

#[derive(Serialize)]
struct TableJson<'a> {
    duration_ns: i64,
    rows: Vec<RowJson<'a>>,
}

#[derive(Serialize)]
struct RowJson<'a> {
    name: String,
    #[serde(flatten)]
    function: FunctionJson<'a>,
    /// The shown values, or `"other"`.
    key: Value,
    calls: u64,
    rate: f64,
    counted_ns: i64,
    sum: Value,
    #[serde(flatten)]
    timing: Option<TimingJson>,
}

#[derive(Serialize)]
struct TimingJson {
    exceptions: u64,
    #[serde(flatten)]
    times: Object<&'static str, Option<u64>>,
    histogram: Vec<BucketJson>,
}

#[derive(Serialize)]
struct BucketJson {
    from_ns: u64,
    calls: u64,
}

impl<'a> StatsTable<'a> {
    /// `formatter` writes the shown values.
    pub fn new(
        statistics: &'a Statistics,
        order: StatsOrder,
        formatter: EventFormatter<'a>,
    ) -> Self {
        let mut rows = statistics.rows();
        rows.sort_by_cached_key(|StatsTotal { tally, .. }| {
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
        StatsTable { rows, statistics, formatter }
    }

    /// The function, and its shown values.
    fn label(&self, row: &StatsTotal) -> String {
        let function = self.formatter.names().mfa(&row.function);
        match &row.key {
            Term::List(values) if values.is_empty() => function,
            Term::List(values) => format!("{function} {}", self.formatter.shown(values)),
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
        format!("{} in {}{shown}", count(calls, "call"), duration(self.statistics.nanoseconds()))
    }

    /// The first `limit` rows, if there are any. A column that no rule asked for is left out.
    pub fn lines(&self, limit: usize) -> Vec<String> {
        let is_timed = self.rows.iter().any(|row| row.tally.is_timed);
        let has_sums = self.rows.iter().any(|row| row.tally.sum != (0, 0.0));
        let time = |row: &StatsTotal, index: usize| {
            row.tally.times()[index].1.map_or("-".into(), time_text)
        };
        let sum = |row: &StatsTotal| match row.tally.sum() {
            Term::Float(sum) => format!("{sum:.2}"),
            whole => self.formatter.term(&whole),
        };
        let rate = |row: &StatsTotal| match self.statistics.rate(row) {
            rate @ ..100.0 => format!("{rate:.1}"),
            rate => format!("{rate:.0}"),
        };
        let all: [Column<StatsTotal>; 9] = [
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
        let muted = self.statistics.muted_functions().into_iter().take(limit);
        let mut lines = columns(&cells(&all, self.rows.iter().copied().take(limit)));
        lines.retain(|_| !self.rows.is_empty());
        lines.extend(muted.map(|function| self.mute_note(function)));
        lines
    }

    fn mute_note(&self, function: &Function) -> String {
        let name = self.formatter.names().mfa(function);
        match self.statistics.counted_in_part(function).unwrap_or(0) {
            0 => format!("note: {name} was not counted in this time, to keep within the budget"),
            counted => format!(
                "note: {name} was counted for only {}, to keep within the budget; its calls/s are of that time, in which counting slowed it",
                duration(counted)
            ),
        }
    }

    /// The first `limit` rows, and the time that they cover.
    pub fn json(&self, limit: usize) -> impl Serialize + use<'a> {
        let duration_ns = self.statistics.nanoseconds();
        let bucket = |(range, calls): (Range<u64>, u64)| BucketJson { from_ns: range.start, calls };
        let row = |row @ StatsTotal { function, key, tally, .. }: &'a StatsTotal| RowJson {
            name: self.label(row),
            function: function.into(),
            key: match key {
                Term::List(values) => {
                    values.iter().map(|value| self.formatter.term(value)).collect()
                }
                _ => "other".into(),
            },
            calls: tally.calls,
            rate: self.statistics.rate(row),
            counted_ns: self.statistics.counted_in_part(function).unwrap_or(duration_ns),
            sum: if let Term::Float(sum) = tally.sum() { sum.into() } else { tally.sum.0.into() },
            timing: tally.is_timed.then(|| TimingJson {
                exceptions: tally.exceptions,
                times: Object(tally.times().into()),
                histogram: tally.durations.iter().map(bucket).collect(),
            }),
        };
        TableJson { duration_ns, rows: self.rows.iter().copied().take(limit).map(row).collect() }
    }

    /// The histograms of the first `limit` rows, each after an empty line.
    pub fn histograms(&self, limit: usize) -> Vec<String> {
        let drawn = self.rows.iter().take(limit).map(|row| self.histogram(row));
        drawn
            .filter(|lines| !lines.is_empty())
            .flat_map(|lines| [vec![String::new()], lines].concat())
            .collect()
    }

    /// A bar for each doubling of a row's durations.
    fn histogram(&self, row: &StatsTotal) -> Vec<String> {
        let mut counts = BTreeMap::<u32, u64>::new();
        for (range, count) in row.tally.durations.iter() {
            let sum = counts.entry(range.start.max(1).ilog2()).or_default();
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
