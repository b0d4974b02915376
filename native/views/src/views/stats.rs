//! `stats`: counts and percentiles by function and shown values.

use ferrotrace_analysis::driver::Reading;
use ferrotrace_analysis::samples::Statistics;
use ferrotrace_text::{EventFormatter, NameFormatter, WHOLE};
use serde::Serialize;

use crate::tables::{StatsOrder, StatsTable};
use crate::view::View;
use crate::{json, notes};

/// About how many characters a row's values get as text.
const ROOM: usize = 100;

/// Its options.
pub struct Stats {
    /// What the rows are sorted by.
    pub order: StatsOrder,
    /// How many of them are shown.
    pub limit: usize,
    /// Whether the durations of each are drawn.
    pub has_histograms: bool,
}

impl Stats {
    fn table<'a>(
        &self,
        statistics: &'a Statistics,
        names: NameFormatter<'a>,
        room: usize,
    ) -> StatsTable<'a> {
        StatsTable::new(
            statistics,
            self.order,
            EventFormatter::new(names.syntax, names.node, room, false),
        )
    }

    /// The heading and the table, for statistics from any source.
    pub fn table_lines(&self, statistics: &Statistics, names: NameFormatter) -> Vec<String> {
        let table = self.table(statistics, names, ROOM);
        let histograms = table.histograms(if self.has_histograms { self.limit } else { 0 });
        [vec![table.heading(self.limit)], table.lines(self.limit), histograms].concat()
    }

    /// The same as JSON.
    pub fn table_json<'a>(
        &self,
        statistics: &'a Statistics,
        names: NameFormatter<'a>,
    ) -> impl Serialize + use<'a> {
        self.table(statistics, names, WHOLE).json(self.limit)
    }
}

impl View for Stats {
    type Query = Statistics;

    fn query(&self) -> Statistics {
        Statistics::default()
    }

    fn why_empty(&self, statistics: &Statistics) -> Option<&'static str> {
        (statistics.sources() == 0).then_some(
            "the trace has no statistics here; record with detail => stats (--detail stats), or see 'ferrotrace top'",
        )
    }

    fn lines(&self, statistics: &Statistics, reading: &Reading) -> Vec<String> {
        [self.table_lines(statistics, reading.names()), notes::lines(notes::losses(reading))]
            .concat()
    }

    fn json<'a>(&'a self, statistics: &'a Statistics, reading: &'a Reading<'a>) -> impl Serialize {
        json::with_notes(
            self.table_json(statistics, reading.names()),
            notes::losses(reading),
            reading,
        )
    }
}
