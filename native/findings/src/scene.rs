//! Says in words where processes are, and for whom they wait.

use std::sync::Arc;

use ferrotrace_analysis::driver::Traces;
pub use ferrotrace_analysis::samples::telling_frames;
use ferrotrace_analysis::samples::{Activity, Crowd, Looks};
use ferrotrace_format::Id;
use ferrotrace_format::records::{CodePlace, ProcessKind, Wait, WaitRole};
use ferrotrace_text::units::{duration, grouped};

/// A chain of waits is told to so many processes past the first.
const HOPS: usize = 3;
/// A process with so many frames that are not the platform's is in the middle of something. A worker that waits
/// for its next job has its loop, and perhaps one function below that.
const DEEP: usize = 3;

/// The looks of one trace.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Scene<'a> {
    pub trace: u64,
    pub looks: &'a Looks,
    pub traces: &'a Traces<'a>,
}

/// `1 process`, `4,120 processes`.
pub fn processes(count: i64) -> String {
    format!("{} process{}", grouped(count), if count == 1 { "" } else { "es" })
}

/// The form of a verb for so many.
pub fn verb(count: i64, plural: &str) -> String {
    match (count, plural) {
        (1, "are") => "is".into(),
        (1, _) => format!("{plural}s"),
        _ => plural.into(),
    }
}

/// `a:f/1 (a.erl:3), called from b:g/2 (b.erl:9)`. Empty for an empty stack.
pub fn code(stack: &[CodePlace], traces: &Traces) -> String {
    let places = telling_frames(stack, traces).into_iter().map(|place| traces.names().place(place));
    let joints = ["", ", called from ", ", from "];
    joints.into_iter().zip(places).map(|(joint, place)| format!("{joint}{place}")).collect()
}

impl<'a> Scene<'a> {
    fn record_of(self, process: &Id) -> Option<&'a Wait> {
        self.looks.0.iter().rev().find_map(|look| look.awaited(process))
    }

    /// The name under which a process is registered.
    pub fn registered(self, process: &Id) -> Option<String> {
        let recorded = match self.record_of(process).and_then(|wait| wait.kind.as_ref()) {
            Some(ProcessKind::Name(name)) => Some(&**name),
            _ => None,
        };
        let known = self.traces.meta(self.trace).and_then(|meta| meta.process(process, "name"));
        Some(self.traces.names().registered(known.or(recorded)?).into())
    }

    /// The registered name of its parent.
    pub fn parent(self, process: &Id) -> Option<String> {
        self.registered(self.record_of(process)?.parent.as_ref()?)
    }

    /// Whether the process is of the traced node.
    pub fn is_local(self, process: &Id) -> bool {
        let node = self.traces.meta(self.trace).map(|meta| meta.node());
        node.is_none_or(|node| node == &*process.node) || &*process.node == "nonode@nohost"
    }

    /// Its registered name, or else its pid and what it is.
    pub fn name(self, process: &Id) -> String {
        if !self.is_local(process) {
            return format!("a process on {}", process.node);
        }
        let kind = self.record_of(process).and_then(|wait| wait.kind.as_ref());
        let label = || self.traces.label(process, self.trace).or_kind(kind, self.traces.names());
        self.registered(process).unwrap_or_else(|| label().to_string())
    }

    /// What to call so many processes of a kind, one of which is given.
    pub fn kind(self, kind: Option<&ProcessKind>, example: Option<&Arc<Id>>, count: i64) -> String {
        let name = example.filter(|_| count == 1).and_then(|pid| self.registered(pid));
        name.or(kind.map(|kind| self.traces.names().kind(kind)))
            .unwrap_or("(unnamed process)".into())
    }

    /// Whether the stack is that of a process in the middle of a job.
    pub fn is_deep(self, stack: &[CodePlace]) -> bool {
        self.depth(stack) >= DEEP
    }

    /// How many of its frames are not the platform's.
    pub fn depth(self, stack: &[CodePlace]) -> usize {
        stack.iter().filter(|place| !self.traces.origins.is_platform(&place.function)).count()
    }

    /// What so many do, as in `wait on a socket to 10.0.0.7:5432`.
    pub fn action(self, wait: &Wait, count: i64) -> String {
        let socket = match (&wait.peer, wait.inbound) {
            (Some(peer), _) => format!("a socket to {peer}"),
            (_, true) => "a client's socket".into(),
            _ => "a socket".into(),
        };
        let is_starting_child =
            wait.stack.first().is_some_and(|place| &*place.function.module == "proc_lib");
        let (plural, rest) = match (Activity::of(wait), &wait.on) {
            (Activity::Idle, _) => ("are", "idle".into()),
            (Activity::Call, Some(on)) if !self.is_local(on) => {
                ("wait", format!("for the node {}", on.node))
            }
            (Activity::Call, _) if is_starting_child => ("wait", "for a child to start".into()),
            (Activity::Call, Some(on)) if wait.each && count > 1 => {
                ("wait", format!("for a process each, such as {}", self.name(on)))
            }
            (Activity::Call, Some(on)) => ("wait", format!("for {}", self.name(on))),
            (Activity::Call, None) => ("wait", "for an answer".into()),
            (Activity::Message, _) => ("wait", "for a message".into()),
            (Activity::Paused, _) => ("are", "held by sys:suspend".into()),
            (Activity::Sleep, _) => ("sleep", String::new()),
            (Activity::Lock, _) => ("wait", "for a lock".into()),
            (Activity::Accept, _) => ("wait", "for a client".into()),
            (Activity::Connect, _) => ("wait", "to connect".into()),
            (Activity::Read, _) => ("wait", format!("on {socket}")),
            (Activity::Write, _) => ("wait", format!("to send on {socket}")),
            (Activity::Suspended, _) => ("are", "suspended".into()),
            (Activity::Program, _) => ("wait", "for a program".into()),
            (Activity::File, _) => ("wait", "for the file system".into()),
            (Activity::Running, _) => ("run", String::new()),
        };
        format!("{} {rest}", verb(count, plural)).trim_end().into()
    }

    /// The same, with where in the code.
    pub fn doing(self, wait: &Wait, count: i64) -> String {
        match code(&wait.stack, self.traces) {
            _ if wait.idle || wait.calling && self.depth(&wait.stack) == 0 => {
                self.action(wait, count)
            }
            place if place.is_empty() => self.action(wait, count),
            place => format!("{} in {place}", self.action(wait, count)),
        }
    }

    /// A sentence on the processes that those at a crowd's usual place wait for, down to the root.
    pub fn root(self, crowd: &Crowd) -> Option<String> {
        let usual = crowd.usual()?;
        crowd
            .records()
            .rev()
            .filter(|wait| wait.stack == usual.stack)
            .find_map(|wait| self.chain(wait))
    }

    /// The process that these wait for, the one that this waits for, and so on.
    pub fn hops(self, wait: &Wait) -> impl Iterator<Item = &'a Wait> + use<'a> {
        let next = move |wait: &Wait| {
            self.looks.awaited(wait.on.as_ref()?).usual().filter(|next| next.pid != wait.pid)
        };
        std::iter::successors(next(wait), move |wait| next(wait)).take(HOPS)
    }

    fn chain(self, wait: &Wait) -> Option<String> {
        let chain = self.hops(wait);
        let told = Vec::from_iter(chain.filter(|hop| !hop.idle).map(|hop| self.doing(hop, 1)));
        let subject =
            if wait.count > 1 && wait.target().is_none() { "Each of those" } else { "That" };
        (!told.is_empty()).then(|| format!("{subject} {}", told.join(", and that ")))
    }

    /// The processes that others wait for, and that wait for this one, however many are in between.
    pub fn held_up_by(self, process: &Arc<Id>) -> Vec<Arc<Id>> {
        let (mut all, mut next) = (vec![process.clone()], 0);
        while let Some(root) = all.get(next).cloned() {
            let waits = self.looks.crowds(|wait| match wait.role {
                Some(WaitRole::Awaited) if wait.on.as_ref() == Some(&root) => wait.pid.as_ref(),
                Some(WaitRole::Holder) if wait.target() == Some(&root) => wait.lender.as_ref(),
                _ => None,
            });
            let lasting = waits.into_iter().filter(|(_, crowd)| crowd.lasts(1, |_| 1));
            let new = Vec::from_iter(
                lasting.map(|(pid, _)| pid.clone()).filter(|pid| !all.contains(pid)),
            );
            all.extend(new);
            next += 1;
        }
        all
    }

    /// `38 processes wait for it, for 1.4s on average`.
    pub fn waiting_for_it(self, queue: &Crowd) -> String {
        let count = queue.usual_count();
        let time = match queue.mean_wait() {
            Some(wait) => format!(", for about {} each", duration(wait)),
            None => format!(", and none has gone on in {}", duration(self.looks.nanoseconds())),
        };
        format!("{} {} for it{time}", processes(count), verb(count, "wait"))
    }

    /// A sentence on where those of a queue are.
    pub fn callers(self, queue: &Crowd) -> Option<String> {
        let usual = queue.usual()?;
        let is_all = queue.share(|wait| wait.stack == usual.stack) > 0.9;
        let (who, place) = (
            if is_all { "Its callers" } else { "Many of its callers" },
            code(&usual.stack, self.traces),
        );
        (!place.is_empty()).then(|| format!("{who} wait in {place}"))
    }
}
