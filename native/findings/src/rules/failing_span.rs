//! A route, event or job that often fails. Its library catches that, so no process exits.

use ferrotrace_analysis::samples::SpanTotal;
use ferrotrace_format::records::SpanKind;
use ferrotrace_text::units::{count, grouped};

use super::slow_span::{LEAST_CALLS, found, nouns};
use crate::case::Case;
use crate::found::{Found, Topic};
use crate::rule::{Need, Rule, percent};

pub const RULE: Rule =
    Rule { kind: "crash", looks_for: "jobs that fail", needs: &[Need::Spans], look };

const LEAST_FAILING: f64 = 0.05;

fn look(case: Case) -> Vec<Found> {
    let rows = case.evidence.spans.rows().into_iter().filter(|row| !row.key.is_plumbing());
    rows.filter_map(|row| failing(case, row)).collect()
}

/// A query that fails is often an answer, as with a value that is taken.
fn failing(case: Case, row: &SpanTotal) -> Option<Found> {
    let (errors, calls, names) = (row.tally.exceptions, row.tally.calls, case.traces.names());
    let share = errors as f64 / calls.max(1) as f64;
    if errors < LEAST_CALLS || share < LEAST_FAILING || row.key.kind == SpanKind::Query {
        return None;
    }
    let with = row.error.as_ref().map(|error| format!(", the last with {}", names.error(error)));
    let text = format!(
        "{} failed in {} of {} ({}){}",
        row.key.name(names),
        grouped(errors as i64),
        count(calls, nouns(row.key.kind).0),
        percent(share),
        with.unwrap_or_default()
    );
    // A job mostly fails by what it returns.
    let flags = if row.key.kind == SpanKind::Job { "-n 3" } else { "--exceptions -n 1" };
    Some(
        found(case, row, 0.56 + 0.01 * share, text, flags)
            .about(row.key.function().map(Topic::Failing)),
    )
}
