//! Adds up own time by call stack, for flame graphs.

use std::sync::Arc;

use ferrotrace_format::Id;
use rustc_hash::FxHashMap;

use crate::observer::{Call, Done, Observer};
use crate::process::{Process, Spent};
use crate::replay::Replay;
use crate::symbols::FunctionId;

/// Past this many stacks, a new one's time goes to the nearest that is known.
const MAX_PATHS: usize = 500_000;
/// Past this depth, a function that is on the stack already takes up its earlier place.
const FOLD_DEPTH: u32 = 64;

/// Processes whose stacks stand on a root of their own.
pub struct Group {
    /// Each with the identity of its trace.
    pub members: Vec<(u64, Arc<Id>)>,
    /// Whether all their time counts as the root's own, with no frame above it.
    pub is_flat: bool,
}

struct Path {
    parent: Option<u32>,
    /// The root of a group has none.
    function: Option<FunctionId>,
    depth: u32,
    own: Spent,
    unattributed: Spent,
}

impl Path {
    fn new(parent: Option<u32>, function: Option<FunctionId>, depth: u32) -> Self {
        Path { parent, function, depth, own: Spent::default(), unattributed: Spent::default() }
    }
}

/// What a stack's last function was doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Leaf {
    Running,
    Waiting,
    Gc,
    /// Running or waiting. It comes along wherever both of those are asked for.
    UnknownState,
    /// It may have been in a function that is not recorded. This covers those of the other leaves
    /// that are asked for.
    Unattributed,
}

/// Every distinct stack.
#[derive(Default)]
pub struct Paths {
    all: Vec<Path>,
    steps: FxHashMap<(Option<u32>, FunctionId), u32>,
    /// The root of each process that is in a group. It has the group's number.
    roots: FxHashMap<(u64, Arc<Id>), u32>,
    /// For each group: whether it is flat.
    flat: Vec<bool>,
    /// The path with no function and no group, for the unattributed time outside all calls.
    bare: Option<u32>,
    overflowed: bool,
}

impl Paths {
    /// The stacks of other processes stand on no root.
    pub fn grouped(groups: Vec<Group>) -> Self {
        let mut paths = Paths::default();
        for (root, Group { members, is_flat }) in (0..).zip(groups) {
            paths.all.push(Path::new(None, None, 0));
            paths.roots.extend(members.into_iter().map(|member| (member, root)));
            paths.flat.push(is_flat);
        }
        paths
    }

    fn root(&self, process: &Process) -> Option<u32> {
        self.roots.get(&(process.trace, process.id.clone())).copied()
    }

    fn ancestry(&self, path: Option<u32>) -> impl Iterator<Item = u32> {
        std::iter::successors(path, |&path| self.all[path as usize].parent)
    }

    #[cold]
    fn add(&mut self, parent: Option<u32>, function: FunctionId) -> u32 {
        if let Some(root) = parent.filter(|&parent| self.flat.get(parent as usize) == Some(&true)) {
            return root;
        }
        let depth = parent.map_or(0, |parent| self.all[parent as usize].depth + 1);
        if let Some(parent) =
            parent.filter(|_| self.steps.len() >= MAX_PATHS || depth > 16 * FOLD_DEPTH)
        {
            self.overflowed = true;
            return parent;
        }
        let reach = if depth > FOLD_DEPTH { usize::MAX } else { 1 };
        let is_same = |&path: &u32| self.all[path as usize].function == Some(function);
        let earlier = self.ancestry(parent).take(reach).find(is_same);
        let path = earlier.unwrap_or_else(|| {
            self.all.push(Path::new(parent, Some(function), depth));
            self.all.len() as u32 - 1
        });
        self.steps.insert((parent, function), path);
        path
    }

    /// Shows `visit` each stack: its group, its functions from the outermost, and its nanoseconds. A
    /// stack that with all above it takes less than `least` of the whole counts as part of the one below.
    pub fn each<E>(
        &self,
        leaves: &[Leaf],
        least: f64,
        mut visit: impl FnMut(Option<usize>, &[FunctionId], Leaf, i64) -> Result<(), E>,
    ) -> Result<(), E> {
        let has_both = leaves.contains(&Leaf::Running) && leaves.contains(&Leaf::Waiting);
        let is_implied = has_both && !leaves.contains(&Leaf::UnknownState);
        let leaves = [leaves, if is_implied { &[Leaf::UnknownState] } else { &[] }].concat();
        let of_state = |spent: Spent, leaf| match leaf {
            Leaf::Running => spent.running(),
            Leaf::Waiting => spent.waiting,
            Leaf::Gc => spent.gc,
            Leaf::UnknownState => spent.unknown,
            Leaf::Unattributed => 0,
        };
        let part = |[own, unattributed]: [Spent; 2], leaf| match leaf {
            Leaf::Unattributed => {
                leaves.iter().map(|&leaf| of_state(unattributed, leaf)).fold(0, i64::saturating_add)
            }
            _ => of_state(own, leaf),
        };
        let weight = |spent| leaves.iter().map(|&leaf| part(spent, leaf) as f64).sum::<f64>();
        let mut own = Vec::from_iter(self.all.iter().map(|path| [path.own, path.unattributed]));
        let mut total = Vec::from_iter(own.iter().map(|&spent| weight(spent)));
        let least = least * total.iter().sum::<f64>();
        // A path comes after its parent.
        for (at, path) in self.all.iter().enumerate().rev() {
            let Some(parent) = path.parent.map(|parent| parent as usize) else { continue };
            total[parent] += total[at];
            if total[at] < least {
                let moved = std::mem::take(&mut own[at]);
                own[parent].iter_mut().zip(moved).for_each(|(sum, more)| *sum += more);
            }
        }
        for (at, &spent) in own.iter().enumerate().filter(|(_, spent)| weight(**spent) > 0.0) {
            let functions =
                self.ancestry(Some(at as u32)).filter_map(|path| self.all[path as usize].function);
            let root = self.ancestry(Some(at as u32)).last().map(|root| root as usize);
            let group = root.filter(|&root| root < self.flat.len());
            let mut stack = Vec::from_iter(functions);
            stack.reverse();
            for &leaf in leaves.iter().filter(|&&leaf| part(spent, leaf) > 0) {
                visit(group, &stack, leaf, part(spent, leaf))?;
            }
        }
        Ok(())
    }

    /// Ends the replay.
    pub fn finish(replay: &mut Replay<Self>, metas: &[&ferrotrace_format::Meta]) {
        replay.finish(metas.iter().copied());
        replay.caveats.overflowed |= replay.observer.overflowed;
    }
}

impl Observer for Paths {
    const RESTARTS: bool = true;

    fn restart(&mut self) {
        self.all.iter_mut().for_each(|path| (path.own, path.unattributed) = Default::default());
    }

    #[inline]
    fn enter(&mut self, call: &Call) -> u32 {
        let parent = call.parent.map(|(_, token)| token).or_else(|| self.root(call.process));
        let known = self.steps.get(&(parent, call.function)).copied();
        known.unwrap_or_else(|| self.add(parent, call.function))
    }

    #[inline]
    fn leave(&mut self, done: &Done) {
        self.all[done.token as usize].own += done.own;
    }

    fn unattributed(&mut self, process: &Process, token: Option<u32>, time: Spent) {
        let path = token.or_else(|| self.root(process)).unwrap_or_else(|| {
            *self.bare.get_or_insert_with(|| {
                self.all.push(Path::new(None, None, 0));
                self.all.len() as u32 - 1
            })
        });
        self.all[path as usize].unattributed += time;
    }
}
