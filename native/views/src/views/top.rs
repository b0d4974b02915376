//! `top`: where the time went, by the timed calls or else by the CPU samples, or where processes waited.

use ferrotrace_analysis::calls::{By, Profile};
use ferrotrace_analysis::driver::Reading;
use ferrotrace_analysis::stacks::{CallsAndSamples, StackSource};
use serde::Serialize;

use crate::json;
use crate::stacks::why_none;
use crate::tables::{CallTable, CpuTable, Grouping, Selection};
use crate::view::View;

/// Its options.
pub struct Top {
    /// What a row is for, unless the selection has callees.
    pub by: By,
    /// Which rows there are.
    pub selection: Selection,
    /// How many of them are shown.
    pub limit: usize,
    /// Which stacks it is of.
    pub source: StackSource,
    /// Whether the trace is of one fun, and has ended with it.
    pub is_of_fun: bool,
}

/// The table that `top` shows.
#[allow(missing_docs)]
pub enum TopTable<'a> {
    Calls(CallTable<'a>),
    Samples(CpuTable<'a>),
}

impl TopTable<'_> {
    /// Whether it has no row.
    pub fn is_empty(&self) -> bool {
        match self {
            TopTable::Calls(table) => table.rows.is_empty(),
            TopTable::Samples(table) => table.rows.is_empty(),
        }
    }
}

impl Top {
    pub(super) fn rows_by(&self) -> By {
        if self.selection.callees.is_some() { By::Edge } else { self.by }
    }

    /// The table of a finished query.
    pub fn table<'a>(
        &self,
        query: &'a CallsAndSamples<Profile>,
        reading: &'a Reading,
    ) -> TopTable<'a> {
        if query.shows_samples(query.calls.observer.is_timed()) {
            TopTable::Samples(CpuTable::new(
                &query.samples,
                Grouping::By(self.rows_by()),
                &self.selection,
                reading,
            ))
        } else {
            TopTable::Calls(CallTable::new(&query.calls, &self.selection, reading))
        }
    }
}

fn surviving_children(count: u64) -> Option<String> {
    let (children, their) = match count {
        0 => return None,
        1 => ("1 spawned process".into(), "its"),
        many => (format!("{many} spawned processes"), "their"),
    };
    Some(format!(
        "note: {children} outlived the fun, and {their} later work is missing; wait for it in the fun"
    ))
}

impl View for Top {
    type Query = CallsAndSamples<Profile>;

    fn query(&self) -> Self::Query {
        let is_by_line = self.rows_by() == By::Line;
        // Only samples have lines.
        let source = if is_by_line && self.source == StackSource::Any {
            StackSource::Cpu
        } else {
            self.source
        };
        let mut query = CallsAndSamples::new(Profile::new(self.rows_by()), source);
        query.samples.keeps_lines = is_by_line;
        query
    }

    fn why_empty(&self, query: &Self::Query) -> Option<&'static str> {
        (query.source != StackSource::Any && query.samples.total.samples == 0)
            .then(|| why_none(query.source))
    }

    fn lines(&self, query: &Self::Query, reading: &Reading) -> Vec<String> {
        let children =
            surviving_children(query.calls.caveats.surviving_children).filter(|_| self.is_of_fun);
        match self.table(query, reading) {
            TopTable::Calls(table) => table.lines(self.limit).into_iter().chain(children).collect(),
            TopTable::Samples(table) => table.lines(self.limit),
        }
    }

    fn json<'a>(&'a self, query: &'a Self::Query, reading: &'a Reading<'a>) -> impl Serialize {
        match self.table(query, reading) {
            TopTable::Calls(table) => json::to_value(table.json(self.limit)),
            TopTable::Samples(table) => {
                json::to_value(json::with_notes(table.json(self.limit), table.notes(), reading))
            }
        }
    }
}
