//! Keeps each process's unfinished call trees, and gives them out as they end.

use std::collections::HashMap;
use std::sync::Arc;

use ferrotrace_format::{Event, Id, Meta};

use super::completeness::{Completeness, WholeAt};
use super::node::{NodeKind, TreeNode};
use crate::driver::Item;
use crate::messages::{InFlight, OpenCalls};
use crate::replay::{Process, entry};

/// Past this much in unfinished trees, they are given out as far as they have come.
const MAX_WEIGHT: usize = 64 << 20;

/// The reference that a call and its reply share.
pub type Tag = Arc<Id>;

pub struct OpenRow {
    pub node: TreeNode,
    /// A copy has been given out, so it needs a row again only for new children.
    pub shown: bool,
    /// It is a server's loop, whose length says nothing.
    pub serves: bool,
    /// It is a server's work on one message.
    pub handles: bool,
    /// It is a BIF, which can send a request and return at once.
    pub built_in: bool,
}

#[derive(Default)]
pub struct ProcessTrees {
    pub open: Vec<OpenRow>,
    /// Finished roots that may turn out to be work on a request.
    pub held: Vec<TreeNode>,
    /// Its own requests, each with how many frames were open.
    pub asked: Vec<(Tag, usize)>,
    /// The request that it is known to work on.
    pub serving: Option<Tag>,
    pub free_since: Option<i64>,
    /// How many casts it has received, and how many of those it is known to have handled.
    pub casts_received: u64,
    pub casts_handled: u64,
}

/// A `gen` call whose caller has no row for it yet.
pub struct GenCall {
    pub node: TreeNode,
    pub server: Option<Arc<Id>>,
    pub arrived: i64,
    pub began: Option<i64>,
    /// How many casts its server had received when it arrived.
    pub casts_before: u64,
    /// When its caller last received `timeout`.
    pub timeout: Option<i64>,
    pub asked_at: Option<WholeAt>,
}

/// How far a request has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReplyState {
    Waiting,
    MayHaveTimedOut,
    Replied,
}

impl ReplyState {
    /// Whether the request is over, given that its caller does something else.
    pub fn is_over_if_caller_acts(self) -> bool {
        self != ReplyState::Waiting
    }
}

impl GenCall {
    pub fn progress(&self) -> ReplyState {
        match (self.timeout, self.node.duration) {
            (Some(_), _) => ReplyState::MayHaveTimedOut,
            (None, Some(_)) => ReplyState::Replied,
            (None, None) => ReplyState::Waiting,
        }
    }

    pub fn into_node(self, now: Option<WholeAt>) -> TreeNode {
        let GenCall { mut node, began, timeout, asked_at, .. } = self;
        node.may_lack_events = now.is_none() || asked_at != now;
        timeout.inspect(|&timeout| node.end_by(timeout));
        // A request that timed out in the mailbox has been queued all along.
        let began = began.map(|began| timeout.map_or(began, |timeout| began.min(timeout)));
        if let NodeKind::Request { queued, .. } = &mut node.what {
            let began = began.filter(|_| !node.is_queueing_unknown);
            *queued = began.map(|began| began.saturating_sub(node.start).max(0));
        }
        node
    }
}

#[derive(Default)]
pub struct Server {
    pub waiting: usize,
    pub slot: Option<usize>,
}

/// The trees of all processes.
#[derive(Default)]
pub struct Trees {
    /// Finished trees, for the caller to take.
    pub ready: Vec<TreeNode>,
    pub(super) slower_than: Option<i64>,
    chosen: bool,
    pub(super) tracks: Vec<ProcessTrees>,
    pub(super) calls: OpenCalls<GenCall>,
    /// The processes that owe a reply.
    pub(super) servers: HashMap<Arc<Id>, Server>,
    pub(super) in_flight: InFlight<(Arc<Id>, i64)>,
    pub(super) completeness: Completeness,
    /// At least the memory in rows.
    weight: usize,
}

impl Trees {
    /// With a limit, only slower trees are given, and their quick parts are folded.
    pub fn new(slower_than: Option<i64>) -> Self {
        Trees { slower_than, chosen: true, ..Trees::default() }
    }

    /// Says whether the next event's row is wanted. It comes with all below it.
    pub fn choose(&mut self, chosen: bool) {
        self.chosen = chosen;
    }

    pub(super) fn node(&mut self, what: NodeKind, Item { event, meta, .. }: &Item) -> TreeNode {
        let node = TreeNode::new(what, event, meta, self.chosen && !is_signal_handler(event, meta));
        self.weight += node.own_weight();
        if self.weight > MAX_WEIGHT {
            self.give_unfinished(node.start);
        }
        node
    }

    pub(super) fn event_node(&mut self, item: &Item) -> Option<TreeNode> {
        let parts = item.event.parts().ok()?.into();
        Some(self.node(NodeKind::Event { kind: item.event.kind, parts, result: None }, item))
    }

    fn measure(&self) -> usize {
        let nodes = self
            .tracks
            .iter()
            .flat_map(|track| track.open.iter().map(|open| &open.node).chain(&track.held));
        nodes.chain(self.calls.0.values().map(|request| &request.node)).map(TreeNode::weight).sum()
    }

    #[cold]
    fn give_unfinished(&mut self, now: i64) {
        if self.measure() > MAX_WEIGHT / 2 {
            for slot in 0..self.tracks.len() {
                let has_children =
                    self.tracks[slot].open.iter().any(|open| !open.node.children.is_empty());
                self.release(slot);
                if has_children {
                    self.take_work(slot, i64::MIN, now, false)
                        .into_iter()
                        .for_each(|root| self.give(root));
                }
            }
        }
        self.weight = self.measure().min(MAX_WEIGHT / 2);
    }

    pub(super) fn give(&mut self, mut node: TreeNode) {
        let is_slow = self.slower_than.is_none_or(|limit| node.duration > Some(limit));
        if node.chosen && !node.is_sum() && (is_slow || node.is_record()) {
            self.slower_than.inspect(|&limit| node.prune(limit));
            self.ready.push(node);
        } else {
            node.children.into_iter().for_each(|child| self.give(child));
        }
    }

    pub(super) fn release(&mut self, slot: usize) {
        std::mem::take(&mut self.tracks[slot].held).into_iter().for_each(|root| self.give(root));
    }

    pub(super) fn quick(&self) -> Option<i64> {
        self.slower_than.map(|limit| limit / 20)
    }

    /// Puts a finished row under the process's innermost open call.
    pub(super) fn attach(&mut self, process: &Process, node: TreeNode) {
        let quick = self.quick();
        let track = entry(&mut self.tracks, process.slot);
        if let Some(server) = self.servers.get_mut(&process.id) {
            server.slot = Some(process.slot);
            if track.open.is_empty() {
                return track.held.push(node);
            }
        }
        match track.open.last_mut() {
            Some(parent) => parent.node.adopt(node, quick),
            None => {
                self.release(process.slot);
                self.give(node);
            }
        }
    }

    /// Takes the rows that began at `since` or later, with copies of the calls still open.
    pub(super) fn take_work(
        &mut self,
        slot: usize,
        since: i64,
        now: i64,
        finished: bool,
    ) -> Vec<TreeNode> {
        let track = &mut self.tracks[slot];
        let older = track.open.partition_point(|open| open.node.start < since);
        let (outer, inner) = track.open.split_at_mut(older);
        let mut copy = None;
        for open in inner.iter_mut().rev() {
            let mut node = open.node.cut(now, finished);
            copy.take().into_iter().for_each(|child| node.adopt(child, None));
            (open.shown, copy) = (true, Some(node));
        }
        outer.iter_mut().for_each(|open| open.serves = true);
        let lists = [&mut track.held]
            .into_iter()
            .chain(outer.iter_mut().map(|open| &mut open.node.children));
        let split = |rows: &mut Vec<TreeNode>| {
            rows.split_off(rows.partition_point(|row| row.start < since))
        };
        lists.flat_map(split).chain(copy).collect()
    }
}

/// The VM's helpers for the signals of dirty processes run all the time, and would bury the other trees.
fn is_signal_handler(event: &Event, meta: &Meta) -> bool {
    const MODULE: &str = "erts_dirty_process_signal_handler";
    let initial_call = event.tracee.and_then(|id| meta.process(id, "initial_call"));
    event.function().is_some_and(|function| &*function.module == MODULE)
        || initial_call.is_some_and(|call| call.starts_with(MODULE))
}
