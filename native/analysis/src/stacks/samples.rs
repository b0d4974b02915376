//! Adds CPU samples, and samples of waiting processes, to [`StackTimes`].

use std::sync::Arc;

use ferrotrace_format::records::{CpuSample, Wait, WaitRole};
use ferrotrace_format::{Function, Id};

use super::frame::StackFrame;
use super::times::{NodeId, ROOT, SampledProcess, StackTimes, Weight};
use crate::driver::Item;

/// Past this many nodes, a new stack keeps only its innermost frames. Past twice as many, it is lost.
const MAX_NODES: NodeId = 500_000;
/// Past this many, a new process is told from no other.
const MAX_PROCESSES: usize = 200_000;
/// Past this many, a sample that is like no earlier one counts as lost.
const MAX_ENTRIES: usize = 1_000_000;
const MAX_REASONS: usize = 8;

/// The outermost function that is not just OTP's or Elixir's way of starting a process.
fn first_function(stack: &[StackFrame]) -> Option<Function> {
    const STARTERS: [&str; 7] =
        ["erlang", "erpc", "gen", "gen_server", "gen_statem", "proc_lib", "Elixir.Task.Supervised"];
    let mut from_root = stack.iter().map_while(StackFrame::function);
    from_root.find(|function| !STARTERS.contains(&&*function.module)).cloned()
}

impl StackTimes {
    /// `item` is the sample's event.
    pub fn add_sample(&mut self, sample: &CpuSample, item: &Item, slice: Option<u32>) {
        if self.estimated.len() < MAX_REASONS {
            self.estimated.extend(sample.estimate.clone());
        }
        let stack =
            StackFrame::stack_at(sample, if self.keeps_lines { &sample.lines } else { &[] });
        let process = self.process_of(&sample.pid, item).map(|(place, process)| {
            if process.first_function.is_none() {
                process.first_function =
                    sample.initial_call.clone().or_else(|| first_function(&stack));
            }
            place
        });
        self.add_stack(&stack, process, slice, Weight { nanoseconds: sample.ns, samples: 1 });
    }

    /// Each of the processes counts as having waited there since the last look. `item` is the record's event.
    pub fn add_wait(&mut self, wait: &Wait, item: &Item, slice: Option<u32>) {
        let is_chosen = item.traces.scope.has_process(wait.pid.as_deref(), item.meta);
        let stack = match wait.role.filter(|_| wait.is_waiting() && is_chosen) {
            Some(WaitRole::Others) => vec![StackFrame::Group("[other places]".into())],
            Some(WaitRole::Group) if wait.stack.is_empty() => {
                vec![StackFrame::Group("[hibernating]".into())]
            }
            Some(WaitRole::Group) => wait
                .stack
                .iter()
                .rev()
                .map(|place| match self.keeps_lines {
                    true => StackFrame::at(place.clone()),
                    false => StackFrame::Function(place.function.clone()),
                })
                .collect(),
            _ => return,
        };
        let process = self.process_of(&wait.pid, item).map(|(place, process)| {
            process.kind = wait.kind.clone();
            place
        });
        let nanoseconds = wait.count.saturating_mul(wait.ns.max(1));
        self.add_stack(&stack, process, slice, Weight { nanoseconds, samples: wait.count });
    }

    fn add_stack(
        &mut self,
        stack: &[StackFrame],
        process: Option<u32>,
        slice: Option<u32>,
        weight: Weight,
    ) {
        let node = self.node_within(stack, MAX_NODES).or_else(|| {
            self.overflowed = true;
            let owner = stack.iter().rposition(StackFrame::can_own).unwrap_or(0);
            self.node_within(&[&[StackFrame::Missing], &stack[owner..]].concat(), 2 * MAX_NODES)
        });
        let has_room = |&node: &NodeId| {
            self.by_process.len() < MAX_ENTRIES || self.by_process.contains_key(&(node, process))
        };
        if let Some(node) = node.filter(has_room) {
            self.add(node, process, slice, weight);
        } else {
            self.overflowed = true;
            let lost = self.child(ROOT, &StackFrame::Lost);
            self.add(lost, None, slice, weight);
        }
    }

    /// `None` for a new stack, once there are so many nodes.
    fn node_within(&mut self, stack: &[StackFrame], most: NodeId) -> Option<NodeId> {
        if self.node_count() < most {
            return Some(self.node(stack));
        }
        stack.iter().try_fold(ROOT, |parent, frame| self.find_child(parent, frame))
    }

    /// The process, with its place.
    fn process_of(
        &mut self,
        pid: &Option<Arc<Id>>,
        item: &Item,
    ) -> Option<(u32, &mut SampledProcess)> {
        let (key, time) = ((item.meta.identity, pid.clone()?), item.event.time);
        if self.processes.len() == MAX_PROCESSES && !self.processes.contains_key(&key) {
            self.overflowed = true;
            return None;
        }
        let entry = self.processes.entry(key);
        let place = entry.index() as u32;
        let process = entry.or_insert(SampledProcess {
            first_function: None,
            kind: None,
            first_time: time,
            span: 0,
        });
        process.span = time.saturating_sub(process.first_time);
        Some((place, process))
    }
}
