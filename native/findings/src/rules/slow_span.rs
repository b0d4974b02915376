//! A route, query or event that is slow, and takes most of the time of its kind.

use ferrotrace_analysis::samples::SpanTotal;
use ferrotrace_format::records::{SchedulerKind, SpanKind};
use ferrotrace_text::units::{count, duration};

use crate::case::Case;
use crate::commands::{on_node, quoted};
use crate::found::{Found, Symptom, Topic};
use crate::rule::{Need, Rule, percent, ratio};

pub const RULE: Rule =
    Rule { kind: "slow_span", looks_for: "slow routes and queries", needs: &[Need::Spans], look };

pub(super) const LEAST_CALLS: u64 = 3;
/// People notice a wait from about here on.
const SLOW: i64 = 100_000_000;
const MOST_OF_THE_TIME: f64 = 0.5;

fn look(case: Case) -> Vec<Found> {
    let mut rows = case.evidence.spans.rows();
    rows.retain(|row| !row.key.is_plumbing());
    let of_kind = |kind| {
        let alike = rows.iter().filter(|row| row.key.kind == kind);
        alike.map(|row| row.time()).fold(0, i64::saturating_add)
    };
    let judge = |row: &&SpanTotal| slow(case, row, ratio(row.time(), of_kind(row.key.kind)));
    rows.iter().filter_map(judge).collect()
}

/// One of its kind, and all of them.
pub(super) fn nouns(kind: SpanKind) -> (&'static str, &'static str) {
    match kind {
        SpanKind::Http => ("request", "all routes"),
        SpanKind::Query => ("run", "all queries"),
        SpanKind::LiveView => ("call", "all LiveViews"),
        SpanKind::Job => ("job", "all jobs"),
        SpanKind::Client => ("call", "all calls to other services"),
        SpanKind::Span => ("span", "all spans"),
    }
}

/// It is a symptom of whatever holds processes up in its function.
pub(super) fn found(case: Case, row: &SpanTotal, weight: f64, text: String, flags: &str) -> Found {
    let function = row.key.function();
    let next = match &function {
        Some(function) => {
            let rest = format!("{} {flags}", quoted(&case.function_name(function)));
            on_node(case, Some(row.trace), "follow", &rest)
        }
        None => on_node(case, Some(row.trace), "spans", ""),
    };
    let found = Found::new(weight, row.key.name(case.traces.names()), text, next);
    found.about(function.map(Topic::Place))
}

/// Jobs and plain spans may take as long as they like.
fn slow(case: Case, row: &SpanTotal, share: f64) -> Option<Found> {
    let (median, (noun, all)) = (row.percentile(0.5), nouns(row.key.kind));
    if median < SLOW
        || row.tally.calls < LEAST_CALLS
        || matches!(row.key.kind, SpanKind::Job | SpanKind::Span)
    {
        return None;
    }
    let name = row.key.name(case.traces.names());
    let name = if row.key.kind == SpanKind::Query { format!("The query {name}") } else { name };
    let brief = format!("{name} takes {} at the median", duration(median));
    let text = format!(
        "{brief}, and up to {}. Its {} are {} of the time of {all}",
        duration(row.tally.max as i64),
        count(row.tally.calls, noun),
        percent(share)
    );
    let queued = row.queued.map(|queued| ratio(queued, row.time())).filter(|&part| part > 0.5);
    let waits =
        queued.map(|part| format!("{} of that is the wait for a connection", percent(part)));
    // What a request calls is nearer to the cause than the request.
    let is_inner = matches!(row.key.kind, SpanKind::Query | SpanKind::Client);
    let weight = if share < MOST_OF_THE_TIME {
        0.0
    } else if is_inner {
        0.49
    } else {
        0.48
    };
    let found = found(case, row, weight, text, "-n 3").and(waits).told_as(Symptom::Brief(brief));
    Some(
        found
            .about(queued.map(|_| Topic::Timeouts))
            .about([Topic::Schedulers(SchedulerKind::Normal)]),
    )
}
