//! What a rule gets to look at.

use std::ops::Deref;

use ferrotrace_analysis::driver::Reading;
use ferrotrace_analysis::stacks::{StackEntry, StackFrame};

use crate::evidence::Evidence;

/// The finished evidence, with the traces that it is from.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Case<'a> {
    pub evidence: &'a Evidence,
    pub traces: &'a Reading<'a>,
}

impl Deref for Case<'_> {
    type Target = Evidence;

    fn deref(&self) -> &Evidence {
        self.evidence
    }
}

impl<'a> Case<'a> {
    /// Whether any of the traces has whole call trees.
    pub fn has_call_trees(self) -> bool {
        self.traces.metas.iter().any(|meta| meta.call_tree)
    }

    /// Whether the samples show more of where the time went than the timed calls do.
    pub fn prefers_samples(self) -> bool {
        self.samples.total.samples > 0
            && !(self.has_call_trees() && self.timed().total.nanoseconds > 0)
    }

    /// The CPU samples, without those of schedulers that had nothing to do.
    pub(crate) fn working_samples(self) -> impl Iterator<Item = StackEntry<'a>> {
        self.evidence.samples.entries().filter(|entry| entry.stack != [&StackFrame::WaitingForWork])
    }
}
