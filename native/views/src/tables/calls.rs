//! Timed calls by function, module, process or caller.

use std::cmp::Reverse;

use ferrotrace_analysis::calls::{By, Profile, ProfileRow, RowKey};
use ferrotrace_analysis::driver::Reading;
use ferrotrace_analysis::replay::{Replay, TimeSplit};
use ferrotrace_format::Kind;
use ferrotrace_text::units::{count, duration, duration_or_dash, percent};
use ferrotrace_text::{Column, cells, columns};
use serde::Serialize;

use super::order::{Order, Selection};
use crate::json::{self, Object, Subject};
use crate::notes;

/// The rows of a finished [`Profile`].
pub struct CallTable<'a> {
    /// In order.
    pub rows: Vec<&'a ProfileRow>,
    replay: &'a Replay<Profile>,
    reading: &'a Reading<'a>,
}

#[derive(Serialize)]
struct TableJson<'a> {
    rows: Vec<RowJson<'a>>,
    unattributed_ns: i64,
}

#[derive(Serialize)]
struct RowJson<'a> {
    name: String,
    muted: bool,
    #[serde(flatten)]
    figures: Object<&'static str, Option<i64>>,
    #[serde(flatten)]
    subject: Subject<'a>,
}

impl<'a> CallTable<'a> {
    /// It leaves out the rows that have neither calls nor time.
    pub fn new(replay: &'a Replay<Profile>, selection: &Selection, reading: &'a Reading) -> Self {
        let profile = &replay.observer;
        let order = selection.order.unwrap_or(match profile.by {
            By::Function | By::Module | By::Line => Order::Own,
            By::Process => Order::Running,
            By::Edge => Order::Total,
        });
        let measure = |row: &ProfileRow| match order {
            Order::Own => row.own.wall,
            Order::Running => row.own.running(),
            Order::Waiting => row.own.waiting,
            Order::Total => row.total.wall,
            Order::Calls => 0,
            Order::Max => row.max,
        };
        let is_wanted = |row: &&ProfileRow| match &row.key {
            RowKey::Edge { callee, .. } => selection.has_callee(callee),
            _ => true,
        };
        let mut rows =
            Vec::from_iter(profile.rows.iter().filter(|row| !row.is_empty()).filter(is_wanted));
        rows.sort_by_key(|row| (Reverse((measure(row), row.calls)), &row.key));
        CallTable { rows, replay, reading }
    }

    /// Whether some of the row's calls are missing because they were muted.
    pub fn is_muted(&self, row: &ProfileRow) -> bool {
        let muted = &self.reading.losses.muted;
        match &row.key {
            RowKey::Function(function) | RowKey::Edge { callee: function, .. } => {
                muted.has(function)
            }
            RowKey::Module(module) => muted.has_any_of(module),
            RowKey::Process(..) | RowKey::Others => false,
        }
    }

    /// The nanoseconds in the rows' calls, or outside all calls, that are no function's own.
    pub fn unattributed(&self) -> i64 {
        let profile = &self.replay.observer;
        let mut sum =
            if profile.by == By::Edge { TimeSplit::default() } else { profile.unattributed };
        self.rows.iter().for_each(|row| sum += row.unattributed);
        sum.wall
    }

    fn label(&self, row: &ProfileRow) -> String {
        let names = self.reading.names();
        match &row.key {
            RowKey::Function(function) => names.mfa(function),
            RowKey::Module(module) => names.atom(module),
            RowKey::Process(trace, id) => {
                self.reading.label(id, *trace).or_function(row.first.as_deref(), names).to_string()
            }
            RowKey::Edge { caller, callee } => {
                let caller = caller.as_ref().map_or("(none)".into(), |caller| names.mfa(caller));
                format!("{caller} -> {}", names.mfa(callee))
            }
            RowKey::Others => "(others)".into(),
        }
    }

    /// What is missing from it.
    pub fn notes(&self) -> Vec<String> {
        notes::of_calls(&self.replay.caveats, self.reading)
    }

    /// The first `limit` rows, under a heading and over what is missing. A column for which the
    /// trace has no events is left out.
    pub fn lines(&self, limit: usize) -> Vec<String> {
        let (rows, by, unattributed) = (&self.rows, self.replay.observer.by, self.unattributed());
        let own = rows.iter().map(|row| row.own.wall).fold(0, i64::saturating_add);
        let whole = own.saturating_add(unattributed);
        let has_any = |kinds: [Kind; 2]| {
            whole > 0 && kinds.into_iter().any(|kind| self.replay.has_seen(kind))
        };
        let (waits, collects) =
            (has_any([Kind::In, Kind::Out]), has_any([Kind::GcMinorStart, Kind::GcMajorStart]));
        let (has_own, has_durations) =
            (whole > 0 && by != By::Process, rows.iter().any(|row| row.max > 0));
        let percentile =
            |row: &ProfileRow, fraction| duration_or_dash(row.percentile(fraction).unwrap_or(0));
        let all: [Column<&ProfileRow>; 12] = [
            (true, "calls", &|row| row.calls.to_string()),
            (has_own, "own", &|row| duration_or_dash(row.own.wall)),
            (has_own, "%", &|row| percent(row.own.wall, whole)),
            (waits, "running", &|row| duration_or_dash(row.own.running())),
            (waits, "waiting", &|row| duration_or_dash(row.own.waiting)),
            (collects, "gc", &|row| duration_or_dash(row.own.gc)),
            (waits && rows.iter().any(|row| row.own.unknown > 0), "unknown", &|row| {
                duration_or_dash(row.own.unknown)
            }),
            (whole > 0, "total", &|row| duration_or_dash(row.total.wall)),
            (has_durations, "p50", &|row| percentile(row, 0.5)),
            (has_durations, "p99", &|row| percentile(row, 0.99)),
            (has_durations, "max", &|row| duration_or_dash(row.max)),
            (true, by.name(), &|row| self.label(row) + notes::mute_mark(self.is_muted(row))),
        ];
        let mut table = cells(&all, rows.iter().take(limit));
        if unattributed > 0 {
            let cell = |heading: &String| match &**heading {
                "own" => duration(unattributed),
                "%" => percent(unattributed, whole),
                last if last == by.name() => "[unknown]".into(),
                _ => "-".into(),
            };
            table.push(table[0].iter().map(cell).collect());
        }
        [columns(&table), vec![self.sum(limit, has_own.then_some(own))], notes::lines(self.notes())]
            .concat()
    }

    /// `412 calls, 3 functions, 20.7ms of own time`.
    fn sum(&self, limit: usize, own: Option<i64>) -> String {
        let (rows, by, unattributed) =
            (self.rows.len(), self.replay.observer.by, self.unattributed());
        let calls = self.rows.iter().map(|row| row.calls).fold(0, u64::saturating_add);
        let mut sum = format!("{}, {}", count(calls, "call"), count(rows as u64, by.name()));
        sum.extend((rows > limit).then(|| format!(" ({limit} shown)")));
        sum.extend(own.map(|own| format!(", {} of own time", duration(own))));
        sum.extend((unattributed > 0).then(|| format!(", {} unknown", duration(unattributed))));
        sum
    }

    /// The first `limit` rows, and what is missing.
    pub fn json(&self, limit: usize) -> impl Serialize + use<'a> {
        let subject = |key: &'a RowKey| match key {
            RowKey::Function(function) => Subject::Function((&**function).into()),
            RowKey::Edge { caller, callee } => {
                let caller = caller.as_ref().map(|caller| self.reading.names().mfa(caller));
                Subject::Edge { callee: (&**callee).into(), caller }
            }
            RowKey::Module(module) => Subject::Module { module },
            RowKey::Process(trace, id) => {
                Subject::Process { pid: self.reading.label(id, *trace).pid }
            }
            RowKey::Others => Subject::Other {},
        };
        let row = |&row: &&'a ProfileRow| RowJson {
            name: self.label(row),
            muted: self.is_muted(row),
            figures: Object(row.figures().into()),
            subject: subject(&row.key),
        };
        let rows = self.rows.iter().take(limit).map(row).collect();
        json::with_notes(
            TableJson { rows, unattributed_ns: self.unattributed() },
            self.notes(),
            self.reading,
        )
    }
}
