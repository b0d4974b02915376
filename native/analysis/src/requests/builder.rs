//! Adds to the tree of one request, event by event.
//!
//! A *strand* is one process's work on one thing: the entry call, a message that it took, or all that it
//! does after it was spawned. A message begins a new strand below the one that sent it, unless it comes
//! back to a process that is waiting further up. Then it is an answer, and that process goes on.
//!
//! ```text
//! entry ── spawn ──────────────────────────── takes the result ── returns
//! task        └── call ───────────── reply ── send ┘
//! server            └── queued ── takes it ┘
//! ```

use std::collections::HashMap;
use std::sync::Arc;

use ferrotrace_format::{Function, Id, Kind, Term, follow};

use super::event::Serial;
use super::request::{Action, Hop, HopKind, Request, RequestStep};
use crate::messages::{GenMessage, OpenCalls};
use crate::samples::is_plumbing_library;

/// How far up an answer looks for the process that waits for it.
const MAX_CLIMB: usize = 200;

/// How deep in a term a stack trace is looked for.
const STACK_DEPTH: usize = 10;

/// A request that is still being added to.
pub struct RequestBuilder {
    pub request: Request,
    /// The sends that may still be waiting for their receipts.
    pub serials: Vec<Serial>,
    pub weight: usize,
    /// The time of its latest event.
    pub latest: i64,
    /// For each strand: its innermost open call. With none, it has no entry here.
    open_calls: HashMap<usize, usize>,
    /// The steps of the calls that have no reply yet.
    unanswered: OpenCalls<Vec<usize>>,
    /// The strand of each process that was spawned for the request.
    spawned: HashMap<Arc<Id>, usize>,
    /// Each hop's step.
    hop_steps: Vec<usize>,
    /// The spans that have begun and not ended: the strand, the name without its `start`, and the time.
    spans: Vec<(usize, Vec<Term>, i64)>,
}

/// The first stack trace in a term, such as a crash report.
fn stack_in(term: &Term, depth: usize) -> Option<&Term> {
    let is_frame = |frame: &Term| {
        matches!(frame.fields(), [Term::Atom(_), Term::Atom(_), _, Term::List(_) | Term::Cut(_)])
    };
    let inside = |part| stack_in(part, depth.checked_sub(1)?);
    match term {
        Term::List(items) if items.first().is_some_and(is_frame) => Some(term),
        Term::List(items) | Term::Tuple(items) => items.iter().find_map(inside),
        Term::Map(pairs) => pairs.iter().map(|(_, value)| value).find_map(inside),
        Term::Cut(cut) => inside(&cut.prefix),
        _ => None,
    }
}

fn has_tag(message: &Term, tag: &str, size: usize) -> bool {
    message.fields().len() == size && message.fields()[0].as_atom() == Some(tag)
}

/// What a process was spawned to run, from the VM's `spawn_request`. It looks through `proc_lib`.
fn spawned_call(request: &Term) -> Option<Term> {
    let [_, _, _, _, function, _, _, arguments] = request.fields() else { return None };
    let function = function.as_function()?;
    Some(match (&*function.module, &*function.name, arguments.items()) {
        ("proc_lib", "init_p", [_, _, module, name, arguments]) => {
            Term::Tuple(vec![module.clone(), name.clone(), arguments.clone()])
        }
        ("proc_lib", "init_p", [_, _, fun]) | ("erlang", "apply", [fun, _]) => fun.clone(),
        _ => function.with(arguments.clone()),
    })
}

impl RequestBuilder {
    pub fn new(process: &Arc<Id>, (function, call): (Arc<Function>, Term), time: i64) -> Self {
        let entry = RequestStep::new(
            Action::Call { function: function.clone(), call },
            Some(process),
            0,
            time,
        );
        let request = Request {
            function,
            steps: vec![entry],
            hops: Vec::new(),
            processes: vec![process.clone()],
            http: None,
            stack: None,
            batching: Vec::new(),
            cut: None,
            has_clock: false,
            trace: 0,
        };
        let (serials, weight, open_calls, unanswered, spawned, hop_steps, spans) =
            Default::default();
        RequestBuilder {
            request,
            serials,
            weight,
            latest: time,
            open_calls,
            unanswered,
            spawned,
            hop_steps,
            spans,
        }
    }

    /// Whether this is the entry process, and its entry call has not ended.
    pub fn is_entry_of(&self, process: &Arc<Id>) -> bool {
        self.request.processes[0] == *process && self.request.entry().end.is_none()
    }

    pub fn has_raised(&self) -> bool {
        matches!(self.request.entry().outcome, Some((Kind::ExceptionFrom, _)))
    }

    /// Whether its entry call has ended, and nothing has been done for it for a while.
    pub fn has_settled(&self, now: i64) -> bool {
        self.request.entry().end.is_some() && now - self.latest >= follow::QUIET
    }

    /// Adds a step inside the strand's innermost open call.
    pub fn add(&mut self, strand: usize, action: Action, time: i64) -> usize {
        let parent = self.open_calls.get(&strand).copied().unwrap_or(strand);
        let steps = &mut self.request.steps;
        let process = steps[strand].process.as_ref().filter(|_| !matches!(action, Action::Hop(_)));
        steps.push(RequestStep::new(action, process, parent, time));
        steps.len() - 1
    }

    /// Keeps the stack trace that is in something which the program has reported, unless there is one already.
    pub fn note_stack(&mut self, report: &Term) {
        if self.request.stack.is_none() {
            self.request.stack = stack_in(report, STACK_DEPTH).cloned();
        }
    }

    /// A look at a stack has no row. It gives words to the time around it.
    pub fn sample(&mut self, strand: usize, action: Action, time: i64) {
        let is_look = matches!(action, Action::Own(_));
        let at = self.add(strand, action, time);
        self.request.steps[at].is_folded = is_look;
    }

    pub fn call(&mut self, strand: usize, function: Arc<Function>, call: Term, time: i64) {
        let step = self.add(strand, Action::Call { function, call }, time);
        self.open_calls.insert(strand, step);
    }

    /// A result whose call is not in this strand is passed over.
    pub fn result(&mut self, strand: usize, function: &Function, outcome: (Kind, Term), time: i64) {
        let steps = &mut self.request.steps;
        let innermost = self.open_calls.get(&strand).copied().unwrap_or(strand);
        let outwards =
            std::iter::successors(Some(innermost), |&at| (at != strand).then(|| steps[at].parent));
        let is_it = |&at: &usize| matches!(&steps[at].action, Action::Call { function: called, .. } if **called == *function);
        if let Some(at) =
            outwards.take(MAX_CLIMB).find(is_it).or((strand == 0).then_some(0).filter(is_it))
        {
            self.open_calls.insert(strand, steps[at].parent);
            if outcome.0 == Kind::ExceptionFrom {
                self.note_stack(&outcome.1);
            }
            let step = &mut self.request.steps[at];
            (step.end, step.outcome) = (Some(time), Some(outcome));
        }
    }

    /// An event that gives a duration takes in the steps that it covers. It comes at the end of that time, or as with
    /// Oban's jobs somewhat later, so the event of its start says best when it began.
    pub fn telemetry(
        &mut self,
        strand: usize,
        name: Term,
        measurements: Term,
        mut metadata: Term,
        time: i64,
    ) {
        self.note_stack(&metadata);
        if let Term::Map(pairs) = &mut metadata {
            pairs.retain(|(key, _)| key.as_atom() != Some("stacktrace"));
        }
        let Some((ending, prefix)) = name.items().split_last() else { return };
        if metadata.get("request_path").is_some() {
            return self.request.http = Some(metadata);
        } else if ending.as_atom() == Some("start") {
            return self.spans.push((strand, prefix.into(), time));
        }
        let is_its_start = |(own, name, _): &(_, Vec<Term>, _)| *own == strand && name == prefix;
        let began = self.spans.iter().rev().take(MAX_CLIMB).position(is_its_start);
        let began = began.map(|back| self.spans.remove(self.spans.len() - 1 - back).2);
        let length =
            ["duration", "total_time"].iter().find_map(|key| measurements.get(key)?.as_integer());
        if length.is_none()
            && prefix.first().and_then(Term::as_atom).is_some_and(is_plumbing_library)
        {
            return;
        }
        let at = self.add(strand, Action::Telemetry { name, measurements, metadata }, time);
        let Some(length) = length.filter(|&length| length >= 0) else { return };
        let steps = &mut self.request.steps;
        // It may have begun outside the call that it ends in.
        let parent = steps[at].parent;
        let start = time.saturating_sub(length).min(began.unwrap_or(time));
        let end = start.saturating_add(length).min(time);
        (steps[at].start, steps[at].end) = (start.max(steps[strand].start), Some(end));
        let earlier = steps[parent + 1..at].iter_mut().rev().filter(|step| step.parent == parent);
        let since = earlier.take_while(|step| step.start >= start);
        // A step that lies across its end is in it if most of that step is.
        since
            .filter(|step| step.start.midpoint(step.end.unwrap_or(step.start)) <= end)
            .for_each(|step| step.parent = at);
    }

    /// Gives the hop's number.
    pub fn send(
        &mut self,
        strand: usize,
        from: &Arc<Id>,
        to: Term,
        mut message: Term,
        time: i64,
    ) -> usize {
        let number = self.request.hops.len();
        let at = self.add(strand, Action::Hop(number), time);
        let kind = if let GenMessage::Call { tag, .. } = GenMessage::of(&message) {
            self.unanswered.0.entry(tag.clone()).or_default().push(at);
            HopKind::Call
        } else if self.answer_call(&message, from, time) {
            HopKind::Reply
        } else if let GenMessage::Cast = GenMessage::of(&message) {
            HopKind::Cast
        } else if let Some(call) =
            spawned_call(&message).filter(|_| has_tag(&message, "spawn_request", 8))
        {
            message = call;
            HopKind::Spawn
        } else if has_tag(&message, "spawn_reply", 4) || self.exit(&message, from, time) {
            HopKind::Bookkeeping
        } else {
            HopKind::Send
        };
        let hop = Hop { kind, from: from.clone(), to, message, sent: time, queued: None };
        self.request.steps[at].is_folded =
            matches!(kind, HopKind::Reply | HopKind::Bookkeeping) || hop.is_implied();
        self.request.hops.push(hop);
        self.hop_steps.push(at);
        number
    }

    /// Ends the calls that this is the reply to, and says whether there are any. `process` sends or
    /// takes it. A call is timed by its caller's clock, so one to another node ends when the reply is taken.
    pub fn answer_call(&mut self, message: &Term, process: &Id, time: i64) -> bool {
        let Some((tag, result)) = self.unanswered.answered_by(message) else { return false };
        let Request { steps, hops, .. } = &mut self.request;
        for &at in &self.unanswered.0[tag] {
            let step = &mut steps[at];
            if step.end.is_none()
                && matches!(step.action, Action::Hop(hop) if hops[hop].from.node == process.node)
            {
                (step.end, step.outcome) = (Some(time), Some((Kind::ReturnFrom, result.clone())));
                step.awaited_until = step.awaited_until.max(step.end);
            }
        }
        true
    }

    /// Whether the message is the sender's own exit signal, which ends its strand if it was spawned.
    fn exit(&mut self, message: &Term, from: &Arc<Id>, time: i64) -> bool {
        let [_, Term::Id(process), reason] = message.fields() else { return false };
        let is_exit = has_tag(message, "EXIT", 3) && process == from;
        if let Some(&strand) = self.spawned.get(from).filter(|_| is_exit) {
            let step = &mut self.request.steps[strand];
            step.end.get_or_insert(time);
            let tag = reason.fields().first().unwrap_or(reason).as_atom();
            if !matches!(tag, Some("normal" | "shutdown")) {
                step.outcome = Some((Kind::Exit, reason.clone()));
            }
        }
        is_exit
    }

    /// A process takes a hop. Gives the strand that it then works in, if it works for this request.
    /// `current` is the one that it was in.
    pub fn receive(
        &mut self,
        number: usize,
        process: &Arc<Id>,
        current: Option<usize>,
        time: i64,
    ) -> Option<usize> {
        let (at, hop) = (self.hop_steps[number], &mut self.request.hops[number]);
        (hop.to, hop.queued) = (Term::Id(process.clone()), Some((time - hop.sent).max(0)));
        let (kind, sent, is_to_self) = (hop.kind, hop.sent, hop.from == *process);
        let looks_like_reply = matches!(GenMessage::of(&hop.message), GenMessage::Reply { .. });
        if matches!(kind, HopKind::Reply | HopKind::Bookkeeping) {
            return current
                .or_else(|| self.waiting_strand(at, process).filter(|_| kind == HopKind::Reply));
        }
        let is_entry = self.request.processes[0] == *process;
        if kind == HopKind::Send && (is_entry || !is_to_self) {
            if let Some(strand) = self.waiting_strand(at, process) {
                self.answer(at, strand, sent);
                return Some(strand);
            } else if let Some(&strand) = self.spawned.get(process) {
                self.request.steps[at].is_folded = self.is_task(strand);
                self.request.steps[at].process = Some(process.clone());
                return Some(strand);
            } else if looks_like_reply {
                // A server has answered somebody else's call, who goes on with work of its own.
                return None;
            }
        }
        self.request.steps[at].process = Some(process.clone());
        if kind == HopKind::Spawn {
            self.spawned.insert(process.clone(), at);
        }
        if !self.request.processes.contains(process) {
            self.request.processes.push(process.clone());
        }
        Some(at)
    }

    /// The steps above this one, the nearest first.
    fn ancestors(&self, at: usize) -> impl Iterator<Item = usize> {
        let parent = |&at: &usize| (at != 0).then(|| self.request.steps[at].parent);
        std::iter::successors(parent(&at), parent).take(MAX_CLIMB)
    }

    /// The strand above a step in which this process may be waiting. It waits in no call that it has answered.
    fn waiting_strand(&self, at: usize, process: &Arc<Id>) -> Option<usize> {
        self.ancestors(at).find(|&above| {
            let step = &self.request.steps[above];
            let is_open = match step.action {
                Action::Hop(hop) => {
                    self.request.hops[hop].kind == HopKind::Spawn || step.end.is_none()
                }
                _ => above == 0,
            };
            is_open && step.process.as_ref() == Some(process)
        })
    }

    /// The message of step `at` answers all the hops between it and the strand.
    fn answer(&mut self, at: usize, strand: usize, sent: i64) {
        let between = Vec::from_iter(self.ancestors(at).take_while(|&above| above != strand));
        let Request { steps, hops, .. } = &mut self.request;
        steps[at].is_folded = true;
        let Action::Hop(answer) = steps[at].action else { return };
        for above in between {
            let step = &mut steps[above];
            step.awaited_until = step.awaited_until.max(Some(sent));
            match step.action {
                Action::Hop(hop) if hops[hop].kind == HopKind::Spawn => {
                    step.end = step.end.max(Some(sent))
                }
                Action::Hop(hop) if hops[hop].kind != HopKind::Call && step.end.is_none() => {
                    step.end = Some(sent);
                    if step.process.as_ref() == Some(&hops[answer].from) {
                        step.outcome = Some((Kind::ReturnFrom, hops[answer].message.clone()));
                    }
                }
                _ => {}
            }
        }
    }

    fn is_task(&self, strand: usize) -> bool {
        matches!(self.request.steps[strand].action, Action::Hop(hop) if self.request.hops[hop].is_task())
    }
}
