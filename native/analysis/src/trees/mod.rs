//! Builds each process's call trees, and gives them out as they end.

mod losses;
mod requests;

use std::collections::HashMap;
use std::sync::Arc;

use ferrotrace_format::{Event, Function, Id, Kind, Meta, Term};

use self::losses::Losses;
use self::requests::{Progress, Request, Server};
use crate::messages::{self, Post};
use crate::node::{Node, What};
use crate::observer::{Call, Done, Observer};
use crate::process::{Process, Spent};
use crate::symbols::entry;

/// Past this much in unfinished trees, they are given out as far as they have come.
const MAX_WEIGHT: usize = 64 << 20;
/// Calls below this many have no rows.
const MAX_DEPTH: usize = 200;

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
    /// How many casts it has received, and how many of those it is known to have handled.
    casts_received: u64,
    casts_handled: u64,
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
    losses: Losses,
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
        let node = Node::new(what, event, meta, self.chosen && !is_signal_handler(event, meta));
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
        if node.chosen && !node.is_sum() && (is_slow || node.is_record()) {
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
}

/// A message other than a request that a server's callback is called for.
#[derive(PartialEq, Eq)]
enum Handled {
    Cast,
    Other,
}

/// A state function of `gen_statem` has any name, and is known by its first argument. A helper may
/// have such an argument too, so it does not count inside another callback.
fn handled_message(function: &Function, arguments: &[Term], is_handling: bool) -> Option<Handled> {
    let is_statem = function.arity == 3 || &*function.name == "handle_event" && function.arity == 4;
    let event = arguments.first().filter(|_| is_statem && !is_handling);
    // A generic timeout is `{timeout, Name}`.
    let event = event.and_then(|event| event.fields().first().unwrap_or(event).as_atom());
    match (&*function.name, event) {
        ("handle_cast", _) | (_, Some("cast")) => Some(Handled::Cast),
        ("handle_info" | "handle_continue", _) => Some(Handled::Other),
        (_, Some("info" | "internal" | "timeout" | "state_timeout")) => Some(Handled::Other),
        _ => None,
    }
}

/// The VM's helpers for the signals of dirty processes run all the time, and would bury the other trees.
fn is_signal_handler(event: &Event, meta: &Meta) -> bool {
    const MODULE: &str = "erts_dirty_process_signal_handler";
    let initial_call = event.tracee.and_then(|id| meta.process(id, "initial_call"));
    event.function().is_some_and(|function| &*function.module == MODULE)
        || initial_call.is_some_and(|call| call.starts_with(MODULE))
}

/// Whether a server that is scheduled out in this function waits for its next message.
fn is_idle_loop(function: &Function) -> bool {
    matches!(
        (&*function.module, &*function.name),
        ("gen_server", "loop") | ("gen_statem", "loop_receive")
    )
}

impl Observer for Trees {
    const FOLDS: bool = false;

    fn enter(&mut self, call: &Call) -> u32 {
        let (process, function) = (call.process, &call.functions[call.function]);
        self.settle(process, |_, _, progress| progress.is_over_if_caller_acts());
        let has_room = self.tracks[process.slot].open.len() < MAX_DEPTH;
        let Some(node) = has_room.then(|| self.event_node(call.event, call.meta)).flatten() else {
            return 0;
        };
        let arguments = match &node.what {
            What::Event { parts, .. } => parts.message.fields().last().map_or(&[][..], Term::items),
            _ => &[],
        };
        let track = &mut self.tracks[process.slot];
        let is_handling = track.open.iter().any(|open| open.handles);
        let handled = handled_message(function, arguments, is_handling);
        if handled == Some(Handled::Cast) && !is_handling {
            track.casts_handled = track.casts_received.min(track.casts_handled + 1);
        }
        let mut handles = handled.is_some();
        if let Some(server) = self.servers.get_mut(&process.id) {
            server.slot = Some(process.slot);
            let begins = |tag: &&Tag| {
                let request = self
                    .introduce(tag, process, call.meta)
                    .filter(|request| request.began.is_none());
                request.map(|request| request.began = Some(node.start)).is_some()
            };
            let next =
                arguments.iter().filter_map(messages::from_in_argument).find(begins).cloned();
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

    fn unattributed(&mut self, process: &Process, token: Option<u32>, time: Spent) {
        let top =
            entry(&mut self.tracks, process.slot).open.last_mut().filter(|_| token == Some(1));
        top.into_iter().for_each(|top| top.node.unattributed += time.wall);
    }

    fn leave(&mut self, done: &Done) {
        let (process, open) = (done.process, &self.tracks[done.process.slot].open);
        let Some(top) = open.last().filter(|_| done.token == 1) else { return };
        let (depth, built_in) = (open.len(), top.built_in);
        self.settle(process, |_, asked_at, progress| {
            progress.is_over_if_caller_acts() || asked_at >= depth && !built_in
        });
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
        if let (Out, Some(process)) = (event.kind, process)
            && event.function().is_some_and(|function| is_idle_loop(function))
        {
            let track = entry(&mut self.tracks, process.slot);
            track.casts_handled = track.casts_received;
        }
        if is_clock || event.is_sample() {
            return;
        }
        if let Some((kind, data)) = event.record() {
            self.losses.take(kind, &data, meta);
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
            _ => self.settle(process, |_, _, progress| {
                progress == Progress::Replied || event.kind == Exit
            }),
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
