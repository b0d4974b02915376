//! `spans`: how many routes, queries and jobs there were, how long they took, and how many failed.

use ferrotrace_analysis::driver::Reading;
use ferrotrace_analysis::samples;
use ferrotrace_text::units::duration;
use serde::Serialize;

use crate::tables::{SpanRow, service_text, span_lines, span_notes, span_rows};
use crate::view::View;
use crate::{json, notes};

/// Its options.
pub struct Spans {
    /// How many rows are shown.
    pub limit: usize,
}

#[derive(Serialize)]
struct SpansJson {
    duration_ns: i64,
    rows: Vec<SpanRow>,
}

impl View for Spans {
    type Query = samples::Spans;

    fn query(&self) -> samples::Spans {
        samples::Spans::default()
    }

    fn why_empty(&self, spans: &samples::Spans) -> Option<&'static str> {
        (!spans.were_counted())
            .then_some("the trace has no counts of spans here; record with spans => true (--spans)")
    }

    fn lines(&self, spans: &samples::Spans, reading: &Reading) -> Vec<String> {
        let rows = span_rows(spans, self.limit, reading.names());
        let none = rows.is_empty().then(|| "no span of telemetry's has ended".into());
        let summary =
            service_text(spans).or(none).map(|text| format!(": {text}")).unwrap_or_default();
        let heading =
            format!("{}, {}{summary}", reading.nodes().join(", "), duration(spans.nanoseconds()));
        [vec![heading], span_lines(&rows), notes::lines(span_notes(spans))].concat()
    }

    fn json<'a>(&'a self, spans: &'a samples::Spans, reading: &'a Reading<'a>) -> impl Serialize {
        let rows = span_rows(spans, self.limit, reading.names());
        let notes = [notes::losses(reading), span_notes(spans)].concat();
        json::with_notes(SpansJson { duration_ns: spans.nanoseconds(), rows }, notes, reading)
    }
}
