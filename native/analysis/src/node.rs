//! A row of a call tree, with the rows below it.

use std::sync::Arc;

use ferrotrace_format::{Event, Id, Kind, Meta, Parts, RecordKind, Term};

use crate::process::Spent;

/// How many quick rows in a run are shown before the rest are only counted.
const QUICK_RUN: usize = 3;
/// No tree gets higher, however many servers call each other.
const MAX_HEIGHT: u16 = 500;

/// What a row stands for.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub enum What {
    /// A call and perhaps its result, or any other event.
    Event { kind: Kind, parts: Box<Parts>, result: Option<(Kind, Term)> },
    /// A `gen` call, from the send to the reply.
    Request { server: Term, name: Option<Arc<str>>, request: Term, queued: Option<i64> },
    /// This many quick rows.
    Skipped(u64),
}

/// A row, and those below it.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub struct Node {
    pub what: What,
    /// Wall time, if the trace has its clock. Else only differences mean anything.
    pub start: i64,
    pub has_clock: bool,
    pub duration: Option<i64>,
    pub own: Spent,
    /// False if the row ends before the call's return or the request's reply.
    pub finished: bool,
    pub process: Option<Arc<Id>>,
    pub name: Option<Arc<str>>,
    /// For a receive: who sent the message, and how long before.
    pub origin: Option<(Arc<Id>, i64)>,
    /// Whether the caller of [`crate::Trees::choose`] wants it.
    pub chosen: bool,
    pub children: Vec<Node>,
    height: u16,
    size: usize,
}

impl Node {
    pub(crate) fn new(what: What, event: &Event, meta: &Meta, chosen: bool) -> Self {
        Node {
            what,
            start: event.time.saturating_add(meta.first_offset),
            has_clock: meta.offset.is_some(),
            duration: None,
            own: Spent::default(),
            finished: true,
            process: event.tracee.cloned(),
            name: event.tracee.and_then(|id| meta.process(id, "name")).map(Arc::from),
            origin: None,
            chosen,
            children: Vec::new(),
            height: 0,
            size: event.size(),
        }
    }

    /// Roughly the memory of this row alone.
    pub(crate) fn own_weight(&self) -> usize {
        2 * size_of::<Node>() + size_of::<Parts>() + 150 + 24 * self.size
    }

    pub(crate) fn weight(&self) -> usize {
        self.own_weight() + self.children.iter().map(Node::weight).sum::<usize>()
    }

    /// Whether it is one of Ferrotrace's own notices, which no view leaves out.
    pub fn is_record(&self) -> bool {
        let is_mark = |parts: &Parts| parts.record_kind() == Some(RecordKind::Mark);
        matches!(&self.what, What::Event { kind: Kind::Record, parts, .. } if !is_mark(parts))
    }

    pub(crate) fn set_result(&mut self, event: &Event) {
        if let What::Event { result, .. } = &mut self.what {
            *result = event.parts().ok().and_then(|parts| Some((event.kind, parts.extra?)));
            self.size += event.size();
        }
    }

    /// A copy that ends now, and takes the children so far.
    pub(crate) fn cut(&mut self, now: i64, finished: bool) -> Node {
        let children = std::mem::take(&mut self.children);
        Node { children, finished, duration: Some(now.saturating_sub(self.start)), ..self.clone() }
    }

    fn is_quick(&self, limit: Option<i64>) -> bool {
        limit.is_some_and(|limit| self.duration.unwrap_or(0) <= limit) && !self.is_record()
    }

    /// Adds a child. One that takes no longer than `quick` is without its own, and in a run of such
    /// it is only counted.
    pub(crate) fn adopt(&mut self, mut child: Node, quick: Option<i64>) {
        let is_quick = child.is_quick(quick);
        if is_quick || child.height >= MAX_HEIGHT {
            (child.children, child.height) = (Vec::new(), 0);
        }
        self.height = self.height.max(child.height + 1);
        let run = self
            .children
            .iter()
            .rev()
            .take_while(|row| row.is_quick(quick))
            .take(QUICK_RUN)
            .count();
        let count = if let What::Skipped(count) = child.what { count } else { 1 };
        match self.children.last_mut() {
            Some(Node { what: What::Skipped(skipped), duration, .. }) if is_quick => {
                *skipped += count;
                *duration = Some(duration.unwrap_or(0).saturating_add(child.duration.unwrap_or(0)));
            }
            _ if is_quick && run == QUICK_RUN => {
                self.children.push(Node {
                    what: What::Skipped(count),
                    own: Spent::default(),
                    finished: true,
                    origin: None,
                    ..child
                });
            }
            _ => self.children.push(child),
        }
    }

    /// Folds, all the way down, what is within `limit` and less than a tenth of its parent.
    pub(crate) fn prune(&mut self, limit: i64) {
        let quick = limit.min(self.duration.unwrap_or(0) / 10);
        for mut child in std::mem::take(&mut self.children) {
            child.prune(limit);
            self.adopt(child, Some(quick));
        }
    }
}
