//! Follows each process's calls, to give an event its depth and a result its call.
//!
//! With `call_tree`, a call names the function that it will return to, and `return_to` names the
//! function that goes on. A call that returns to where its predecessor does is a tail call:
//!
//! ```text
//! call a, returns to top      a
//! call b, returns to a        a b      a body call: one deeper
//! call c, returns to a        a c      a tail call: in b's place
//! return_to a                 a
//! ```
//!
//! Without it, only calls whose results are traced nest.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use ferrotrace_format::{Event, FileError, Files, Function, Id, Kind, Meta, Step, Term};

/// Past this much memory in open calls, all are forgotten.
const MAX_WEIGHT: usize = 64 << 20;
/// How far down a stack a return looks for its call, and the most functions that are learnt.
const MAX_SEARCH: usize = 20_000;

/// The events of each file to learn from in advance.
const LOOKAHEAD: usize = 1_000_000;

/// Which finished calls to show.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Only {
    /// Those that took more than this many nanoseconds.
    SlowerThan(i64),
    /// Those that raised.
    Exceptions,
}

/// Where an event stands among its process's calls.
#[derive(Debug, Default, PartialEq)]
pub struct Placement {
    /// How many calls are open around it. A result stands at its call's depth.
    pub depth: usize,
    /// For a result whose call is in the trace: the nanoseconds between them.
    pub duration: Option<i64>,
    /// With an [`Only`]: that call's `{M, F, Arguments}`.
    pub call: Option<Term>,
}

struct Frame {
    function: Arc<Function>,
    caller: Option<Option<Arc<Function>>>,
    /// Whether a result may still come for it.
    pending: bool,
    start: i64,
    depth: usize,
    /// The depth of what happens inside it.
    inner: usize,
    call: Option<Term>,
    weight: usize,
}

/// The open calls of every process.
#[derive(Default)]
pub struct Calls {
    only: Option<Only>,
    stacks: HashMap<Arc<Id>, Vec<Frame>>,
    weight: usize,
    /// What the events have shown of a trace whose flags were its user's own.
    returning: HashSet<Arc<Function>>,
    has_return_to: bool,
}

impl Calls {
    /// With `only`, calls keep their arguments, and nothing else is shown.
    pub fn new(only: Option<Only>) -> Self {
        Calls { only, ..Calls::default() }
    }

    /// A trace with a spec says which of its calls will be seen to end. Others have to show it.
    fn has_to_learn(meta: &Meta) -> bool {
        !meta.header.contains_key("spec")
    }

    /// Looks ahead in traces that do not say which calls end, so that even their first calls nest.
    pub fn learn_from(&mut self, paths: &[PathBuf]) -> Result<(), FileError> {
        for path in paths.iter().filter(|path| path.is_file()) {
            let mut files = Files::open(std::slice::from_ref(path), false)?;
            for _ in 0..LOOKAHEAD {
                if files.advance()? == Step::End
                    || !files.traces().all(|(_, meta)| Self::has_to_learn(meta))
                {
                    break;
                }
                files.event().inspect(|event| self.learn(event));
            }
        }
        Ok(())
    }

    fn learn(&mut self, event: &Event) {
        match (event.kind, event.function()) {
            (Kind::ReturnTo, _) => self.has_return_to = true,
            (Kind::ReturnFrom | Kind::ExceptionFrom, Some(function))
                if self.returning.len() < MAX_SEARCH && !self.returning.contains(function) =>
            {
                self.returning.insert(function.clone());
            }
            _ => {}
        }
    }

    /// Takes the next event. `None` if it is not to be shown.
    pub fn place(&mut self, event: &Event, meta: &Meta) -> Option<Placement> {
        // After a gap, a result could be paired with another call of its function.
        if event.gap().is_some() || self.weight > MAX_WEIGHT {
            (self.stacks, self.weight) = Default::default();
        }
        let placement =
            event.tracee.map(|tracee| self.follow(event, tracee, meta)).unwrap_or_default();
        let shown = match self.only {
            Some(Only::SlowerThan(limit)) => placement.duration > Some(limit),
            Some(Only::Exceptions) => event.kind == Kind::ExceptionFrom,
            None => true,
        };
        (shown || event.kind == Kind::Record).then_some(placement)
    }

    fn follow(&mut self, event: &Event, tracee: &Arc<Id>, meta: &Meta) -> Placement {
        let unknown = Self::has_to_learn(meta);
        if unknown {
            self.learn(event);
        }
        let tree = self.has_return_to || meta.header.contains_key("call_tree");
        let mut frames = self.stacks.remove(tracee).unwrap_or_default();
        let mut stack = Stack { frames: &mut frames, weight: &mut self.weight };
        let placement = match (event.kind, event.function()) {
            (Kind::Call, Some(function)) => {
                let nests = tree || event.returns() || self.returning.contains(function);
                let depth = if tree { stack.depth_of_call(event) } else { stack.inner() };
                if nests || unknown {
                    let pending = event.returns()
                        || (unknown && (!tree || self.returning.contains(function)));
                    let parts = self.only.filter(|_| pending).and_then(|_| event.parts().ok());
                    let call = parts.map(|parts| parts.message);
                    stack.push(Frame {
                        function: function.clone(),
                        caller: event.caller().map(Option::<&_>::cloned),
                        pending,
                        start: event.time,
                        depth,
                        inner: depth + usize::from(nests),
                        weight: 2 * size_of::<Frame>()
                            + call.as_ref().map_or(0, |_| 40 * event.size()),
                        call,
                    });
                }
                Placement { depth, ..Placement::default() }
            }
            (Kind::ReturnFrom | Kind::ExceptionFrom, Some(function)) => {
                stack.finish(function, event.time, tree)
            }
            (kind, function) => {
                match kind {
                    Kind::ReturnTo => stack.resume(function),
                    Kind::Exit => stack.truncate(0),
                    _ => {}
                }
                Placement { depth: stack.inner(), ..Placement::default() }
            }
        };
        if !frames.is_empty() {
            self.stacks.insert(tracee.clone(), frames);
        }
        placement
    }
}

struct Stack<'a> {
    frames: &'a mut Vec<Frame>,
    weight: &'a mut usize,
}

impl Stack<'_> {
    fn inner(&self) -> usize {
        self.frames.last().map_or(0, |top| top.inner)
    }

    fn push(&mut self, frame: Frame) {
        *self.weight += frame.weight;
        self.frames.push(frame);
    }

    fn truncate(&mut self, length: usize) {
        *self.weight -= self.frames.drain(length..).map(|frame| frame.weight).sum::<usize>();
    }

    fn find(&self, test: impl Fn(&Frame) -> bool) -> Option<usize> {
        let above = self.frames.iter().rev().take(MAX_SEARCH).position(test)?;
        Some(self.frames.len() - 1 - above)
    }

    /// Inside a function that called itself, the VM's events cannot tell a tail call from a body
    /// call. It counts as a body call.
    fn depth_of_call(&mut self, event: &Event) -> usize {
        let (Some(top), Some(caller)) = (self.frames.last(), event.caller()) else {
            return self.inner();
        };
        if caller == Some(&top.function) || top.caller.as_ref().map(Option::as_ref) != Some(caller)
        {
            return top.inner;
        }
        let depth = top.depth;
        if !top.pending {
            self.truncate(self.frames.len() - 1);
        }
        depth
    }

    /// In a call tree the frame stays for the `return_to` that follows.
    fn finish(&mut self, function: &Arc<Function>, time: i64, tree: bool) -> Placement {
        let Some(at) = self.find(|frame| frame.pending && frame.function == *function) else {
            return Placement { depth: self.inner(), ..Placement::default() };
        };
        let frame = &mut self.frames[at];
        frame.pending = false;
        let duration = Some(time.saturating_sub(frame.start));
        let placement = Placement { depth: frame.depth, duration, call: frame.call.take() };
        self.truncate(at + usize::from(tree));
        placement
    }

    fn resume(&mut self, function: Option<&Arc<Function>>) {
        let Some(top) = self.frames.len().checked_sub(1) else { return };
        let returns_there =
            |frame: &Frame| frame.caller.as_ref().map(Option::as_ref) == Some(function);
        let length = match self.find(returns_there) {
            // With it go the calls whose place it took.
            Some(at) => {
                let depth = self.frames[at].depth;
                self.frames[..at]
                    .iter()
                    .rposition(|frame| frame.depth < depth)
                    .map_or(0, |below| below + 1)
            }
            // An exception, or a trace without callers.
            None => {
                let is_resumed = |frame: &Frame| Some(&frame.function) == function;
                self.frames[..top].iter().rposition(is_resumed).map_or(0, |at| at + 1)
            }
        };
        self.truncate(length);
    }
}
