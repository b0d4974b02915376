//! Puts followed requests together from a trace's events.
//!
//! A token's label only says whose entry call it came from, and tokens outlive their requests. So it is
//! the chain of messages that counts: a process works for a request from the moment that it takes a
//! message which was sent for that request, until it takes another.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::sync::Arc;

use ferrotrace_format::{Function, Id, Term, follow};

use super::builder::RequestBuilder;
use super::describe::NamedRequest;
use super::event::{Message, Payload, RequestEvent, Serial};
use super::order::CausalOrder;
use super::request::{Action, Request};
use crate::driver::{Item, Outside, Query, QueryError, Traces};
use crate::samples::Activity;

/// Past this much in unfinished requests, the oldest is given out as far as it has come.
const MAX_WEIGHT: usize = 64 << 20;
/// The recorder says when a request is over. So long after it should have, it is over anyway.
const GRACE: i64 = 1_000_000_000;
const MAX_SAMPLES: usize = 10_000;

/// What the records before an entry call have said of its request.
#[derive(Default)]
struct Announcement {
    has_clock: bool,
    cut: Option<Arc<str>>,
}

/// What a process is working for.
struct Context {
    request: u64,
    strand: usize,
    /// That of the token which it last took.
    label: Term,
    /// Samples since its last event. No event says when it takes a message with no token, so they
    /// count only once the next event shows that it still has this one.
    samples: Vec<(i64, Action)>,
}

/// The requests of one trace, or of the traces of several nodes.
#[derive(Default)]
pub struct Requests {
    /// Finished requests, for the caller to take.
    pub ready: Vec<NamedRequest>,
    /// Those that have ended with the latest event, and have no names yet.
    ended: Vec<Request>,
    order: CausalOrder,
    /// By their numbers, which rise.
    open: BTreeMap<u64, RequestBuilder>,
    numbered: u64,
    by_entry: HashMap<Arc<Id>, Vec<u64>>,
    deadlines: BTreeSet<(i64, u64)>,
    /// The processes whose next call is an entry call, and whether their traces have a clock.
    beginning: HashMap<Arc<Id>, Announcement>,
    contexts: HashMap<Arc<Id>, Context>,
    /// Each with its request and its hop.
    under_way: HashMap<Serial, (u64, usize)>,
    /// The processes that were seen to keep a queue of their own.
    batching: HashSet<Arc<Id>>,
    muted_functions: i64,
    weight: usize,
}

/// A request can have events outside the scope, so this takes them all. [`NamedRequest::is_in_scope`]
/// chooses among the results.
impl Query for Requests {
    fn take(&mut self, item: &Item) -> Result<(), QueryError> {
        if let Some(event) = item.meta.follows.then(|| RequestEvent::of(item)).flatten() {
            if self.order.nodes.is_empty() {
                self.order.nodes.extend(item.traces.nodes().into_iter().map(Arc::from));
            }
            self.order.push(event);
            self.catch_up();
            self.name_ended(item.traces);
        }
        Ok(())
    }

    fn skip(&mut self, item: &Item, _: Outside) -> Result<(), QueryError> {
        self.take(item)
    }

    fn needs_later_events(&self) -> bool {
        true
    }

    /// Gives out all that is open.
    fn finish(&mut self, traces: &Traces) -> io::Result<()> {
        self.order.finish();
        while let Some(event) = self.order.pop() {
            self.apply(event);
        }
        self.close_all(None);
        self.name_ended(traces);
        Ok(())
    }
}

impl Requests {
    /// The traces forget the names of short-lived processes, so this is done at once.
    fn name_ended(&mut self, traces: &Traces) {
        self.ready.extend(self.ended.drain(..).map(|request| NamedRequest::new(request, traces)));
    }

    fn catch_up(&mut self) {
        while let Some(event) = self.order.pop() {
            self.close_overdue(event.time.min(self.order.horizon()));
            self.apply(event);
            if let Some(&oldest) = self.open.keys().next().filter(|_| self.weight > MAX_WEIGHT) {
                self.close(oldest, Some("memory".into()));
            }
        }
    }

    fn apply(&mut self, RequestEvent { time, trace, process, what, weight }: RequestEvent) {
        match (what, process) {
            (Payload::Loss(cause), _) => self.close_all(Some(cause)),
            (Payload::Muting(change), _) => {
                self.muted_functions = (self.muted_functions + change).max(0);
                self.mark_all("muted".into());
            }
            (Payload::Cut(cause), None) => self.mark_all(cause),
            (_, None) => {}
            (Payload::Cut(cause), Some(process)) if self.beginning.contains_key(&process) => {
                self.beginning.entry(process).or_default().cut = Some(cause);
            }
            (Payload::Cut(cause), Some(process)) => {
                let latest = self.by_entry.get(&process).and_then(|numbers| numbers.last());
                let builder = latest.and_then(|number| self.open.get_mut(number));
                // The recorder goes by tokens, which an entry process also puts on its later messages.
                if let Some(builder) = builder.filter(|builder| !builder.has_settled(time)) {
                    builder.request.cut = Some(cause);
                }
            }
            (Payload::End, Some(process)) => self.end(&process),
            (Payload::Begin { has_clock }, Some(process)) => {
                // An entry call follows at once, unless it was dropped.
                if self.beginning.len() > MAX_SAMPLES {
                    self.beginning.clear();
                }
                self.beginning.insert(process, Announcement { has_clock, cut: None });
            }
            (Payload::Call(function, call), Some(process))
                if self.beginning.contains_key(&process) =>
            {
                self.begin(&process, (function, call), (time, trace));
                self.charge(self.numbered, weight, time);
            }
            (Payload::Receive(message), Some(process)) => self.receive(&process, message, time),
            (Payload::Look(standing), Some(process)) => {
                if standing.has_own_queue && self.batching.len() < MAX_SAMPLES {
                    self.batching.insert(process.clone());
                }
                self.sample(&process, Action::Own(Some(standing)), time, weight)
            }
            (Payload::Sample(frame), Some(process)) => {
                self.sample(&process, Action::Sample(frame), time, weight)
            }
            (
                Payload::Log { message: report, .. } | Payload::Telemetry { metadata: report, .. },
                Some(process),
            ) if !self.contexts.contains_key(&process) => {
                let latest = self
                    .by_entry
                    .get(&process)
                    .and_then(|numbers| self.open.get_mut(numbers.last()?));
                latest
                    .filter(|builder| builder.has_raised())
                    .into_iter()
                    .for_each(|builder| builder.note_stack(&report));
            }
            (what, Some(process)) => self.work(&process, what, time, weight),
        }
    }

    /// A server that is back in its loop has done its part, although it keeps the token.
    fn sample(&mut self, process: &Arc<Id>, action: Action, time: i64, weight: usize) {
        let Some(context) = self.contexts.get_mut(process) else { return };
        let (number, Some(builder)) = (context.request, self.open.get_mut(&context.request)) else {
            return;
        };
        let is_idle =
            matches!(&action, Action::Own(Some(standing)) if standing.activity == Activity::Idle);
        if builder.is_entry_of(process) {
            builder.sample(context.strand, action, time);
            self.charge(number, weight, time);
        } else if is_idle && builder.request.entry().end.is_some() {
            self.contexts.remove(process);
        } else if !is_idle && context.samples.len() < MAX_SAMPLES {
            context.samples.push((time, action));
        }
    }

    fn begin(&mut self, process: &Arc<Id>, call: (Arc<Function>, Term), (time, trace): (i64, u64)) {
        let mut builder = RequestBuilder::new(process, call, time);
        let Announcement { has_clock, cut } = self.beginning.remove(process).unwrap_or_default();
        builder.request.has_clock = has_clock;
        builder.request.trace = trace;
        builder.request.cut = cut.or((self.muted_functions > 0).then(|| "muted".into()));
        self.numbered += 1;
        let (request, label) = (self.numbered, Term::Id(process.clone()));
        self.open.insert(request, builder);
        self.by_entry.entry(process.clone()).or_default().push(request);
        self.deadlines
            .insert((time + follow::MAX_RUNNING + follow::MAX_LINGERING + GRACE, request));
        self.contexts
            .insert(process.clone(), Context { request, strand: 0, label, samples: Vec::new() });
    }

    fn charge(&mut self, request: u64, weight: usize, time: i64) {
        if let Some(builder) = self.open.get_mut(&request) {
            (builder.weight, builder.latest) = (builder.weight + weight, time);
            self.weight += weight;
        }
    }

    /// Adds what a process does to the request that it works for.
    fn work(&mut self, process: &Arc<Id>, what: Payload, time: i64, weight: usize) {
        let Some(context) = self.contexts.get_mut(process) else { return };
        let (number, strand) = (context.request, context.strand);
        let Some(builder) = self.open.get_mut(&number) else { return };
        let is_entry = builder.is_entry_of(process);
        if matches!(&what, Payload::Send(message) if !is_entry && message.label != context.label) {
            self.contexts.remove(process);
            return;
        }
        for (time, action) in context.samples.drain(..) {
            builder.sample(strand, action, time);
        }
        match what {
            Payload::Call(function, call) => builder.call(strand, function, call, time),
            Payload::Result(function, kind, value) => {
                builder.result(strand, &function, (kind, value), time)
            }
            Payload::Send(Message { serial, to, content, .. }) => {
                let hop = builder.send(strand, process, to, content, time);
                builder.serials.push(serial.clone());
                self.under_way.insert(serial, (number, hop));
            }
            Payload::Telemetry { name, measurements, metadata } => {
                builder.telemetry(strand, name, measurements, metadata, time);
            }
            Payload::Log { level, message } => {
                _ = builder.add(strand, Action::Log { level, message }, time)
            }
            _ => {}
        }
        if is_entry && !builder.is_entry_of(process) {
            self.contexts.remove(process);
            self.deadlines.insert((time + follow::MAX_LINGERING + GRACE, number));
        }
        self.charge(number, weight, time);
    }

    fn receive(&mut self, process: &Arc<Id>, message: Message, time: i64) {
        let mut before = self.contexts.remove(process);
        // Whatever token a reply has, its taker goes on with the request that it called for.
        let stays = before
            .as_ref()
            .and_then(|context| self.open.get_mut(&context.request))
            .is_some_and(|builder| {
                builder.answer_call(&message.content, process, time) | builder.is_entry_of(process)
            });
        // So it was still at work on that request while it was sampled.
        if let Some(context) =
            before.as_mut().filter(|context| stays || context.label == message.label)
            && let Some(builder) = self.open.get_mut(&context.request)
        {
            context
                .samples
                .drain(..)
                .for_each(|(time, action)| builder.sample(context.strand, action, time));
        }
        let next = match self.pair(&message, process) {
            Some((request, hop)) => {
                let current = before.as_ref().filter(|context| context.request == request);
                let strand = self.open.get_mut(&request).and_then(|builder| {
                    builder.answer_call(&message.content, process, time);
                    let strand =
                        builder.receive(hop, process, current.map(|context| context.strand), time);
                    // What an entry process does after its entry call is another request's.
                    strand.filter(|_| builder.request.processes[0] != *process)
                });
                self.charge(request, 0, time);
                strand.map(|strand| (request, strand))
            }
            // A process that is not traced passes the token on all the same.
            None => before
                .as_ref()
                .filter(|context| {
                    context.label == message.label && self.is_unseen(&message, process)
                })
                .map(|context| (context.request, context.strand)),
        };
        let kept = before.filter(|_| stays).map(|context| (context.request, context.strand));
        if let Some((request, strand)) = kept.or(next) {
            let context = Context { request, strand, label: message.label, samples: Vec::new() };
            self.contexts.insert(process.clone(), context);
        }
    }

    /// The request and the hop of a message that is taken, if its send was part of one.
    fn pair(&mut self, message: &Message, process: &Arc<Id>) -> Option<(u64, usize)> {
        let (request, hop) = self.under_way.remove(&message.serial)?;
        // One of the processes that Ferrotrace hides answers with the very token that it was sent.
        let is_echo = match &self.open.get(&request)?.request.hops[hop].to {
            Term::Id(to) => to.kind == process.kind && to != process,
            _ => {
                message.serial.0 == *process
                    && message.content != self.open[&request].request.hops[hop].message
            }
        };
        (!is_echo).then_some((request, hop))
    }

    /// Whether the sender's events could not have been in any of the traces.
    fn is_unseen(&self, message: &Message, process: &Arc<Id>) -> bool {
        let sender = &message.serial.0;
        sender == process || sender.node != process.node && !self.order.nodes.contains(&sender.node)
    }

    /// The recorder knows nothing of the work on other nodes, so a request that has some stays open.
    fn end(&mut self, process: &Arc<Id>) {
        for number in self.by_entry.get(process).cloned().unwrap_or_default() {
            let Some(RequestBuilder { request, .. }) = self.open.get(&number) else { continue };
            let is_local = request.processes.iter().all(|other| other.node == process.node);
            let is_shared = self.order.nodes.len() > 1 && !is_local;
            if !is_shared && (request.entry().end.is_some() || request.cut.is_some()) {
                self.close(number, None);
            }
        }
    }

    fn mark_all(&mut self, cause: Arc<str>) {
        for builder in self.open.values_mut().filter(|builder| builder.request.cut.is_none()) {
            builder.request.cut = Some(cause.clone());
        }
    }

    fn close_overdue(&mut self, now: i64) {
        while let Some(&(deadline, number)) =
            self.deadlines.first().filter(|(deadline, _)| *deadline < now)
        {
            self.deadlines.pop_first();
            let is_busy =
                self.open.get(&number).is_some_and(|builder| builder.latest + GRACE > deadline);
            self.close(number, is_busy.then(|| "time".into()));
        }
    }

    fn close_all(&mut self, cause: Option<Arc<str>>) {
        self.beginning.clear();
        while let Some(&number) = self.open.keys().next() {
            self.close(number, cause.clone());
        }
    }

    fn close(&mut self, number: u64, cause: Option<Arc<str>>) {
        let Some(RequestBuilder { mut request, serials, weight, .. }) = self.open.remove(&number)
        else {
            return;
        };
        self.weight -= weight;
        self.deadlines.remove(&(
            request.entry().start + follow::MAX_RUNNING + follow::MAX_LINGERING + GRACE,
            number,
        ));
        serials.iter().for_each(|serial| _ = self.under_way.remove(serial));
        for process in &request.processes {
            if self.contexts.get(process).is_some_and(|context| context.request == number) {
                self.contexts.remove(process);
            }
        }
        if let Some(mut numbers) = self.by_entry.remove(&request.processes[0]) {
            numbers.retain(|&other| other != number);
            self.by_entry
                .extend((!numbers.is_empty()).then(|| (request.processes[0].clone(), numbers)));
        }
        request.cut = cause.or(request.cut);
        request.batching =
            request.processes.iter().filter(|one| self.batching.contains(*one)).cloned().collect();
        request.fill_gaps();
        self.ended.push(request);
    }
}
