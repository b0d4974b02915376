//! A row of a call tree, with the rows below it.

use std::cmp::Reverse;
use std::sync::Arc;

use ferrotrace_format::{Event, Function, Id, Kind, Meta, Parts, RecordKind, Term};

use crate::replay::TimeSplit;

/// In a longer run of quick rows than this, those that are alike become one row.
const QUICK_RUN: usize = 3;
/// The most rows of such a run while it grows. Further ones are only counted.
const MAX_RUN: usize = 64;
/// No tree gets higher, however many servers call each other.
const MAX_HEIGHT: u16 = 500;

/// What a row stands for.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub enum NodeKind {
    /// A call and perhaps its result, or any other event.
    Event { kind: Kind, parts: Box<Parts>, result: Option<(Kind, Term)> },
    /// A `gen` call, from the send to the reply.
    Request { server: Term, name: Option<Arc<str>>, request: Term, queued: Option<i64> },
    /// This many quick rows of one sort.
    Repeated(u64, Alike),
    /// This many quick rows of several sorts.
    Skipped(u64),
}

/// What quick rows have in common that are shown as one.
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs)]
pub enum Alike {
    Calls(Arc<Function>),
    Requests { server: Term, name: Option<Arc<str>> },
    Events(Kind),
}

/// A row, and those below it.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub struct TreeNode {
    pub what: NodeKind,
    /// The identity of its trace.
    pub trace: u64,
    /// Wall time, if the trace has its clock. Else only differences mean anything.
    pub start: i64,
    pub has_clock: bool,
    pub duration: Option<i64>,
    pub own: TimeSplit,
    /// Nanoseconds in it or in a muted function that it called. They are not part of `own`.
    pub unattributed: i64,
    /// For a request: whether the trace cannot tell when the server began to work on it.
    pub is_queueing_unknown: bool,
    /// For a request: whether events were missing meanwhile, among which its reply may be.
    pub may_lack_events: bool,
    /// False if the row ends before the call's return or the request's reply.
    pub finished: bool,
    pub process: Option<Arc<Id>>,
    pub name: Option<Arc<str>>,
    /// For a receive: who sent the message, and how long before.
    pub origin: Option<(Arc<Id>, i64)>,
    /// Whether the caller of [`super::Trees::choose`] wants it.
    pub chosen: bool,
    pub children: Vec<TreeNode>,
    function: Option<Arc<Function>>,
    height: u16,
    size: usize,
}

impl TreeNode {
    pub(crate) fn new(what: NodeKind, event: &Event, meta: &Meta, chosen: bool) -> Self {
        TreeNode {
            what,
            trace: meta.identity,
            start: event.time.saturating_add(meta.first_offset),
            has_clock: meta.offset.is_some(),
            duration: None,
            own: TimeSplit::default(),
            unattributed: 0,
            is_queueing_unknown: false,
            may_lack_events: false,
            finished: true,
            process: event.tracee.cloned(),
            name: event.tracee.and_then(|id| meta.process(id, "name")).map(Arc::from),
            origin: None,
            chosen,
            children: Vec::new(),
            function: event.function().filter(|_| event.kind == Kind::Call).cloned(),
            height: 0,
            size: event.size(),
        }
    }

    /// Roughly the memory of this row alone.
    pub(crate) fn own_weight(&self) -> usize {
        2 * size_of::<TreeNode>() + size_of::<Parts>() + 150 + 24 * self.size
    }

    pub(crate) fn weight(&self) -> usize {
        self.own_weight() + self.children.iter().map(TreeNode::weight).sum::<usize>()
    }

    /// Whether it is one of Ferrotrace's own notices, which no view leaves out.
    pub fn is_record(&self) -> bool {
        let is_mark = |parts: &Parts| parts.record_kind() == Some(RecordKind::Mark);
        matches!(&self.what, NodeKind::Event { kind: Kind::Record, parts, .. } if !is_mark(parts))
    }

    pub(crate) fn set_result(&mut self, event: &Event) {
        if let NodeKind::Event { result, .. } = &mut self.what {
            *result = event.parts().ok().and_then(|parts| Some((event.kind, parts.extra?)));
            self.size += event.size();
        }
    }

    /// A copy that ends now, and takes the children so far.
    pub(crate) fn cut(&mut self, now: i64, finished: bool) -> TreeNode {
        let children = std::mem::take(&mut self.children);
        TreeNode {
            children,
            finished,
            duration: Some(now.saturating_sub(self.start)),
            ..self.clone()
        }
    }

    /// Ends it at this wall time at the latest, with all below it.
    pub(crate) fn end_by(&mut self, time: i64) {
        self.children.retain(|child| child.start <= time);
        self.children.iter_mut().for_each(|child| child.end_by(time));
        let room = time.saturating_sub(self.start).max(0);
        if self.duration > Some(room) {
            (self.duration, self.finished) = (Some(room), false);
            (self.own, self.unattributed) = (TimeSplit::default(), 0);
            if let NodeKind::Event { result, .. } = &mut self.what {
                *result = None;
            }
        }
    }

    /// Whether it, or any call below it, raised.
    pub fn has_exception(&self) -> bool {
        matches!(self.what, NodeKind::Event { result: Some((Kind::ExceptionFrom, _)), .. })
            || self.children.iter().any(TreeNode::has_exception)
    }

    /// The functions that are called in it, and in the rows below it.
    pub fn functions(&self) -> Vec<&Arc<Function>> {
        self.function.iter().chain(self.children.iter().flat_map(TreeNode::functions)).collect()
    }

    /// Whether it stands for several rows.
    pub(crate) fn is_sum(&self) -> bool {
        matches!(self.what, NodeKind::Repeated(..) | NodeKind::Skipped(_))
    }

    fn count(&self) -> u64 {
        if let NodeKind::Repeated(count, _) | NodeKind::Skipped(count) = self.what {
            count
        } else {
            1
        }
    }

    fn sort(&self) -> Option<Alike> {
        match (&self.what, &self.function) {
            (NodeKind::Repeated(_, alike), _) => Some(alike.clone()),
            (NodeKind::Skipped(_), _) => None,
            (NodeKind::Request { server, name, .. }, _) => {
                Some(Alike::Requests { server: server.clone(), name: name.clone() })
            }
            (NodeKind::Event { .. }, Some(function)) => Some(Alike::Calls(function.clone())),
            (NodeKind::Event { kind, .. }, None) => Some(Alike::Events(*kind)),
        }
    }

    /// Makes it stand for `other` too. They are of this sort, or of several.
    fn absorb(&mut self, other: &TreeNode, sort: Option<Alike>) {
        let count = self.count() + other.count();
        self.what = sort.map_or(NodeKind::Skipped(count), |sort| NodeKind::Repeated(count, sort));
        self.duration =
            Some(self.duration.unwrap_or(0).saturating_add(other.duration.unwrap_or(0)));
        self.unattributed = self.unattributed.saturating_add(other.unattributed);
        self.own += other.own;
        (self.finished, self.origin) = (true, None);
    }

    fn is_quick(&self, limit: Option<i64>) -> bool {
        let is_within = |limit| self.is_sum() || self.duration.unwrap_or(0) <= limit;
        limit.is_some_and(is_within) && !self.is_record()
    }

    /// Adds a child. One that takes no longer than `quick` is without its own, and in a long run of
    /// such it joins the others of its sort.
    pub(crate) fn adopt(&mut self, mut child: TreeNode, quick: Option<i64>) {
        let is_quick = child.is_quick(quick);
        if is_quick || child.height >= MAX_HEIGHT {
            (child.children, child.height) = (Vec::new(), 0);
        }
        self.height = self.height.max(child.height + 1);
        if !is_quick {
            return self.children.push(child);
        }
        let run = self.children.iter().rev().take_while(|row| row.is_quick(quick));
        let start = self.children.len() - run.take(MAX_RUN).count();
        let before: u64 = self.children[start..].iter().map(TreeNode::count).sum();
        if before + child.count() <= QUICK_RUN as u64 {
            return self.children.push(child);
        }
        // The first few have had a row each until now.
        if before <= QUICK_RUN as u64 {
            self.children.split_off(start).into_iter().for_each(|row| self.join(row, start));
        }
        self.join(child, start);
    }

    /// Adds a child to the run of quick ones that begins at `start`.
    fn join(&mut self, child: TreeNode, start: usize) {
        let (sort, run) = (child.sort(), &mut self.children[start..]);
        if let Some(row) = run.iter_mut().find(|row| row.sort() == sort) {
            row.absorb(&child, sort);
        } else if let Some(last) = run.get_mut(MAX_RUN - 1) {
            last.absorb(&child, None);
        } else {
            self.children.push(child);
        }
    }

    /// Folds, all the way down, what is within `limit` and less than a tenth of its parent.
    pub(crate) fn prune(&mut self, limit: i64) {
        let quick = limit.min(self.duration.unwrap_or(0) / 10);
        for mut child in std::mem::take(&mut self.children) {
            child.prune(limit);
            self.adopt(child, Some(quick));
        }
        let mut run = Vec::new();
        for child in std::mem::take(&mut self.children) {
            if child.is_quick(Some(quick)) {
                run.push(child);
            } else {
                self.children.extend(thinned(std::mem::take(&mut run), quick));
                self.children.push(child);
            }
        }
        self.children.extend(thinned(run, quick));
    }
}

/// Of a run of quick rows, the few longest keep their names, and so do sums that are longer than
/// `quick`. The rest become one row at the end.
fn thinned(run: Vec<TreeNode>, quick: i64) -> Vec<TreeNode> {
    let has_name = |row: &TreeNode| !matches!(row.what, NodeKind::Skipped(_));
    let mut longest = Vec::from_iter((0..run.len()).filter(|&at| has_name(&run[at])));
    longest.sort_by_key(|&at| Reverse(run[at].duration));
    longest.truncate(QUICK_RUN);
    let (mut kept, mut rest) = (Vec::new(), None::<TreeNode>);
    for (at, row) in run.into_iter().enumerate() {
        match &mut rest {
            _ if longest.contains(&at) || has_name(&row) && row.duration > Some(quick) => {
                kept.push(row);
            }
            Some(rest) => rest.absorb(&row, None),
            None => rest = Some(row),
        }
    }
    kept.extend(rest);
    kept
}
