//! Routes, queries, jobs and other spans.

use ferrotrace_analysis::samples::{SpanTotal, Spans};
use ferrotrace_findings::diff::SpanChange;
use ferrotrace_format::records::SpanKind;
use ferrotrace_text::units::{duration, each_second, grouped};
use ferrotrace_text::{Column, NameFormatter, cells, columns};
use serde::Serialize;

/// A longer name is cut in a table.
const NAME_ROOM: usize = 110;

/// The spans of one name.
#[derive(Serialize)]
#[allow(missing_docs)]
pub struct SpanRow {
    pub kind: &'static str,
    pub name: String,
    pub calls: u64,
    pub errors: u64,
    pub total_ns: i64,
    pub p50_ns: i64,
    pub p99_ns: i64,
    pub max_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queued_ns: Option<i64>,
}

/// A call to another service is one of HTTP too.
fn kind_name(kind: SpanKind) -> &'static str {
    if kind == SpanKind::Client { SpanKind::Http.name() } else { kind.name() }
}

impl SpanRow {
    /// With its name in the syntax.
    pub fn new(total: &SpanTotal, names: NameFormatter) -> Self {
        SpanRow {
            kind: kind_name(total.key.kind),
            name: total.key.name(names),
            calls: total.tally.calls,
            errors: total.tally.exceptions,
            total_ns: total.time(),
            p50_ns: total.percentile(0.5),
            p99_ns: total.percentile(0.99),
            max_ns: total.tally.max,
            queued_ns: total.queued,
        }
    }
}

/// At most `limit` rows, the most time first.
pub fn span_rows(spans: &Spans, limit: usize, names: NameFormatter) -> Vec<SpanRow> {
    spans.rows().into_iter().take(limit).map(|total| SpanRow::new(total, names)).collect()
}

/// The few that say most: those of each kind that take the most time, and those that fail most.
pub fn leading_span_rows(spans: &Spans, limit: usize, names: NameFormatter) -> Vec<SpanRow> {
    let mut rows = spans.rows();
    rows.retain(|row| !row.key.is_plumbing());
    let rank = |(place, row): (usize, &&SpanTotal)| {
        let alike = |others: &[&SpanTotal], leads: &dyn Fn(&SpanTotal) -> bool| {
            others
                .iter()
                .filter(|other| other.key.kind == row.key.kind && leads(other))
                .take(limit)
                .count()
        };
        let by_errors = || alike(&rows, &|other| other.tally.exceptions > row.tally.exceptions);
        let by_time = alike(&rows[..place], &|_| true);
        (if row.tally.exceptions > 0 { by_time.min(by_errors()) } else { by_time }, place)
    };
    let mut ranked = Vec::from_iter(rows.iter().enumerate().map(rank));
    ranked.sort_unstable();
    ranked.truncate(limit);
    ranked.sort_unstable_by_key(|&(_, place)| place);
    ranked.into_iter().map(|(_, place)| SpanRow::new(rows[place], names)).collect()
}

fn shortened(name: &str) -> String {
    name.char_indices().nth(NAME_ROOM).map_or(name.into(), |(end, _)| format!("{}…", &name[..end]))
}

/// The rows under a heading, if there are any.
pub fn span_lines(rows: &[SpanRow]) -> Vec<String> {
    let errors =
        |row: &SpanRow| if row.errors == 0 { "-".into() } else { grouped(row.errors as i64) };
    let all: [Column<SpanRow>; 9] = [
        (true, "calls", &|row| grouped(row.calls as i64)),
        (true, "errors", &errors),
        (true, "total", &|row| duration(row.total_ns)),
        (rows.iter().any(|row| row.queued_ns.is_some()), "queued", &|row| {
            row.queued_ns.map_or("-".into(), duration)
        }),
        (true, "p50", &|row| duration(row.p50_ns)),
        (true, "p99", &|row| duration(row.p99_ns)),
        (true, "max", &|row| duration(row.max_ns as i64)),
        (true, "kind", &|row| row.kind.into()),
        (true, "span", &|row| shortened(&row.name)),
    ];
    if rows.is_empty() { Vec::new() } else { columns(&cells(&all, rows)) }
}

/// `41 requests a second, p99 1.9s`, for a web service.
pub fn service_text(spans: &Spans) -> Option<String> {
    let requests = spans.requests()?;
    let (rate, slow) = (each_second(spans.rate(requests.calls)), requests.percentile(0.99)?);
    Some(format!("{rate} requests a second, p99 {}", duration(slow as i64)))
}

/// What the figures lack.
pub fn span_notes(spans: &Spans) -> Vec<String> {
    let blocked = "another tracer had telemetry:execute/3 for some of the time, so some spans were not counted";
    Vec::from_iter(spans.was_blocked.then(|| blocked.into()))
}

/// The spans of one name in two traces.
#[derive(Serialize)]
pub struct SpanChangeRow {
    kind: &'static str,
    name: String,
    before: Option<SpanRow>,
    after: Option<SpanRow>,
    noise: bool,
}

impl SpanChangeRow {
    /// With its name in the syntax.
    pub fn new(change: &SpanChange, names: NameFormatter) -> Self {
        let [before, after] = change.sides.map(|side| side.map(|total| SpanRow::new(total, names)));
        let (kind, name) = (kind_name(change.key.kind), change.key.name(names));
        SpanChangeRow { kind, name, before, after, noise: change.is_noise }
    }
}

/// A heading that counts the changes, and a table of at most `limit` rows.
pub fn span_change_lines(rows: &[SpanChangeRow], limit: usize) -> Vec<String> {
    if rows.is_empty() {
        return Vec::new();
    }
    let both = |row: &SpanChangeRow, cell: &dyn Fn(&SpanRow) -> String| {
        [&row.before, &row.after].map(|side| side.as_ref().map_or("-".into(), cell)).join(" -> ")
    };
    let all: [Column<SpanChangeRow>; 5] = [
        (true, "calls", &|row| both(row, &|side| grouped(side.calls as i64))),
        (true, "errors", &|row| both(row, &|side| grouped(side.errors as i64))),
        (true, "p50", &|row| both(row, &|side| duration(side.p50_ns))),
        (true, "p99", &|row| both(row, &|side| duration(side.p99_ns))),
        (true, "span", &|row| shortened(&row.name) + if row.noise { "  (noise)" } else { "" }),
    ];
    let changed = rows.iter().filter(|row| !row.noise).count();
    let heading = format!("Spans: {changed} of {} changed beyond the noise", rows.len());
    [vec![heading], columns(&cells(&all, rows.iter().take(limit)))].concat()
}
