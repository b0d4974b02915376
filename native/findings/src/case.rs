//! What a rule gets to look at.

use std::ops::Deref;
use std::sync::Arc;

use ferrotrace_analysis::driver::Reading;
use ferrotrace_analysis::samples::Levels;
use ferrotrace_analysis::stacks::{StackEntry, StackFrame};
use ferrotrace_format::records::SchedulerKind;
use ferrotrace_format::{Function, Id};
use ferrotrace_text::family::named_function;

use crate::evidence::Evidence;
use crate::scene::Scene;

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

    /// One for each trace that has looked at where processes wait.
    pub fn scenes(self) -> impl Iterator<Item = Scene<'a>> {
        let traces = self.traces;
        self.evidence.waits.by_trace.iter().map(move |(&trace, looks)| Scene {
            trace,
            looks,
            traces,
        })
    }

    pub(crate) fn levels(self, trace: u64) -> Option<&'a Levels> {
        self.evidence.levels.by_trace.get(&trace)
    }

    /// By how many the node's processes have risen, from their fewest.
    pub(crate) fn process_growth(self, trace: u64) -> i64 {
        self.processes.by_trace.get(&trace).map_or(0, |load| load.total.last - load.total.min)
    }

    /// The part of one scheduler's time that some CPU time has taken. Under a container's quota, or on a busy
    /// machine, a scheduler is busy for longer than it gets the CPU.
    pub(crate) fn load(self, nanoseconds: i64) -> f64 {
        let loads =
            self.processes.by_trace.values().filter_map(|load| load.busy(SchedulerKind::Normal));
        let of_the_busy =
            loads.fold(0.0, f64::max) * ratio(nanoseconds, self.samples.total.nanoseconds).min(1.0);
        let is_sampled = self.samples.total.samples > 0;
        ratio(nanoseconds, self.nanoseconds()).max(if is_sampled { of_the_busy } else { 0.0 })
    }

    /// The part of one CPU that a process has used, if there are CPU samples.
    pub(crate) fn load_of(self, trace: u64, process: &Arc<Id>) -> Option<f64> {
        let place = self.samples.processes.get_index_of(&(trace, process.clone()));
        let own = self.samples.entries().filter(|entry| place.is_some() && entry.process == place);
        let used = own.map(|entry| entry.weight.nanoseconds as f64).sum::<f64>();
        (self.samples.total.samples > 0).then(|| used / self.nanoseconds().max(1) as f64)
    }

    /// That of a process which has led by some measure, unless it is `normal`.
    pub(crate) fn priority(self, trace: u64, process: &Arc<Id>) -> Option<&'a str> {
        self.evidence.processes.by_trace.get(&trace)?.processes.get(process)?.priority.as_deref()
    }

    /// A fun has the name of the function that it stands in.
    pub(crate) fn function_name(self, function: &Function) -> String {
        self.traces.names().mfa(&named_function(function))
    }

    /// The CPU samples, without those of schedulers that had nothing to do.
    pub(crate) fn working_samples(self) -> impl Iterator<Item = StackEntry<'a>> {
        self.evidence.samples.entries().filter(|entry| entry.stack != [&StackFrame::WaitingForWork])
    }
}

pub fn ratio(part: i64, whole: i64) -> f64 {
    part as f64 / whole.max(1) as f64
}
