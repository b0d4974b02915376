//! Adds the own time of timed calls to [`StackTimes`].

use std::sync::Arc;

use ferrotrace_format::Id;
use rustc_hash::{FxHashMap, FxHashSet};

use super::frame::StackFrame;
use super::times::{NodeId, ROOT, StackTimes, Unit};
use crate::driver::Traces;
use crate::replay::{Caveats, EndedCall, FunctionId, NewCall, Observer, Process, TimeSplit, entry};

/// Past this many stacks, or this depth, a new one's time goes to the one below it.
const MAX_STACKS: usize = 500_000;
const MAX_DEPTH: usize = 1024;
/// Past this depth, a function that is on the stack already takes up its earlier place.
const FOLD_DEPTH: usize = 64;

/// Processes whose stacks stand on a root of their own.
pub struct ProcessGroup {
    /// The name of that root.
    pub name: String,
    /// Each with the identity of its trace.
    pub members: Vec<(u64, Arc<Id>)>,
    /// Whether all their time counts as the root's own, with no frame above it.
    pub is_flat: bool,
}

/// The time of one stack that is not in the [`StackTimes`] yet.
#[derive(Default, Clone, Copy)]
struct Pending {
    own: TimeSplit,
    unattributed: TimeSplit,
}

impl Pending {
    /// The nanoseconds that count in this unit, each with the frame that says what the call was doing.
    fn parts(self, unit: Unit) -> [(Option<&'static StackFrame>, i64); 5] {
        let Pending { own, unattributed } = self;
        let if_wall = |nanoseconds| if unit == Unit::Wall { nanoseconds } else { 0 };
        let off_cpu = if_wall(unattributed.waiting.saturating_add(unattributed.unknown));
        [
            (None, own.running()),
            (Some(&StackFrame::Waiting), if_wall(own.waiting)),
            (Some(&StackFrame::Gc), own.gc),
            (
                Some(&StackFrame::Unattributed),
                off_cpu.saturating_add(unattributed.running()).saturating_add(unattributed.gc),
            ),
            (Some(&StackFrame::UnknownState), if_wall(own.unknown)),
        ]
    }
}

/// The stacks of a replay. A call's token is its node.
pub struct CallStacks {
    /// It has the times of the calls that had ended at the last [`Self::flush`].
    pub times: StackTimes,
    /// At a flush, a stack that with all above it has less than this part of the new time counts as
    /// part of the one below.
    least: f64,
    /// The slice of the trace that the time since the last flush belongs to.
    pub slice: Option<u32>,
    /// By node.
    pending: Vec<Pending>,
    /// The node that a call leads to from its parent's.
    steps: FxHashMap<(NodeId, FunctionId), NodeId>,
    /// The root of each process that is in a group, and the roots of the flat groups.
    roots: FxHashMap<(u64, Arc<Id>), NodeId>,
    flat: FxHashSet<NodeId>,
}

impl CallStacks {
    /// The stacks of a process that is in no group stand on no root.
    pub fn new(unit: Unit, least: f64, groups: Vec<ProcessGroup>) -> Self {
        let (slice, pending, steps, roots, flat) = Default::default();
        let mut stacks =
            CallStacks { times: StackTimes::new(unit), least, slice, pending, steps, roots, flat };
        for ProcessGroup { name, members, is_flat } in groups {
            let root = stacks.times.child(ROOT, &StackFrame::Group(name.into()));
            stacks.roots.extend(members.into_iter().map(|member| (member, root)));
            stacks.flat.extend(is_flat.then_some(root));
        }
        stacks
    }

    fn root(&self, process: &Process) -> NodeId {
        self.roots.get(&(process.trace, process.id.clone())).copied().unwrap_or(ROOT)
    }

    #[cold]
    fn step(&mut self, parent: NodeId, call: &NewCall) -> NodeId {
        if self.flat.contains(&parent) {
            return parent;
        }
        let depth = self.times.ancestry(parent).count();
        if parent != ROOT && (self.steps.len() >= MAX_STACKS || depth > MAX_DEPTH) {
            self.times.overflowed = true;
            return parent;
        }
        let frame = StackFrame::Function((*call.functions[call.function]).clone());
        let reach = if depth > FOLD_DEPTH { usize::MAX } else { 1 };
        let earlier =
            self.times.ancestry(parent).take(reach).find(|&node| *self.times.frame(node) == frame);
        let node = earlier.unwrap_or_else(|| self.times.child(parent, &frame));
        self.steps.insert((parent, call.function), node);
        node
    }

    /// Moves the time of the calls that have ended into [`Self::times`].
    pub fn flush(&mut self) {
        let (unit, pending) = (self.times.unit, &mut self.pending);
        let weight =
            |time: &Pending| time.parts(unit).iter().map(|&(_, part)| part as f64).sum::<f64>();
        let mut totals = Vec::from_iter(pending.iter().map(weight));
        let least = self.least * totals.iter().sum::<f64>();
        for node in (1..pending.len()).rev() {
            let parent = self.times.parent(node as NodeId) as usize;
            totals[parent] += totals[node];
            if totals[node] < least && parent != ROOT as usize {
                let Pending { own, unattributed } = std::mem::take(&mut pending[node]);
                pending[parent].own += own;
                pending[parent].unattributed += unattributed;
            }
        }
        for (node, time) in (0..).zip(pending) {
            for (state, nanoseconds) in
                std::mem::take(time).parts(unit).into_iter().filter(|&(_, part)| part > 0)
            {
                let node = state.map_or(node, |state| self.times.child(node, state));
                self.times.add(node, None, self.slice, nanoseconds.into());
            }
        }
    }
}

impl Observer for CallStacks {
    const RESTARTS: bool = true;

    fn restart(&mut self) {
        self.pending.clear();
    }

    #[inline]
    fn enter(&mut self, call: &NewCall) -> u32 {
        let parent = call.parent.map_or_else(|| self.root(call.process), |(_, token)| token);
        self.steps.get(&(parent, call.function)).copied().unwrap_or_else(|| self.step(parent, call))
    }

    #[inline]
    fn leave(&mut self, done: &EndedCall) {
        entry(&mut self.pending, done.token as usize).own += done.own;
    }

    fn unattributed(&mut self, process: &Process, token: Option<u32>, time: TimeSplit) {
        let node = token.unwrap_or_else(|| self.root(process));
        entry(&mut self.pending, node as usize).unattributed += time;
    }

    fn finish(&mut self, _: &Traces, caveats: &mut Caveats) {
        self.flush();
        caveats.overflowed |= self.times.overflowed;
    }
}
