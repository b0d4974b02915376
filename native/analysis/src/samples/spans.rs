//! Adds up the `spans` records.

use std::collections::HashMap;
use std::sync::Arc;

use ferrotrace_format::records::{SpanInterval, SpanKind, SpanRow, Tally};
use ferrotrace_format::{Function, Record};
use ferrotrace_text::NameFormatter;

use crate::driver::{Item, Query, QueryError};

/// Past so many names, the spans of each kind count as one.
const MAX_NAMES: usize = 5000;
/// Each of these spans stands for a whole request. Bandit gives no duration for one that raises, so the commonest counts.
const SERVERS: [[&str; 2]; 3] =
    [["bandit", "request"], ["cowboy", "request"], ["phoenix", "endpoint"]];
/// The plain spans of these libraries are the insides or the wrappings of those that have kinds of their own.
const PLUMBING: [&str; 6] = ["bandit", "cowboy", "thousand_island", "phoenix", "oban", "finch"];

/// Whether the events that begin with this atom are mostly such insides.
pub fn is_plumbing_library(first: &str) -> bool {
    PLUMBING.contains(&first)
}

/// What names some spans.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct SpanKey {
    pub kind: SpanKind,
    atoms: Vec<Arc<str>>,
    text: Arc<str>,
}

/// The spans of one name.
#[derive(Clone)]
#[allow(missing_docs)]
pub struct SpanTotal {
    pub key: SpanKey,
    /// Its sum is their time, and its exceptions are their errors.
    pub tally: Tally,
    pub queued: Option<i64>,
    /// The name of the last error, and the trace of the last span.
    pub error: Option<Arc<str>>,
    pub trace: u64,
}

/// The spans of all traces together.
#[derive(Default)]
pub struct Spans {
    totals: HashMap<SpanKey, SpanTotal>,
    /// For how long each node has counted.
    counted: HashMap<String, i64>,
    /// Whether another tracer was in the way for some of the time.
    pub was_blocked: bool,
}

impl SpanKey {
    /// As a table has it.
    pub fn name(&self, names: NameFormatter) -> String {
        match (self.kind, &self.atoms[..], self.text.trim()) {
            (_, [], "") => "(others)".into(),
            (SpanKind::Span, atoms, _) => atoms.join("."),
            (SpanKind::Client, _, host) => format!("call to {host}"),
            (SpanKind::LiveView, [module, callback], event) => {
                format!("{} {callback} {event}", names.atom(module)).trim_end().into()
            }
            (.., text) => text.into(),
        }
    }

    /// The function that does the work.
    pub fn function(&self) -> Option<Function> {
        let (module, name, arity) = match (self.kind, &self.atoms[..]) {
            (SpanKind::Http, [module, action]) if !module.ends_with("LiveView.Plug") => {
                (module.clone(), action.clone(), 2)
            }
            (SpanKind::LiveView, [module, callback]) => (module.clone(), callback.clone(), 3),
            (SpanKind::Job, _) if !self.text.is_empty() => {
                (format!("Elixir.{}", self.text).into(), "perform".into(), 1)
            }
            _ => return None,
        };
        Some(Function { module, name, arity })
    }

    /// Whether other rows say the same better.
    pub fn is_plumbing(&self) -> bool {
        self.kind == SpanKind::Span
            && self.atoms.first().is_some_and(|first| is_plumbing_library(first))
    }
}

impl SpanTotal {
    /// The nanoseconds of all of them.
    pub fn time(&self) -> i64 {
        self.tally.sum.0
    }

    /// The nanoseconds that this fraction of them kept within.
    pub fn percentile(&self, fraction: f64) -> i64 {
        self.tally.percentile(fraction).unwrap_or(0) as i64
    }
}

impl Query for Spans {
    fn take(&mut self, item: &Item) -> Result<(), QueryError> {
        if let Some(Record::Spans(SpanInterval { ns, rows, blocked })) = item.record {
            let counted = self.counted.entry(item.meta.node().into()).or_default();
            *counted = counted.saturating_add(*ns.max(&0));
            self.was_blocked |= blocked;
            rows.iter().for_each(|row| self.add(row, item.meta.identity));
        }
        Ok(())
    }
}

impl Spans {
    fn add(&mut self, row: &SpanRow, trace: u64) {
        let kind = row.kind.unwrap_or(SpanKind::Span);
        let mut key = SpanKey { kind, atoms: row.atoms.clone(), text: row.text.clone() };
        if self.totals.len() >= MAX_NAMES && !self.totals.contains_key(&key) {
            (key.atoms, key.text) = Default::default();
        }
        let [calls, exceptions, max] =
            [row.calls, row.errors, row.max_ns].map(|count| count.max(0) as u64);
        let sum = (row.total_ns.max(0), 0.0);
        let mut tally = Tally { calls, sum, is_timed: true, exceptions, max, ..Tally::default() };
        row.histogram
            .iter()
            .for_each(|&(start, calls)| tally.durations.add(start as u64, calls as u64));
        let new = || SpanTotal {
            key: key.clone(),
            tally: Tally::default(),
            queued: None,
            error: None,
            trace,
        };
        let total = self.totals.entry(key.clone()).or_insert_with(new);
        total.tally.add(&tally);
        total.queued = row
            .queued_ns
            .map(|time| time.saturating_add(total.queued.unwrap_or(0)))
            .or(total.queued);
        (total.error, total.trace) = (row.error.clone().or(total.error.take()), trace);
    }

    /// Whether any trace has counted spans, if only none.
    pub fn were_counted(&self) -> bool {
        !self.counted.is_empty()
    }

    /// For how long they were counted.
    pub fn nanoseconds(&self) -> i64 {
        self.counted.values().copied().max().unwrap_or(0)
    }

    /// So many in each second of that.
    pub fn rate(&self, count: u64) -> f64 {
        count as f64 * 1e9 / self.nanoseconds().max(1) as f64
    }

    /// The most time first.
    pub fn rows(&self) -> Vec<&SpanTotal> {
        let mut rows = Vec::from_iter(self.totals.values());
        rows.sort_by_key(|row| (-row.time(), &row.key.text, &row.key.atoms));
        rows
    }

    /// All requests of the web server. A router that forwards to another counts a request twice, so the routes are
    /// the last resort.
    pub fn requests(&self) -> Option<Tally> {
        let sum = |counts: &dyn Fn(&SpanKey) -> bool| {
            let mut sum = Tally::default();
            self.totals.values().filter(|row| counts(&row.key)).for_each(|row| sum.add(&row.tally));
            (sum.calls > 0).then_some(sum)
        };
        let of_server =
            |name: &[&str; 2]| sum(&|key| key.atoms.iter().map(|atom| &**atom).eq(*name));
        SERVERS
            .iter()
            .rev()
            .filter_map(of_server)
            .max_by_key(|requests| requests.calls)
            .or_else(|| sum(&|key| key.kind == SpanKind::Http))
    }
}
