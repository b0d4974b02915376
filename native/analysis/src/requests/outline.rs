//! The rows of a request's tree: repeated steps are one row, and those that set its duration are marked.

use std::collections::{HashMap, HashSet};

use ferrotrace_format::{Function, Id, Term};

use super::request::{Action, Hop, HopKind, Request, RequestStep};
use super::standing::Standing;
use crate::stacks::StackFrame;

/// Steps below this many rows have none.
const MAX_DEPTH: usize = 100;
/// Like messages to at least this many processes are one row.
const MANY_RECEIVERS: usize = 4;
/// A row is marked if it is at least this part of the request's duration.
const MARKED_PART: i64 = 10;

/// How a row stands to the end of the entry call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Timing {
    /// All that is known of it came before.
    Within,
    /// It began before, and was still going on so many nanoseconds after.
    Outlasts(i64),
    /// It began after.
    After,
}

/// A row, and those below it.
pub struct Outline<'a> {
    /// The steps that it stands for, which are alike. There is at least one.
    pub steps: Vec<&'a RequestStep>,
    /// For how long at least one of them was going on. `None` if none has an end.
    pub duration: Option<i64>,
    /// Whether the request was waiting for it, for a good part of its duration.
    pub is_critical: bool,
    /// See [`Timing`].
    pub timing: Timing,
    /// In the order of their first steps.
    pub children: Vec<Outline<'a>>,
}

/// What steps have in common when they are alike.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Likeness<'a> {
    Call(&'a Function),
    Hop(HopKind, Vec<&'a str>, Option<&'a Id>),
    Telemetry(Vec<&'a str>, Option<&'a [u8]>),
    Log(String),
    Sample(&'a StackFrame),
    Own(Option<&'a Standing>),
}

struct Tree<'a> {
    request: &'a Request,
    children: Vec<Vec<usize>>,
    /// The time of the last thing that is known of each step, or of any below it.
    latest: Vec<i64>,
    critical: HashSet<usize>,
}

impl Request {
    /// The row of the entry call.
    pub fn outline(&self) -> Outline<'_> {
        let mut tree = Tree::new(self);
        if let Some(end) = self.entry().end {
            tree.mark(0, end, 0);
        }
        tree.row(vec![0], 0)
    }
}

/// The atoms that say what sort of message or call this is, and the name of a fun.
fn sort_of(hop: &Hop) -> Vec<&str> {
    match hop.content() {
        _ if hop.is_task() => vec!["task"],
        Term::Cut(fun) if hop.kind == HopKind::Spawn => Vec::from_iter(fun.prefix.as_text()),
        call if hop.kind == HopKind::Spawn => {
            call.fields().iter().filter_map(Term::as_atom).collect()
        }
        content => {
            let first = content.get("__struct__").or(content.fields().first());
            Vec::from_iter(first.unwrap_or(content).as_atom())
        }
    }
}

/// The start of a binary that may have been cut.
fn bytes(term: &Term) -> Option<&[u8]> {
    match term {
        Term::Binary(bytes) => Some(bytes),
        Term::Cut(cut) => bytes(&cut.prefix),
        _ => None,
    }
}

/// The length of the union of the steps' times.
fn covered<'a>(steps: impl Iterator<Item = &'a RequestStep>) -> Option<i64> {
    let mut spans = Vec::from_iter(steps.filter_map(|step| Some((step.start, step.end?))));
    spans.sort_unstable();
    let add = |(total, reached): (i64, i64), &(start, end): &(i64, i64)| {
        (total + (end - start.max(reached)).max(0), reached.max(end))
    };
    Some(spans.iter().fold((0, spans.first()?.0), add).0)
}

impl<'a> Tree<'a> {
    fn new(request: &'a Request) -> Self {
        let (steps, children) = (&request.steps, request.children());
        let own = |step: &RequestStep| match step.action {
            _ if step.is_folded => step.start,
            Action::Hop(hop) => {
                step.end.unwrap_or(step.start + request.hops[hop].queued.unwrap_or(0))
            }
            _ => step.end.unwrap_or(step.start),
        };
        let mut latest = Vec::from_iter(steps.iter().map(own));
        let mut downwards = vec![0];
        for index in 0..steps.len() {
            downwards.extend(downwards.get(index).map_or(&[][..], |&at: &usize| &children[at]));
        }
        for &at in downwards.iter().rev() {
            latest[steps[at].parent] = latest[steps[at].parent].max(latest[at]);
        }
        Tree { request, children, latest, critical: HashSet::new() }
    }

    fn hop(&self, at: usize) -> Option<&'a Hop> {
        let Action::Hop(hop) = self.request.steps[at].action else { return None };
        Some(&self.request.hops[hop])
    }

    /// Goes back from `until`, each time to the child that was the last to finish.
    fn mark(&mut self, at: usize, mut until: i64, depth: usize) {
        self.critical.insert(at);
        let awaited = |&child: &usize| Some((self.request.steps[child].held_up_until()?, child));
        let mut children = Vec::from_iter(self.children[at].iter().filter_map(awaited));
        children.sort_unstable();
        for (end, child) in children.into_iter().rev().filter(|_| depth < MAX_DEPTH) {
            let start = self.request.steps[child].start;
            // The times of spans are the program's own, and may overlap a little.
            if end <= until
                || !matches!(self.request.steps[child].action, Action::Hop(_)) && start < until
            {
                self.mark(child, end, depth + 1);
                until = start;
            }
        }
    }

    /// The steps that have rows below this one. A process that only starts others makes way for them.
    fn shown_children(&self, at: usize) -> Vec<usize> {
        let shown = |at: usize| {
            self.children[at].iter().copied().filter(|&child| !self.request.steps[child].is_folded)
        };
        let done = |at: usize| {
            shown(at).filter(|&child| !matches!(self.request.steps[child].action, Action::Own(_)))
        };
        let is_task = |at: usize| self.hop(at).is_some_and(Hop::is_task);
        let is_manager =
            |at: usize| is_task(at) && done(at).next().is_some() && done(at).all(is_task);
        shown(at)
            .flat_map(|child| if is_manager(child) { done(child).collect() } else { vec![child] })
            .collect()
    }

    fn likeness(&self, at: usize) -> Likeness<'a> {
        match &self.request.steps[at].action {
            Action::Call { function, .. } => Likeness::Call(function),
            &Action::Hop(hop) => {
                let hop = &self.request.hops[hop];
                Likeness::Hop(hop.kind, sort_of(hop), None)
            }
            Action::Telemetry { name, metadata, .. } => {
                let name = name.items().iter().filter_map(Term::as_atom).collect();
                Likeness::Telemetry(name, metadata.get("query").and_then(bytes))
            }
            Action::Log { level, message } => Likeness::Log(format!("{level:?} {message:?}")),
            Action::Sample(frame) => Likeness::Sample(frame),
            Action::Own(standing) => Likeness::Own(standing.as_ref()),
        }
    }

    fn is_after(&self, at: usize) -> bool {
        self.request.entry().end.is_some_and(|end| self.request.steps[at].start > end)
    }

    /// Sorts steps into rows. Messages to a few processes get a row for each.
    fn group(&self, steps: Vec<usize>) -> Vec<Vec<usize>> {
        let receiver = |at: usize| {
            self.hop(at)
                .filter(|hop| hop.kind != HopKind::Spawn)
                .and_then(|hop| hop.to.as_id())
                .map(|id| &**id)
        };
        let mut receivers: HashMap<Likeness, HashSet<Option<&Id>>> = HashMap::new();
        steps.iter().for_each(|&at| {
            _ = receivers.entry(self.likeness(at)).or_default().insert(receiver(at))
        });
        let mut groups: HashMap<(Likeness, bool), Vec<usize>> = HashMap::new();
        for at in steps {
            let mut likeness = self.likeness(at);
            let are_few = receivers[&likeness].len() < MANY_RECEIVERS;
            if let Likeness::Hop(_, _, to) = &mut likeness {
                *to = receiver(at).filter(|_| are_few);
            }
            groups.entry((likeness, self.is_after(at))).or_default().push(at);
        }
        let mut groups = Vec::from_iter(groups.into_values());
        groups
            .sort_by_key(|group| group.iter().map(|&at| (self.request.steps[at].start, at)).min());
        groups
    }

    /// A step that is like the one above it, as in a recursion, joins that one's row.
    fn row(&self, mut members: Vec<usize>, depth: usize) -> Outline<'a> {
        let (likeness, mut below, mut next) = (self.likeness(members[0]), Vec::new(), 0);
        while let Some(&member) = members.get(next) {
            let joins = |&child: &usize| {
                let is_same_process =
                    self.request.steps[child].process == self.request.steps[member].process;
                member != 0 && is_same_process && self.likeness(child) == likeness
            };
            let (joining, others): (Vec<_>, Vec<_>) =
                self.shown_children(member).into_iter().partition(joins);
            members.extend(joining);
            below.extend(others);
            next += 1;
        }
        let step = |&at: &usize| &self.request.steps[at];
        let critical = members.iter().filter(|at| self.critical.contains(at));
        let awaited = critical.map(|&at| step(&at).held_up_until().unwrap_or(0) - step(&at).start);
        let whole = self.request.entry().duration().unwrap_or(0);
        let latest = members.iter().map(|&at| self.latest[at]).max().unwrap_or(0);
        let timing = match self.request.entry().end {
            _ if self.is_after(members[0]) => Timing::After,
            Some(end) if latest > end && depth > 0 => Timing::Outlasts(latest - end),
            _ => Timing::Within,
        };
        below.retain(|_| depth < MAX_DEPTH);
        Outline {
            duration: covered(members.iter().map(step)),
            is_critical: depth > 0 && awaited.fold(0, i64::saturating_add) > whole / MARKED_PART,
            timing,
            children: self
                .group(below)
                .into_iter()
                .map(|group| self.row(group, depth + 1))
                .collect(),
            steps: members.iter().map(step).collect(),
        }
    }
}
