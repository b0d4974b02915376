//! Turns what a replay tells into the rows of call trees.

use ferrotrace_format::{Function, Kind, Term};

use super::builder::{OpenRow, ProcessTrees, ReplyState, Tag, Trees};
use super::node::NodeKind;
use crate::driver::Item;
use crate::messages;
use crate::replay::{EndedCall, NewCall, Observer, Process, TimeSplit, entry};

/// Calls below this many have no rows.
const MAX_DEPTH: usize = 200;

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

/// Whether a server that is scheduled out in this function waits for its next message.
fn is_idle_loop(function: &Function) -> bool {
    matches!(
        (&*function.module, &*function.name),
        ("gen_server", "loop") | ("gen_statem", "loop_receive")
    )
}

impl Observer for Trees {
    const FOLDS: bool = false;

    fn enter(&mut self, call: &NewCall) -> u32 {
        let (process, function) = (call.process, &call.functions[call.function]);
        self.close_requests(process, |_, _, progress| progress.is_over_if_caller_acts());
        let has_room = self.tracks[process.slot].open.len() < MAX_DEPTH;
        let Some(node) = has_room.then(|| self.event_node(call.item)).flatten() else {
            return 0;
        };
        let arguments = match &node.what {
            NodeKind::Event { parts, .. } => {
                parts.message.fields().last().map_or(&[][..], Term::items)
            }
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
                    .learn_server(tag, process, call.item.meta)
                    .filter(|request| request.began.is_none());
                request.map(|request| request.began = Some(node.start)).is_some()
            };
            let next =
                arguments.iter().filter_map(messages::from_in_argument).find(begins).cloned();
            handles |= next.is_some();
            if handles {
                self.begin_next_message(process.slot, next, node.start);
            }
        }
        let built_in = &*function.module == "erlang";
        self.tracks[process.slot].open.push(OpenRow {
            node,
            shown: false,
            serves: false,
            handles,
            built_in,
        });
        1
    }

    fn count(&mut self, call: &NewCall) {
        self.see(Some(call.process), call.item, 0);
    }

    fn result(&mut self, process: &Process, item: &Item, _: u32, total: TimeSplit) {
        let start = process.now() - total.wall;
        let top = self.tracks[process.slot].open.last_mut().filter(|top| top.node.start == start);
        top.into_iter().for_each(|top| top.node.set_result(&item.event));
    }

    fn unattributed(&mut self, process: &Process, token: Option<u32>, time: TimeSplit) {
        let top =
            entry(&mut self.tracks, process.slot).open.last_mut().filter(|_| token == Some(1));
        top.into_iter().for_each(|top| top.node.unattributed += time.wall);
    }

    fn leave(&mut self, done: &EndedCall) {
        let (process, open) = (done.process, &self.tracks[done.process.slot].open);
        let Some(top) = open.last().filter(|_| done.token == 1) else { return };
        let (depth, built_in) = (open.len(), top.built_in);
        self.close_requests(process, |_, asked_at, progress| {
            progress.is_over_if_caller_acts() || asked_at >= depth && !built_in
        });
        let track = &mut self.tracks[process.slot];
        let Some(OpenRow { mut node, shown, serves, handles, .. }) = track.open.pop() else {
            return;
        };
        (node.duration, node.own, node.finished) = (Some(done.total.wall), done.own, done.finished);
        if shown && node.children.is_empty() {
        } else if self.slower_than.is_some() && (serves || shown) {
            node.children.into_iter().for_each(|child| self.attach(process, child));
        } else {
            self.attach(process, node);
        }
        if handles {
            self.begin_next_message(process.slot, None, process.now());
        }
    }

    fn see(&mut self, process: Option<&Process>, item @ Item { event, meta, .. }: &Item, _: u32) {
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
        if is_clock || item.is_sample() {
            return;
        }
        if let Some(record) = item.record {
            self.completeness.take(record, meta);
        }
        process.inspect(|process| _ = entry(&mut self.tracks, process.slot));
        if event.kind == Send && process.is_some_and(|process| self.send(process, item)) {
            return;
        }
        let Some(mut node) = self.event_node(item) else { return };
        // A record must not vanish with a quick tree around it.
        let Some(process) = process.filter(|_| !node.is_record() || self.slower_than.is_none())
        else {
            return self.give(node);
        };
        match &node.what {
            NodeKind::Event { kind: Receive, parts, .. }
                if self.receive(process, &parts.message, meta) =>
            {
                return;
            }
            NodeKind::Event { kind: Receive, parts, .. } => {
                let sent = self.in_flight.receive(&parts.message, &process.id);
                node.origin = sent.map(|(sender, time)| (sender, (process.now() - time).max(0)));
            }
            _ => self.close_requests(process, |_, _, progress| {
                progress == ReplyState::Replied || event.kind == Exit
            }),
        }
        self.attach(process, node);
    }

    fn retire(&mut self, process: &Process) {
        self.close_requests(process, |_, _, _| true);
        self.begin_next_message(process.slot, None, process.now());
        self.tracks[process.slot] = ProcessTrees::default();
        self.servers.get_mut(&process.id).into_iter().for_each(|server| server.slot = None);
    }
}
