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
//! That is not known if a cast came first whose handling is not in the trace.
//!
//! The VM reports the end of a `receive … after` as the message `timeout`, which can also be a real
//! one. So it ends a request only if the caller goes on without having received the reply.

use std::sync::Arc;

use ferrotrace_format::{Id, IdKind, Meta, Parts, Term};

use super::builder::{GenCall, ReplyState, Tag, Trees};
use super::node::{NodeKind, TreeNode};
use crate::driver::Item;
use crate::messages::GenMessage;
use crate::replay::{Process, entry};

/// The most requests that one process waits for.
const MAX_ASKED: usize = 64;

impl Trees {
    /// Moves the server's work so far under the request.
    fn move_work_under(&mut self, slot: usize, tag: &Tag, now: i64, finished: bool) {
        let track = &mut self.tracks[slot];
        let is_current = track.serving.take_if(|serving| serving == tag).is_some();
        let Some(request) = self.calls.0.get_mut(tag) else { return };
        if request.began.is_some() && !is_current {
            return;
        }
        if request.began.is_none() {
            let is_whole =
                request.asked_at.is_some() && request.asked_at == self.completeness.now();
            request.node.is_queueing_unknown =
                !is_whole || track.casts_handled < request.casts_before;
        }
        // A server takes its messages in order.
        if finished {
            track.casts_handled = track.casts_handled.max(request.casts_before);
        }
        let since =
            *request.began.get_or_insert(request.arrived.max(track.free_since.unwrap_or(i64::MIN)));
        let (work, quick) = (self.take_work(slot, since, now, finished), self.quick());
        if let Some(request) = self.calls.0.get_mut(tag) {
            work.into_iter().for_each(|row| request.node.adopt(row, quick));
        }
    }

    /// The server turns to another message, perhaps without having replied.
    pub(super) fn begin_next_message(&mut self, slot: usize, next: Option<Tag>, now: i64) {
        if let Some(tag) = self.tracks[slot].serving.clone() {
            self.move_work_under(slot, &tag, now, true);
        }
        self.release(slot);
        (self.tracks[slot].serving, self.tracks[slot].free_since) = (next, Some(now));
    }

    fn ask(&mut self, process: &Process, tag: &Tag, node: TreeNode) {
        let track = &mut self.tracks[process.slot];
        track.asked.push((tag.clone(), track.open.len()));
        let NodeKind::Request { server, .. } = &node.what else { return };
        let (server, arrived) = (server.clone(), node.start);
        self.calls.0.entry(tag.clone()).or_insert(GenCall {
            node,
            server: None,
            arrived,
            began: None,
            casts_before: 0,
            timeout: None,
            asked_at: self.completeness.now(),
        });
        if let Term::Id(server) = server {
            self.address(tag, &server);
        }
        if self.tracks[process.slot].asked.len() > MAX_ASKED {
            let oldest = self.tracks[process.slot].asked[0].0.clone();
            self.close_requests(process, |tag, _, _| *tag == oldest);
        }
    }

    fn address(&mut self, tag: &Tag, server: &Arc<Id>) {
        if let Some(request) = self.calls.0.get_mut(tag).filter(|request| request.server.is_none())
            && server.kind == IdKind::Pid
        {
            request.server = Some(server.clone());
            self.servers.entry(server.clone()).or_default().waiting += 1;
        }
    }

    /// Learns the name of the process that a request is with.
    pub(super) fn learn_server(
        &mut self,
        tag: &Tag,
        process: &Process,
        meta: &Meta,
    ) -> Option<&mut GenCall> {
        let request = self
            .calls
            .0
            .get_mut(tag)
            .filter(|request| request.server.as_ref() == Some(&process.id))?;
        if let NodeKind::Request { name: name @ None, .. } = &mut request.node.what {
            *name = meta.process(&process.id, "name").map(Arc::from);
        }
        self.servers.get_mut(&process.id)?.slot = Some(process.slot);
        Some(request)
    }

    /// The request is replied to, or given up.
    fn end_request(&mut self, tag: &Tag, now: i64, replied: bool) {
        let Some(request) =
            self.calls.0.get_mut(tag).filter(|request| request.node.duration.is_none())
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
                self.move_work_under(slot, tag, now, replied);
                self.begin_next_message(slot, None, now);
            }
        }
        if server.waiting > 0 {
            self.servers.insert(id, server);
        }
    }

    /// Gives rows to the process's requests that `is_over` picks by tag, depth and progress.
    pub(super) fn close_requests(
        &mut self,
        process: &Process,
        is_over: impl Fn(&Tag, usize, ReplyState) -> bool,
    ) {
        let requests = &self.calls.0;
        let progress = |tag: &Tag| requests.get(tag).map_or(ReplyState::Replied, GenCall::progress);
        let asked = &mut entry(&mut self.tracks, process.slot).asked;
        let over = Vec::from_iter(
            asked.extract_if(.., |(tag, depth)| is_over(tag, *depth, progress(tag))),
        );
        for (tag, _) in over {
            self.end_request(&tag, process.now(), false);
            if let Some(request) = self.calls.0.remove(&tag) {
                self.attach(process, request.into_node(self.completeness.now()));
            }
        }
    }

    /// Whether the message is part of a request, and needs no row.
    pub(super) fn send(&mut self, process: &Process, item: &Item) -> bool {
        let Ok(Parts { message, extra: Some(to), .. }) = &item.event.parts() else { return false };
        self.close_requests(process, |_, _, progress| progress.is_over_if_caller_acts());
        if let Some((tag, _)) = self.calls.answered_by(message) {
            self.learn_server(tag, process, item.meta);
            self.end_request(tag, process.now(), true);
            return true;
        }
        let is_to_an_alias = to.as_id().is_some_and(|id| id.kind == IdKind::Reference);
        match GenMessage::of(message) {
            GenMessage::Call { tag, request } if !self.calls.0.contains_key(tag) => {
                let name = to.as_id().and_then(|id| item.meta.process(id, "name")).map(Arc::from);
                // The call that stops a trace would end each one, unanswered.
                if name.as_deref() != Some("ferrotrace_server") {
                    let what = NodeKind::Request {
                        server: to.clone(),
                        name,
                        request: request.clone(),
                        queued: None,
                    };
                    let node = self.node(what, item);
                    self.ask(process, tag, node);
                }
                return true;
            }
            // A reply to a caller that is not traced, or has given up.
            GenMessage::Reply { .. }
                if is_to_an_alias && self.tracks[process.slot].serving.is_none() =>
            {
                self.tracks[process.slot].free_since = Some(process.now() + 1);
            }
            _ => {}
        }
        self.in_flight.send(message, to, (process.id.clone(), process.now()));
        false
    }

    /// Whether the message is part of a request, and needs no row.
    pub(super) fn receive(&mut self, process: &Process, message: &Term, meta: &Meta) -> bool {
        if let GenMessage::Call { tag, .. } = GenMessage::of(message)
            && self.calls.0.contains_key(tag)
        {
            self.address(tag, &process.id);
            let casts = self.tracks[process.slot].casts_received;
            if let Some(request) = self.learn_server(tag, process, meta) {
                (request.arrived, request.casts_before) = (process.now(), casts);
            }
            return true;
        }
        if let Some((tag, _)) = self.calls.answered_by(message) {
            self.end_request(tag, process.now(), true);
            if let Some(GenCall { node, timeout, .. }) = self.calls.0.get_mut(tag) {
                (node.duration, *timeout) = (Some(process.now().saturating_sub(node.start)), None);
            }
            self.close_requests(process, |asked, _, _| asked == tag);
            return true;
        }
        let track = &mut self.tracks[process.slot];
        track.casts_received += u64::from(matches!(GenMessage::of(message), GenMessage::Cast));
        if message.as_atom() == Some("timeout") {
            for (tag, _) in &track.asked {
                if let Some(request) = self.calls.0.get_mut(tag) {
                    request.timeout = Some(process.now());
                }
            }
            return true;
        }
        // A monitor's message can have another tag than `DOWN`, as `multi_call`'s do.
        if let [_, Term::Id(monitor), kind, _, _] = message.fields()
            && kind.as_atom() == Some("process")
        {
            if let Some(request) = self.calls.0.get_mut(monitor) {
                request.timeout = None;
            }
            self.close_requests(process, |tag, _, _| tag == monitor);
        }
        false
    }
}
