//! `processes`: the load of each node, and the processes that lead by mailbox, memory and reductions.

use ferrotrace_analysis::driver::Reading;
use ferrotrace_analysis::samples::ProcessSamples;
use serde::Serialize;

use crate::tables::{Measure, ProcessTable};
use crate::view::View;
use crate::{json, notes};

/// Its options.
pub struct Processes {
    /// With none, the leaders by each measure take turns.
    pub order: Option<Measure>,
    /// How many rows are shown.
    pub limit: usize,
}

impl View for Processes {
    type Query = ProcessSamples;

    fn query(&self) -> ProcessSamples {
        ProcessSamples::default()
    }

    fn why_empty(&self, samples: &ProcessSamples) -> Option<&'static str> {
        samples.by_trace.is_empty().then_some(
            "the trace has no samples of processes here; record with sample_processes => 1000 (--sample-processes 1s)",
        )
    }

    fn lines(&self, samples: &ProcessSamples, reading: &Reading) -> Vec<String> {
        let table = ProcessTable::new(samples, self.order, reading);
        [
            table.load_lines(),
            table.table(table.rows.iter().take(self.limit)),
            notes::lines(table.notes()),
        ]
        .concat()
    }

    fn json<'a>(&'a self, samples: &'a ProcessSamples, reading: &'a Reading<'a>) -> impl Serialize {
        let table = ProcessTable::new(samples, self.order, reading);
        json::with_notes(
            table.json(self.limit),
            [notes::losses(reading), table.notes()].concat(),
            reading,
        )
    }
}
