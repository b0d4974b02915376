//! `diff`: what has become slower or quicker. It is no [`crate::View`], as it is made from two sources.

use ferrotrace_findings::Case;
use ferrotrace_findings::diff::{Diff, DiffRow, span_changes};
use ferrotrace_format::Function;
use serde::Serialize;

use crate::notes;
use crate::tables::{SpanChangeRow, change_lines, changes_heading, span_change_lines};
use crate::view::FunctionFilter;

/// A comparison, with what there is to say of it.
pub struct Comparison {
    /// Its figures.
    pub diff: Diff,
    /// Those of its spans.
    pub spans: Vec<SpanChangeRow>,
    /// It names the two files.
    pub title: String,
    /// What is missing from either.
    pub notes: Vec<String>,
}

#[derive(Serialize)]
struct DiffJson<'a> {
    measure: &'static str,
    rows: Vec<RowJson<'a>>,
    spans: &'a [SpanChangeRow],
    notes: &'a [String],
}

#[derive(Serialize)]
struct RowJson<'a> {
    name: &'a str,
    before_ns: i64,
    after_ns: i64,
    noise: bool,
}

impl Comparison {
    /// With `per`, the times are for each call of those functions. The error says why the two cannot be compared.
    pub fn new(both: [Case; 2], per: Option<FunctionFilter>) -> Result<Self, &'static str> {
        let diff =
            Diff::new(both, per.as_deref().map(|is_entry| is_entry as &dyn Fn(&Function) -> bool))?;
        let names =
            both.map(|case| case.traces.files[0].file_name().unwrap_or_default().to_string_lossy());
        let notes = both.iter().zip(&names).flat_map(|(case, name)| {
            notes::of_evidence(case.evidence, case.traces)
                .into_iter()
                .map(move |note| format!("in {name}: {note}"))
        });
        let spans = span_changes(both);
        Ok(Comparison {
            diff,
            spans: spans
                .iter()
                .map(|change| SpanChangeRow::new(change, both[0].traces.names()))
                .collect(),
            title: format!("From {} to {}", names[0], names[1]),
            notes: notes.collect(),
        })
    }

    /// With at most `limit` rows.
    pub fn lines(&self, limit: usize) -> Vec<String> {
        let functions =
            [vec![changes_heading(&self.diff)], change_lines(&self.diff, limit)].concat();
        let sections = match span_change_lines(&self.spans, limit) {
            spans if spans.is_empty() => vec![functions],
            spans if self.diff.rows.is_empty() => vec![spans],
            spans => vec![spans, functions],
        };
        [sections.join(&String::new()), notes::lines(self.notes.clone())].concat()
    }

    /// The same as JSON.
    pub fn json(&self, limit: usize) -> impl Serialize {
        let rows =
            self.diff.rows.iter().take(limit).map(|DiffRow { name, before, after, is_noise }| {
                RowJson {
                    name,
                    before_ns: before.round() as i64,
                    after_ns: after.round() as i64,
                    noise: *is_noise,
                }
            });
        DiffJson {
            measure: self.diff.measure.name(),
            rows: rows.collect(),
            spans: &self.spans[..limit.min(self.spans.len())],
            notes: &self.notes,
        }
    }
}
