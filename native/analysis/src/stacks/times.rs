//! A tree of stacks, with the time of each by process and by slice of the trace.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::AddAssign;
use std::sync::Arc;

use ferrotrace_format::records::ProcessKind;
use ferrotrace_format::{Function, Id};
use ferrotrace_text::ProcessLabel;
use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::frame::StackFrame;
use crate::driver::Traces;

/// Past this many, a stack's time in a slice goes to the nearest one below it that has a place there.
const MAX_SLICE_ENTRIES: usize = 1_000_000;

/// A stack's place in the tree. It is greater than that of the stack below it.
pub type NodeId = u32;
/// The empty stack.
pub const ROOT: NodeId = 0;

/// What the nanoseconds are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    /// CPU time, from samples.
    Cpu,
    /// The time that processes waited, from samples.
    Waiting,
    /// All the time of timed calls.
    Wall,
    /// The same without their waiting.
    Running,
}

/// Some time, and the samples that stand for it. Timed calls have none.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct Weight {
    pub nanoseconds: i64,
    pub samples: i64,
}

impl From<i64> for Weight {
    fn from(nanoseconds: i64) -> Self {
        Weight { nanoseconds, samples: 0 }
    }
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.nanoseconds = self.nanoseconds.saturating_add(other.nanoseconds);
        self.samples = self.samples.saturating_add(other.samples);
    }
}

/// A process that has samples.
pub struct SampledProcess {
    /// What its samples say that it began with. A short-lived process has no other name.
    pub(super) first_function: Option<Function>,
    /// Where it stands for all of a kind that wait at one place: that kind.
    pub(super) kind: Option<ProcessKind>,
    pub(super) first_time: i64,
    /// The nanoseconds from its first sample to its last.
    pub span: i64,
}

/// The time of one process with one stack.
pub struct StackEntry<'a> {
    /// The stack's place.
    pub node: NodeId,
    /// Outermost frame first.
    pub stack: Vec<&'a StackFrame>,
    /// A place in [`StackTimes::processes`]. Timed calls, and the VM's own work, have none.
    pub process: Option<usize>,
    /// The stack's own time, without that of the stacks above it.
    pub weight: Weight,
}

/// Time by stack.
pub struct StackTimes {
    /// What the times are.
    pub unit: Unit,
    /// All of them together.
    pub total: Weight,
    /// By the identity of their trace and their pid, in order of their first sample.
    pub processes: IndexMap<(u64, Arc<Id>), SampledProcess, FxBuildHasher>,
    /// Why some samples are only estimates by process, as the records name the reasons.
    pub estimated: BTreeSet<Arc<str>>,
    /// Whether one of its tables was full.
    pub overflowed: bool,
    /// Whether samples that are added keep the lines of their frames.
    pub keeps_lines: bool,
    frames: IndexSet<StackFrame, FxBuildHasher>,
    /// For each node: the one below it, and the place of its frame.
    nodes: IndexSet<(NodeId, u32), FxBuildHasher>,
    pub(super) by_process: FxHashMap<(NodeId, Option<u32>), Weight>,
    by_slice: FxHashMap<(NodeId, u32), i64>,
}

impl StackTimes {
    /// With only the root.
    pub fn new(unit: Unit) -> Self {
        let (total, processes, estimated, overflowed, by_process, by_slice) = Default::default();
        let frames = IndexSet::from_iter([StackFrame::Group("all".into())]);
        let nodes = IndexSet::from_iter([(NodeId::MAX, 0)]);
        StackTimes {
            unit,
            total,
            processes,
            estimated,
            overflowed,
            keeps_lines: false,
            frames,
            nodes,
            by_process,
            by_slice,
        }
    }

    /// How many nodes there are, with the root.
    pub fn node_count(&self) -> NodeId {
        self.nodes.len() as NodeId
    }

    /// The stack that has this frame on top of `parent`, if there is one yet.
    pub(super) fn find_child(&self, parent: NodeId, frame: &StackFrame) -> Option<NodeId> {
        let place = self.frames.get_index_of(frame)? as u32;
        Some(self.nodes.get_index_of(&(parent, place))? as NodeId)
    }

    /// The same, which is made if it is new.
    pub fn child(&mut self, parent: NodeId, frame: &StackFrame) -> NodeId {
        let known = self.frames.get_index_of(frame);
        let place = known.unwrap_or_else(|| self.frames.insert_full(frame.clone()).0);
        self.nodes.insert_full((parent, place as u32)).0 as NodeId
    }

    /// The node of a stack whose outermost frame comes first.
    pub fn node<'a>(&mut self, stack: impl IntoIterator<Item = &'a StackFrame>) -> NodeId {
        stack.into_iter().fold(ROOT, |parent, frame| self.child(parent, frame))
    }

    /// The stack below this one. The root is its own.
    pub fn parent(&self, node: NodeId) -> NodeId {
        if node == ROOT { ROOT } else { self.nodes[node as usize].0 }
    }

    /// The stack's innermost frame.
    pub fn frame(&self, node: NodeId) -> &StackFrame {
        &self.frames[self.nodes[node as usize].1 as usize]
    }

    /// This node and those below it, without the root.
    pub fn ancestry(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |&node| Some(self.parent(node)))
            .take_while(|&node| node != ROOT)
    }

    /// The node's frames, the outermost first.
    pub fn stack(&self, node: NodeId) -> Vec<&StackFrame> {
        let mut stack = Vec::from_iter(self.ancestry(node).map(|node| self.frame(node)));
        stack.reverse();
        stack
    }

    /// Adds to a stack's own time, and with a slice also to its time in that.
    pub fn add(
        &mut self,
        mut node: NodeId,
        process: Option<u32>,
        slice: Option<u32>,
        weight: Weight,
    ) {
        self.total += weight;
        *self.by_process.entry((node, process)).or_default() += weight;
        let Some(slice) = slice else { return };
        while self.by_slice.len() >= MAX_SLICE_ENTRIES
            && node != ROOT
            && !self.by_slice.contains_key(&(node, slice))
        {
            node = self.parent(node);
        }
        let sum = self.by_slice.entry((node, slice)).or_default();
        *sum = sum.saturating_add(weight.nanoseconds);
    }

    /// Each node's place in the order of their stacks.
    fn ranks(&self) -> Vec<u32> {
        let mut nodes = Vec::from_iter(1..self.node_count());
        nodes.sort_unstable_by_key(|&node| (self.parent(node), Reverse(self.frame(node))));
        let (mut ranks, mut unvisited, mut rank) = (vec![0; self.nodes.len()], vec![ROOT], 0);
        while let Some(node) = unvisited.pop() {
            (ranks[node as usize], rank) = (rank, rank + 1);
            let first_child = nodes.partition_point(|&other| self.parent(other) < node);
            unvisited.extend(
                nodes[first_child..].iter().take_while(|&&other| self.parent(other) == node),
            );
        }
        ranks
    }

    /// All that have any time, in the order of their stacks.
    pub fn entries(&self) -> impl Iterator<Item = StackEntry<'_>> {
        let (mut all, ranks) = (Vec::from_iter(&self.by_process), self.ranks());
        all.sort_unstable_by_key(|&(&(node, process), _)| (ranks[node as usize], process));
        all.into_iter().map(|(&(node, process), &weight)| StackEntry {
            node,
            stack: self.stack(node),
            process: process.map(|place| place as usize),
            weight,
        })
    }

    /// The nanoseconds of each node's own in each slice.
    pub fn by_slice(&self) -> &FxHashMap<(NodeId, u32), i64> {
        &self.by_slice
    }

    /// Makes one slice of every two, so many times over.
    pub fn merge_slices(&mut self, times: u32) {
        for ((node, slice), nanoseconds) in std::mem::take(&mut self.by_slice) {
            let sum = self.by_slice.entry((node, slice.unbounded_shr(times))).or_default();
            *sum = sum.saturating_add(nanoseconds);
        }
    }

    /// A copy of the slices, in which a stack that, with all above it, has less than `least` of the whole
    /// is part of the one below it.
    pub fn pruned(&self, least: f64) -> StackTimes {
        let mut totals = vec![0.0; self.nodes.len()];
        self.by_slice.iter().for_each(|(&(node, _), &time)| totals[node as usize] += time as f64);
        for node in (1..self.node_count()).rev() {
            totals[self.parent(node) as usize] += totals[node as usize];
        }
        let (mut pruned, mut places) = (StackTimes::new(self.unit), vec![ROOT]);
        for (node, &total) in (0..).zip(&totals).skip(1) {
            let parent = places[self.parent(node) as usize];
            let is_kept = total > 0.0 && total >= least * totals[0];
            places.push(if is_kept { pruned.child(parent, self.frame(node)) } else { parent });
        }
        for (&(node, slice), &nanoseconds) in &self.by_slice {
            pruned.add(places[node as usize], None, Some(slice), nanoseconds.into());
        }
        pruned
    }

    /// What to call the process at this place.
    pub fn label(&self, process: usize, traces: &Traces) -> ProcessLabel {
        let ((trace, id), sampled) =
            self.processes.get_index(process).expect("a place that an entry gave");
        traces.label(id, *trace).or_function(sampled.first_function.as_ref(), traces.names())
    }

    /// For each process, the name that it shares with others of its kind.
    pub fn kinds(&self, traces: &Traces) -> Vec<String> {
        let kind = |(place, process): (usize, &SampledProcess)| match &process.kind {
            Some(kind) => traces.names().kind(kind),
            None => self.label(place, traces).kind(),
        };
        self.processes.values().enumerate().map(kind).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_time_is_lost_to_merging_or_to_pruning() {
        let mut times = StackTimes::new(Unit::Cpu);
        for number in 0..1000 {
            let node =
                times.node(&[StackFrame::Scheduler, StackFrame::Native(number.to_string().into())]);
            times.add(node, None, Some(number % 8), 3.into());
        }
        times.merge_slices(2);
        let pruned = times.pruned(0.01);
        assert_eq!((times.node_count(), pruned.node_count()), (1002, 2));
        assert_eq!(*pruned.by_slice(), FxHashMap::from_iter([((1, 0), 1500), ((1, 1), 1500)]));
    }
}
