//! Gathers what some traces say of memory.

use std::collections::BTreeMap;

use ferrotrace_analysis::{Caveats, Memory};
use ferrotrace_format::Meta;

use super::report::Report;
use crate::item::Item;
use crate::spelling::Syntax;

/// What to say where there is no report.
pub const NOTHING: &str = "the trace says nothing of memory here; record with sample_memory => 1000 \
    (--sample-memory 1s), and for processes sample_processes => 1000 or events => [gc]";

/// The memory of each trace.
#[derive(Default)]
pub struct Memories {
    /// By the trace's [`Meta::identity`].
    pub by_trace: BTreeMap<u64, Memory>,
    /// What is missing.
    pub caveats: Caveats,
    interval: Option<i64>,
}

impl Memories {
    /// A row covers `interval` nanoseconds, if that is given.
    pub fn new(interval: Option<i64>) -> Self {
        Memories { interval, ..Memories::default() }
    }

    /// Takes the next event.
    pub fn take(&mut self, item: &Item) {
        item.event.record().inspect(|(kind, data)| self.caveats.note(*kind, data));
        let memory = self.by_trace.entry(item.meta.identity);
        let offset = item.wall_time().saturating_sub(item.start);
        memory.or_insert_with(|| Memory::new(self.interval)).take(&item.event, item.meta, offset);
    }

    /// One for each trace that says anything of memory, with at most `limit` entries in a list.
    pub fn reports<'a>(
        &'a self,
        metas: &[&'a Meta],
        syntax: Syntax,
        limit: usize,
    ) -> Vec<Report<'a>> {
        let report = |(&trace, memory): (&u64, &'a Memory)| {
            let meta = metas.iter().find(|meta| meta.identity == trace)?;
            let is_known = !memory.kinds.is_empty() || !memory.processes().is_empty();
            is_known.then(|| Report::new(memory, meta, syntax, limit, self.interval))
        };
        let mut reports = Vec::from_iter(self.by_trace.iter().filter_map(report));
        reports.sort_by_key(|report| report.node);
        reports
    }
}
