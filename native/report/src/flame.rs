//! Time by stack and by slice of the trace: what a page's flame graph and a diff are made of.

use ferrotrace_analysis::{Frame, Leaf};
use ferrotrace_format::Function;
use ferrotrace_views::Spelling;
use ferrotrace_views::samples::frame_name;
use rustc_hash::FxHashMap;

/// Past these, a stack's time goes to the nearest one below it that has a place.
const MAX_NODES: usize = 150_000;
const MAX_WEIGHTS: usize = 1_000_000;
/// The node below all stacks.
pub const ROOT: u32 = 0;

/// One level of a stack.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Level {
    /// A function, or what else a sample can have.
    Frame(Frame),
    /// The timed call below was not running. This says what it did instead.
    State(&'static str),
}

impl Level {
    /// The level that tells what a timed call was doing, unless it was running.
    pub fn of_leaf(leaf: Leaf) -> Option<Self> {
        match leaf {
            Leaf::Running => None,
            Leaf::Gc => Some(Level::Frame(Frame::Gc)),
            Leaf::Waiting => Some(Level::State("[waiting]")),
            Leaf::UnknownState => Some(Level::State("[unknown state]")),
            Leaf::Unattributed => Some(Level::State("[unknown]")),
        }
    }

    /// If it is one.
    pub fn function(&self) -> Option<&Function> {
        if let Level::Frame(Frame::Function(function)) = self { Some(function) } else { None }
    }

    /// What is no function stands in brackets.
    pub fn name(&self, spelling: Spelling) -> String {
        match self {
            Level::Frame(frame) => frame_name(frame, spelling),
            Level::State(name) => (*name).into(),
        }
    }
}

/// A stack. It comes after its parent in [`Flame::nodes`].
#[allow(missing_docs)]
pub struct Node {
    pub parent: u32,
    pub level: Level,
}

/// A tree of stacks.
pub struct Flame {
    /// The first is [`ROOT`].
    pub nodes: Vec<Node>,
    /// The nanoseconds of each node's own, by node and slice.
    pub weights: FxHashMap<(u32, usize), i64>,
    children: FxHashMap<(u32, Level), u32>,
}

impl Default for Flame {
    fn default() -> Self {
        let nodes = vec![Node { parent: ROOT, level: Level::State("all") }];
        Flame { nodes, weights: FxHashMap::default(), children: FxHashMap::default() }
    }
}

impl Flame {
    /// `stack` has the outermost level first.
    pub fn add(&mut self, stack: impl IntoIterator<Item = Level>, slice: usize, nanoseconds: i64) {
        let mut node = ROOT;
        for level in stack {
            let key = (node, level);
            node = match self.children.get(&key) {
                Some(&child) => child,
                None if self.nodes.len() >= MAX_NODES => break,
                None => {
                    self.nodes.push(Node { parent: node, level: key.1.clone() });
                    *self.children.entry(key).or_insert(self.nodes.len() as u32 - 1)
                }
            };
        }
        while self.weights.len() >= MAX_WEIGHTS
            && node != ROOT
            && !self.weights.contains_key(&(node, slice))
        {
            node = self.nodes[node as usize].parent;
        }
        let weight = self.weights.entry((node, slice)).or_default();
        *weight = weight.saturating_add(nanoseconds);
    }

    /// Makes one slice of every two, so many times over.
    pub fn merge_slices(&mut self, times: u32) {
        for ((node, slice), nanoseconds) in std::mem::take(&mut self.weights) {
            let weight = self.weights.entry((node, slice >> times)).or_default();
            *weight = weight.saturating_add(nanoseconds);
        }
    }

    /// The node's levels, the innermost first.
    pub fn stack(&self, node: u32) -> impl Iterator<Item = &Level> {
        let below = |&node: &u32| Some(self.nodes[node as usize].parent);
        let nodes = std::iter::successors(Some(node), below).take_while(|&node| node != ROOT);
        nodes.map(|node| &self.nodes[node as usize].level)
    }

    /// For each node: its own nanoseconds, over all slices.
    pub fn own(&self) -> Vec<f64> {
        let mut own = vec![0.0; self.nodes.len()];
        self.weights.iter().for_each(|(&(node, _), &time)| own[node as usize] += time as f64);
        own
    }

    /// A copy in which a node that, with all above it, has less than `least` of the whole is part of the
    /// one below it.
    pub fn pruned(&self, least: f64) -> Flame {
        let mut totals = self.own();
        for (at, node) in self.nodes.iter().enumerate().skip(1).rev() {
            totals[node.parent as usize] += totals[at];
        }
        let (mut pruned, mut places) = (Flame::default(), vec![ROOT]);
        for (node, &total) in self.nodes.iter().zip(&totals).skip(1) {
            let parent = places[node.parent as usize];
            if total > 0.0 && total >= least * totals[0] {
                places.push(pruned.nodes.len() as u32);
                pruned.nodes.push(Node { parent, level: node.level.clone() });
            } else {
                places.push(parent);
            }
        }
        for (&(node, slice), &nanoseconds) in &self.weights {
            let weight = pruned.weights.entry((places[node as usize], slice)).or_default();
            *weight = weight.saturating_add(nanoseconds);
        }
        pruned
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_time_is_lost_to_a_full_tree_to_merging_or_to_pruning() {
        let mut flame = Flame::default();
        for number in 0..MAX_NODES + 100 {
            let leaf = Level::Frame(Frame::Native(number.to_string().into()));
            flame.add([Level::State("below"), leaf], number % 8, 3);
        }
        flame.merge_slices(2);
        let pruned = flame.pruned(0.01);
        assert_eq!(
            (flame.nodes.len(), pruned.nodes.len(), pruned.weights.len()),
            (MAX_NODES, 2, 2)
        );
        assert_eq!(pruned.own()[1], 3.0 * (MAX_NODES + 100) as f64);
    }
}
