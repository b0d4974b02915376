//! Some CPU samples that have something in common, and what the rules on CPU time say of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrotrace_analysis::stacks::{StackEntry, StackFrame, Weight};
use ferrotrace_format::records::SchedulerKind;
use ferrotrace_format::{Function, Id};
use ferrotrace_text::family::named_function;

use super::bottleneck::consequences;
use crate::case::Case;
use crate::found::Topic;
use crate::rule::{percent, ratio};

/// A frame or a process is named if it has this part of the time.
const NOTABLE: f64 = 0.25;

#[derive(Default)]
pub struct Heat<'a> {
    pub weight: Weight,
    /// Outermost frame first.
    stacks: Vec<(Vec<&'a StackFrame>, i64)>,
    /// By their places among the sampled processes.
    processes: BTreeMap<usize, i64>,
}

/// The key that has most of the time, with that.
fn most<K: Ord>(times: impl Iterator<Item = (K, i64)>) -> Option<(K, i64)> {
    let mut sums = BTreeMap::<K, i64>::new();
    for (key, time) in times {
        let sum = sums.entry(key).or_default();
        *sum = sum.saturating_add(time);
    }
    sums.into_iter().max_by_key(|&(_, time)| time)
}

impl<'a> Heat<'a> {
    pub fn add(&mut self, entry: &StackEntry<'a>) {
        self.weight += entry.weight;
        self.stacks.push((entry.stack.clone(), entry.weight.nanoseconds));
        if let Some(process) = entry.process {
            let time = self.processes.entry(process).or_default();
            *time = time.saturating_add(entry.weight.nanoseconds);
        }
    }

    /// The innermost frame that has most of the time, with its part of `whole` if that is notable.
    pub fn innermost(&self, whole: i64) -> Option<(&'a StackFrame, String)> {
        let innermost = |(stack, time): &(Vec<&'a StackFrame>, i64)| {
            Some((*stack.iter().rfind(|frame| frame.can_own())?, *time))
        };
        let (frame, time) = most(self.stacks.iter().filter_map(innermost))?;
        (ratio(time, whole) > NOTABLE).then(|| (frame, percent(ratio(time, whole))))
    }

    /// The function of the program's own that is nearest to most of the time.
    pub fn own_function(&self, case: Case) -> Option<Function> {
        let own = |(stack, time): &(Vec<&StackFrame>, i64)| {
            let functions = stack.iter().rev().filter_map(|frame| frame.function());
            Some((named_function(case.traces.origins.nearest(functions)?), *time))
        };
        let (function, time) = most(self.stacks.iter().filter_map(own))?;
        (ratio(time, self.weight.nanoseconds) > 0.5).then_some(function)
    }

    /// The function that `caller` calls for most of the time, with its part of `whole` if that is notable.
    pub fn callee(
        &self,
        is_caller: impl Fn(&StackFrame) -> bool,
        whole: i64,
    ) -> Option<(&'a StackFrame, String)> {
        let callee = |(stack, time): &(Vec<&'a StackFrame>, i64)| {
            let next = stack.get(stack.iter().rposition(|frame| is_caller(frame))? + 1)?;
            next.function().and(Some((*next, *time)))
        };
        let (frame, time) = most(self.stacks.iter().filter_map(callee))?;
        (ratio(time, whole) > NOTABLE).then(|| (frame, percent(ratio(time, whole))))
    }

    /// The kind of process that has most of the time, with that.
    pub fn kind<'k>(&self, kinds: &'k [String]) -> Option<(&'k String, i64)> {
        most(self.processes.iter().map(|(&process, &time)| (&kinds[process], time)))
    }

    /// `in the process pricer`, `mostly in 12 processes of shop:request/1`.
    pub fn place(&self, kinds: &[String]) -> Option<String> {
        let (kind, time) = self.kind(kinds)?;
        let share = ratio(time, self.weight.nanoseconds);
        let lead = if share >= 0.9 {
            "in"
        } else if share >= 0.5 {
            "mostly in"
        } else {
            return None;
        };
        Some(match self.processes.keys().filter(|&&process| kinds[process] == *kind).count() {
            1 => format!("{lead} the process {kind}"),
            count => format!("{lead} {count} processes of {kind}"),
        })
    }

    /// The processes that have a notable part, by their trace and pid.
    fn leaders<'c>(&self, case: Case<'c>) -> impl Iterator<Item = &'c (u64, Arc<Id>)> {
        let notable = self
            .processes
            .iter()
            .filter(|&(_, &time)| ratio(time, self.weight.nanoseconds) >= NOTABLE);
        notable.filter_map(move |(&place, _)| {
            Some(case.evidence.samples.processes.get_index(place)?.0)
        })
    }

    /// A sentence on their priority, if that lets them go before all others.
    pub fn priority(&self, case: Case) -> Option<String> {
        let of = |(trace, id): &(u64, _)| case.priority(*trace, id);
        let priority = self.leaders(case).filter_map(of).find(|&priority| priority != "low")?;
        Some(format!(
            "That runs at {priority} priority, so it starves the normal processes on its scheduler"
        ))
    }

    /// What follows from this much CPU time in these processes.
    pub fn consequences(&self, case: Case) -> Vec<Topic> {
        let mut topics = vec![Topic::Schedulers(SchedulerKind::Normal)];
        let innermost =
            self.innermost(self.weight.nanoseconds).and_then(|(frame, _)| frame.function());
        if innermost.is_some_and(|function| case.natives.dirty.contains(function)) {
            topics.push(Topic::Schedulers(SchedulerKind::DirtyCpu));
        }
        for (trace, id) in self.leaders(case) {
            let scene = case.scenes().find(|scene| scene.trace == *trace);
            topics.push(Topic::Backlog(id.clone()));
            let held_up = scene.into_iter().flat_map(|scene| consequences(scene, id));
            topics.extend(held_up.filter(|topic| matches!(topic, Topic::Backlog(_))));
        }
        topics
    }
}
