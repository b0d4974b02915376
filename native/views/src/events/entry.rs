//! One thing that is printed.

use std::sync::Arc;

use ferrotrace_analysis::calls::PlacedEvent;
use ferrotrace_analysis::requests::{Action, NamedRequest, RequestStep};
use ferrotrace_analysis::trees::TreeNode;
use ferrotrace_format::{Function, Kind};

/// A line, or a tree.
#[allow(missing_docs)]
pub enum Entry {
    Event(Box<PlacedEvent>),
    Request(Box<NamedRequest>),
    Tree(Box<TreeNode>),
}

/// Those that were called for a request.
pub(super) fn called_in(named: &NamedRequest) -> impl Iterator<Item = &Arc<Function>> {
    fn called(step: &RequestStep) -> Option<&Arc<Function>> {
        if let Action::Call { function, .. } = &step.action { Some(function) } else { None }
    }
    named.request.steps.iter().filter_map(called)
}

impl Entry {
    /// The identity of its trace.
    pub fn trace(&self) -> u64 {
        match self {
            Entry::Event(event) => event.trace,
            Entry::Request(named) => named.request.trace,
            Entry::Tree(root) => root.trace,
        }
    }

    /// When it began, by a clock that entries of one sort share. One of Ferrotrace's own records has none.
    pub fn time(&self) -> Option<i64> {
        match self {
            Entry::Event(event) => (event.kind != Kind::Record).then_some(event.time),
            Entry::Request(named) => Some(named.request.entry().start),
            Entry::Tree(root) => (!root.is_record()).then_some(root.start),
        }
    }

    /// The functions that its events name.
    pub fn functions(&self) -> Vec<&Arc<Function>> {
        match self {
            Entry::Event(event) => event.function.iter().collect(),
            Entry::Request(named) => called_in(named).collect(),
            Entry::Tree(root) => root.functions(),
        }
    }
}
