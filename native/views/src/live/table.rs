//! A table that can be sorted and filtered, and whose rows can be opened.

use std::sync::Arc;

use ferrotrace_format::Id;
use ferrotrace_text::columns;

/// A cell, with the number by which it is sorted.
#[derive(Clone)]
#[allow(missing_docs)]
pub struct Figure {
    pub value: f64,
    pub text: String,
}

impl Figure {
    pub(super) fn new(value: i64, text: impl Fn(i64) -> String) -> Self {
        Figure { value: value as f64, text: text(value) }
    }

    /// With a dash for zero.
    pub(super) fn or_dash(value: i64, text: impl Fn(i64) -> String) -> Self {
        Figure::new(value, |value| if value == 0 { "-".into() } else { text(value) })
    }

    /// The one as a percentage of the other.
    pub(super) fn share(part: i64, whole: i64) -> Self {
        let value = 100.0 * part as f64 / whole.max(1) as f64;
        Figure { value, text: if part == 0 { "-".into() } else { format!("{value:.1}%") } }
    }
}

/// One thing, with a figure for each of its table's headings.
#[derive(Clone, Default)]
#[allow(missing_docs)]
pub struct Row {
    pub figures: Vec<Figure>,
    /// It stays the same from one moment to the next, which the words after it need not.
    pub name: String,
    pub remark: String,
    /// What is shown when it is opened, and the process that is asked for more.
    pub details: Vec<String>,
    pub process: Option<Arc<Id>>,
}

impl Row {
    /// The name with the remark.
    pub fn text(&self) -> String {
        format!("{}{}", self.name, self.remark)
    }
}

/// Its rows are in no order.
#[allow(missing_docs)]
pub struct Table {
    /// The last is that of the names.
    pub headings: &'static [&'static str],
    pub rows: Vec<Row>,
    /// What stands in its place if it has no row.
    pub when_empty: &'static str,
}

impl Table {
    /// The rows whose text has the filter in any letter case, the greatest in one column first.
    pub fn arranged(&self, column: usize, filter: &str) -> Vec<&Row> {
        let filter = filter.trim().to_lowercase();
        let mut rows = Vec::from_iter(
            self.rows.iter().filter(|row| row.text().to_lowercase().contains(&filter)),
        );
        let values = |row: &Row| {
            Vec::from_iter(
                row.figures.get(column).into_iter().chain(&row.figures).map(|one| one.value),
            )
        };
        rows.sort_by(|a, b| {
            values(b)
                .partial_cmp(&values(a))
                .filter(|order| order.is_ne())
                .unwrap_or_else(|| a.name.cmp(&b.name))
        });
        rows
    }

    /// The first rows as plain text, or nothing if it has none.
    pub fn lines(&self, limit: usize) -> Vec<String> {
        let cells = |row: &Row| {
            row.figures.iter().map(|figure| figure.text.clone()).chain([row.text()]).collect()
        };
        let heading = self.headings.iter().map(|heading| heading.to_string()).collect();
        let all = Vec::from_iter(
            [heading].into_iter().chain(self.arranged(0, "").into_iter().take(limit).map(cells)),
        );
        if self.rows.is_empty() { Vec::new() } else { columns(&all) }
    }
}
