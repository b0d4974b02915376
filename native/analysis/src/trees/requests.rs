//! Moves a server's work on a `gen` call under the caller.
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

use std::sync::Arc;

use ferrotrace_format::{Event, Id, IdKind, Meta, Term};

use super::{Tag, Trees};
use crate::messages;
use crate::node::{Node, What};
use crate::process::Process;
use crate::symbols::entry;

/// The most requests that one process waits for.
const MAX_ASKED: usize = 64;

pub struct Request {
    pub node: Node,
    server: Option<Arc<Id>>,
    arrived: i64,
    pub began: Option<i64>,
}

#[derive(Default)]
pub struct Server {
    waiting: usize,
    pub slot: Option<usize>,
}

impl Trees {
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
    pub(super) fn turn(&mut self, slot: usize, next: Option<Tag>, now: i64) {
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
    pub(super) fn introduce(
        &mut self,
        tag: &Tag,
        process: &Process,
        meta: &Meta,
    ) -> Option<&mut Request> {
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
    pub(super) fn settle(
        &mut self,
        process: &Process,
        is_over: impl Fn(&Tag, usize, bool) -> bool,
    ) {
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

    pub(super) fn send(&mut self, process: &Process, event: &Event, meta: &Meta) -> Option<()> {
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
            let what =
                What::Request { server: to.clone(), name, request: request.clone(), queued: None };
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
    pub(super) fn receive(&mut self, process: &Process, message: &Term, meta: &Meta) -> bool {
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
