//! Builds call trees, and moves a server's work on a `gen` call under the caller.
//!
//! ```text
//! client   request ── send ─────────────────────────────── receive ── returns
//! server      (busy with another) ── handle_call ── price ── send
//!                     └─── queued ───┘└──────── its work ────────┘
//! ```
//!
//! A `receive` event says that a message is in the mailbox, and not that it is being handled. So a
//! request's work begins at the first call that has its `From` as an argument. With no such call,
//! it begins when the request has arrived and the server has finished what it did before.

use std::collections::HashMap;
use std::sync::Arc;

use ferrotrace_format::{Event, Id, IdKind, Kind, Meta, Term};

use crate::messages::{self, Post};
use crate::node::{Node, What};
use crate::process::{Process, Spent};
use crate::replay::{Call, Done, Observer};
use crate::symbols::entry;

/// Past this much in unfinished trees, they are given out as far as they have come.
const MAX_WEIGHT: usize = 64 << 20;
/// Calls below this many have no rows.
const MAX_DEPTH: usize = 200;
/// The most requests that one process waits for.
const MAX_ASKED: usize = 64;

/// The reference that a call and its reply share.
type Tag = Arc<Id>;

struct Open {
    node: Node,
    /// A copy has been given out, so it needs a row again only for new children.
    shown: bool,
    /// It is a server's loop, whose length says nothing.
    serves: bool,
    /// It is a server's work on one message.
    handles: bool,
    /// It is a BIF, which can send a request and return at once.
    built_in: bool,
}

#[derive(Default)]
struct Track {
    open: Vec<Open>,
    /// Finished roots that may turn out to be work on a request.
    held: Vec<Node>,
    /// Its own requests, each with how many frames were open.
    asked: Vec<(Tag, usize)>,
    /// The request that it is known to work on.
    serving: Option<Tag>,
    free_since: Option<i64>,
}

struct Request {
    node: Node,
    server: Option<Arc<Id>>,
    arrived: i64,
    began: Option<i64>,
}

#[derive(Default)]
struct Server {
    waiting: usize,
    slot: Option<usize>,
}

/// The trees of all processes.
#[derive(Default)]
pub struct Trees {
    /// Finished trees, for the caller to take.
    pub ready: Vec<Node>,
    slower_than: Option<i64>,
    chosen: bool,
    tracks: Vec<Track>,
    requests: HashMap<Tag, Request>,
    /// The processes that owe a reply.
    servers: HashMap<Arc<Id>, Server>,
    post: Post<(Arc<Id>, i64)>,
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

    fn node(&mut self, what: What, event: &Event, meta: &Meta) -> Node {
        let node = Node::new(what, event, meta, self.chosen);
        self.weight += node.own_weight();
        if self.weight > MAX_WEIGHT {
            self.lighten(node.start);
        }
        node
    }

    fn event_node(&mut self, event: &Event, meta: &Meta) -> Option<Node> {
        let parts = event.parts().ok()?.into();
        Some(self.node(What::Event { kind: event.kind, parts, result: None }, event, meta))
    }

    fn measure(&self) -> usize {
        let nodes = self
            .tracks
            .iter()
            .flat_map(|track| track.open.iter().map(|open| &open.node).chain(&track.held));
        nodes.chain(self.requests.values().map(|request| &request.node)).map(Node::weight).sum()
    }

    #[cold]
    fn lighten(&mut self, now: i64) {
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

    fn give(&mut self, mut node: Node) {
        let is_slow = self.slower_than.is_none_or(|limit| node.duration > Some(limit));
        let is_sum = matches!(node.what, What::Skipped(_));
        if node.chosen && !is_sum && (is_slow || node.is_record()) {
            self.slower_than.inspect(|&limit| node.prune(limit));
            self.ready.push(node);
        } else {
            node.children.into_iter().for_each(|child| self.give(child));
        }
    }

    fn release(&mut self, slot: usize) {
        std::mem::take(&mut self.tracks[slot].held).into_iter().for_each(|root| self.give(root));
    }

    fn quick(&self) -> Option<i64> {
        self.slower_than.map(|limit| limit / 20)
    }

    /// Puts a finished row under the process's innermost open call.
    fn attach(&mut self, process: &Process, node: Node) {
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
    fn take_work(&mut self, slot: usize, since: i64, now: i64, finished: bool) -> Vec<Node> {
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
        let split =
            |rows: &mut Vec<Node>| rows.split_off(rows.partition_point(|row| row.start < since));
        lists.flat_map(split).chain(copy).collect()
    }

    /// Moves the server's work so far under the request.
    fn harvest(&mut self, slot: usize, tag: &Tag, now: i64, finished: bool) {
        let track = &mut self.tracks[slot];
        let is_current = track.serving.take_if(|serving| serving == tag).is_some();
        let Some(request) = self.requests.get_mut(tag) else { return };
        if request.began.is_some() && !is_current {
            return;
        }
        let since =
            *request.began.get_or_insert(request.arrived.max(track.free_since.unwrap_or(i64::MIN)));
        let (work, quick) = (self.take_work(slot, since, now, finished), self.quick());
        if let Some(request) = self.requests.get_mut(tag) {
            work.into_iter().for_each(|row| request.node.adopt(row, quick));
        }
    }

    /// The server turns to another message, perhaps without having replied.
    fn turn(&mut self, slot: usize, next: Option<Tag>, now: i64) {
        if let Some(tag) = self.tracks[slot].serving.clone() {
            self.harvest(slot, &tag, now, true);
        }
        self.release(slot);
        (self.tracks[slot].serving, self.tracks[slot].free_since) = (next, Some(now));
    }

    fn ask(&mut self, process: &Process, tag: &Tag, node: Node) {
        let track = &mut self.tracks[process.slot];
        track.asked.push((tag.clone(), track.open.len()));
        let What::Request { server, .. } = &node.what else { return };
        let (server, arrived) = (server.clone(), node.start);
        self.requests.entry(tag.clone()).or_insert(Request {
            node,
            server: None,
            arrived,
            began: None,
        });
        if let Term::Id(server) = server {
            self.address(tag, &server);
        }
        if self.tracks[process.slot].asked.len() > MAX_ASKED {
            let oldest = self.tracks[process.slot].asked[0].0.clone();
            self.settle(process, |tag, _, _| *tag == oldest);
        }
    }

    fn address(&mut self, tag: &Tag, server: &Arc<Id>) {
        if let Some(request) = self.requests.get_mut(tag).filter(|request| request.server.is_none())
            && server.kind == IdKind::Pid
        {
            request.server = Some(server.clone());
            self.servers.entry(server.clone()).or_default().waiting += 1;
        }
    }

    /// Learns the name of the process that a request is with.
    fn introduce(&mut self, tag: &Tag, process: &Process, meta: &Meta) -> Option<&mut Request> {
        let request = self
            .requests
            .get_mut(tag)
            .filter(|request| request.server.as_ref() == Some(&process.id))?;
        if let What::Request { name: name @ None, .. } = &mut request.node.what {
            *name = meta.process(&process.id, "name").map(Arc::from);
        }
        self.servers.get_mut(&process.id)?.slot = Some(process.slot);
        Some(request)
    }

    /// The request is replied to, or given up.
    fn discharge(&mut self, tag: &Tag, now: i64, replied: bool) {
        let Some(request) =
            self.requests.get_mut(tag).filter(|request| request.node.duration.is_none())
        else {
            return;
        };
        (request.node.duration, request.node.finished) =
            (Some(now.saturating_sub(request.node.start)), replied);
        let Some((id, mut server)) =
            request.server.as_ref().and_then(|id| self.servers.remove_entry(id))
        else {
            return;
        };
        server.waiting -= 1;
        if let Some(slot) = server.slot {
            // Of several that wait, it is not known which one the server has in hand.
            let serving = self.tracks[slot].serving.as_ref();
            if serving.map_or(replied || server.waiting == 0, |serving| serving == tag) {
                self.harvest(slot, tag, now, replied);
                self.turn(slot, None, now);
            }
        }
        if server.waiting > 0 {
            self.servers.insert(id, server);
        }
    }

    /// Gives rows to the process's requests that `is_over` picks by tag, depth and being replied to.
    fn settle(&mut self, process: &Process, is_over: impl Fn(&Tag, usize, bool) -> bool) {
        let requests = &self.requests;
        let is_replied =
            |tag: &Tag| requests.get(tag).is_none_or(|request| request.node.duration.is_some());
        let asked = &mut entry(&mut self.tracks, process.slot).asked;
        let over = Vec::from_iter(
            asked.extract_if(.., |(tag, depth)| is_over(tag, *depth, is_replied(tag))),
        );
        for (tag, _) in over {
            self.discharge(&tag, process.now(), false);
            let Some(Request { mut node, began, .. }) = self.requests.remove(&tag) else {
                continue;
            };
            if let What::Request { queued, .. } = &mut node.what {
                *queued = began.map(|began| began.saturating_sub(node.start).max(0));
            }
            self.attach(process, node);
        }
    }

    fn send(&mut self, process: &Process, event: &Event, meta: &Meta) -> Option<()> {
        let parts = event.parts().ok()?;
        let to = parts.extra.as_ref()?;
        self.settle(process, |_, _, replied| replied);
        if let Some((tag, request)) =
            messages::request(&parts.message).filter(|(tag, _)| !self.requests.contains_key(*tag))
        {
            let name =
                if let Term::Id(id) = to { meta.process(id, "name").map(Arc::from) } else { None };
            // The call that stops a trace would end each one, unanswered.
            if name.as_deref() == Some("ferrotrace_server") {
                return Some(());
            }
            let what = What::Request { server: to.clone(), name, request: request.clone(), queued: None };
            let node = self.node(what, event, meta);
            self.ask(process, tag, node);
            return Some(());
        }
        if let Some((tag, _)) = messages::reply(&parts.message) {
            if self.requests.contains_key(tag) {
                self.introduce(tag, process, meta);
                self.discharge(tag, process.now(), true);
                return Some(());
            } else if matches!(to, Term::Id(id) if id == tag)
                && self.tracks[process.slot].serving.is_none()
            {
                // A reply to a caller that is not traced, or has given up.
                self.tracks[process.slot].free_since = Some(process.now() + 1);
            }
        }
        self.post.send(&parts.message, to, (process.id.clone(), process.now()));
        None
    }

    /// Whether the message is part of a request, and needs no row.
    fn receive(&mut self, process: &Process, message: &Term, meta: &Meta) -> bool {
        if let Some((tag, _)) =
            messages::request(message).filter(|(tag, _)| self.requests.contains_key(*tag))
        {
            self.address(tag, &process.id);
            self.introduce(tag, process, meta)
                .into_iter()
                .for_each(|request| request.arrived = process.now());
            return true;
        }
        if let Some((tag, _)) =
            messages::reply(message).filter(|(tag, _)| self.requests.contains_key(*tag))
        {
            self.discharge(tag, process.now(), true);
            if let Some(Request { node, .. }) = self.requests.get_mut(tag) {
                node.duration = Some(process.now().saturating_sub(node.start));
            }
            self.settle(process, |asked, _, _| asked == tag);
            return true;
        }
        let timed_out = message.as_atom() == Some("timeout");
        let down =
            message.fields().get(1).filter(|_| message.fields()[0].as_atom() == Some("DOWN"));
        self.settle(process, |tag, _, _| {
            timed_out || matches!(down, Some(Term::Id(id)) if id == tag)
        });
        timed_out
    }
}

impl Observer for Trees {
    const FOLDS: bool = false;

    fn enter(&mut self, call: &Call) -> u32 {
        let (process, function) = (call.process, &call.functions[call.function]);
        self.settle(process, |_, _, replied| replied);
        let has_room = self.tracks[process.slot].open.len() < MAX_DEPTH;
        let Some(node) = has_room.then(|| self.event_node(call.event, call.meta)).flatten() else {
            return 0;
        };
        let mut handles =
            matches!(&*function.name, "handle_cast" | "handle_info" | "handle_continue");
        if let (Some(server), What::Event { parts, .. }) =
            (self.servers.get_mut(&process.id), &node.what)
        {
            server.slot = Some(process.slot);
            let arguments = parts.message.fields().last().map_or(&[][..], Term::items);
            let begins = |tag: &&Tag| {
                let request = self
                    .introduce(tag, process, call.meta)
                    .filter(|request| request.began.is_none());
                request.map(|request| request.began = Some(node.start)).is_some()
            };
            let next = arguments.iter().filter_map(messages::from).find(begins).cloned();
            handles |= next.is_some();
            if handles {
                self.turn(process.slot, next, node.start);
            }
        }
        let built_in = &*function.module == "erlang";
        self.tracks[process.slot].open.push(Open {
            node,
            shown: false,
            serves: false,
            handles,
            built_in,
        });
        1
    }

    fn count(&mut self, call: &Call) {
        self.see(Some(call.process), call.event, call.meta, 0);
    }

    fn result(&mut self, process: &Process, event: &Event, _: &Meta, _: u32, total: Spent) {
        let start = process.now() - total.wall;
        let top = self.tracks[process.slot].open.last_mut().filter(|top| top.node.start == start);
        top.into_iter().for_each(|top| top.node.set_result(event));
    }

    fn leave(&mut self, done: &Done) {
        let (process, open) = (done.process, &self.tracks[done.process.slot].open);
        let Some(top) = open.last().filter(|_| done.token == 1) else { return };
        let (depth, built_in) = (open.len(), top.built_in);
        self.settle(process, |_, asked_at, replied| replied || asked_at >= depth && !built_in);
        let track = &mut self.tracks[process.slot];
        let Some(Open { mut node, shown, serves, handles, .. }) = track.open.pop() else { return };
        (node.duration, node.own, node.finished) = (Some(done.total.wall), done.own, done.finished);
        if shown && node.children.is_empty() {
        } else if self.slower_than.is_some() && (serves || shown) {
            node.children.into_iter().for_each(|child| self.attach(process, child));
        } else {
            self.attach(process, node);
        }
        if handles {
            self.turn(process.slot, None, process.now());
        }
    }

    fn see(&mut self, process: Option<&Process>, event: &Event, meta: &Meta, _: u32) {
        use Kind::*;
        let is_clock = matches!(
            event.kind,
            ReturnTo
                | In
                | Out
                | InExiting
                | OutExiting
                | OutExited
                | GcMinorStart
                | GcMinorEnd
                | GcMajorStart
                | GcMajorEnd
        );
        let record = event.record().map(|(kind, _)| kind);
        if is_clock || record.as_deref() == Some("memory") {
            return;
        }
        process.inspect(|process| _ = entry(&mut self.tracks, process.slot));
        if event.kind == Send
            && process.and_then(|process| self.send(process, event, meta)).is_some()
        {
            return;
        }
        let Some(mut node) = self.event_node(event, meta) else { return };
        // A record must not vanish with a quick tree around it.
        let Some(process) = process.filter(|_| !node.is_record() || self.slower_than.is_none())
        else {
            return self.give(node);
        };
        match &node.what {
            What::Event { kind: Receive, parts, .. }
                if self.receive(process, &parts.message, meta) =>
            {
                return;
            }
            What::Event { kind: Receive, parts, .. } => {
                let sent = self.post.receive(&parts.message, &process.id);
                node.origin = sent.map(|(sender, time)| (sender, (process.now() - time).max(0)));
            }
            _ => self.settle(process, |_, _, replied| replied || event.kind == Exit),
        }
        self.attach(process, node);
    }

    fn retire(&mut self, process: &Process) {
        self.settle(process, |_, _, _| true);
        self.turn(process.slot, None, process.now());
        self.tracks[process.slot] = Track::default();
        self.servers.get_mut(&process.id).into_iter().for_each(|server| server.slot = None);
    }
}
