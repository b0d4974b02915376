//! Puts a message's send before its receipt, where the clocks of two nodes say otherwise.
//!
//! A node's events wait from a receipt whose send has not come yet. They go on when it comes, or when
//! it is clear that it is not in the trace.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use super::event::{Payload, RequestEvent, Serial};

/// By how much the clocks of two nodes may differ.
const MAX_SKEW: i64 = 1_000_000_000;
/// Past these, events go on without waiting, and the sends so far are forgotten.
const MAX_WAITING: usize = 100_000;
const MAX_SENDS: usize = 200_000;

#[derive(Default)]
pub struct CausalOrder {
    /// The nodes whose traces are being read.
    pub nodes: HashSet<Arc<str>>,
    /// By trace.
    waiting: BTreeMap<u64, VecDeque<RequestEvent>>,
    sent: HashSet<Serial>,
    now: i64,
}

impl CausalOrder {
    pub fn push(&mut self, event: RequestEvent) {
        self.now = event.time;
        self.waiting.entry(event.trace).or_default().push_back(event);
    }

    /// Says that nothing more will come.
    pub fn finish(&mut self) {
        self.now = i64::MAX;
    }

    /// The oldest event that need not wait.
    pub fn pop(&mut self) -> Option<RequestEvent> {
        let fronts = self.waiting.values().filter_map(|queue| Some((queue.front()?, queue.len())));
        let free = fronts.filter(|&(front, length)| length > MAX_WAITING || !self.must_wait(front));
        // At the end of the input, a send may be right behind another node's unpaired receipt.
        let overdue = || {
            let fronts = self.waiting.values().filter_map(VecDeque::front);
            fronts.min_by_key(|front| front.time).filter(|front| front.time + MAX_SKEW < self.now)
        };
        let trace =
            free.map(|(front, _)| front).min_by_key(|front| front.time).or_else(overdue)?.trace;
        let event = self.waiting.get_mut(&trace)?.pop_front()?;
        match &event.what {
            _ if self.nodes.len() < 2 => {}
            Payload::Send(_) if self.sent.len() >= MAX_SENDS => self.sent.clear(),
            Payload::Send(message) => _ = self.sent.insert(message.serial.clone()),
            Payload::Receive(message) => _ = self.sent.remove(&message.serial),
            _ => {}
        }
        Some(event)
    }

    /// The time before which no event is still to be given.
    pub fn horizon(&self) -> i64 {
        let fronts = self.waiting.values().filter_map(VecDeque::front);
        fronts.map(|front| front.time).fold(self.now, i64::min)
    }

    fn must_wait(&self, event: &RequestEvent) -> bool {
        let (Payload::Receive(message), Some(receiver)) = (&event.what, &event.process) else {
            return false;
        };
        let sender = &message.serial.0.node;
        *sender != receiver.node
            && self.nodes.contains(sender)
            && !self.sent.contains(&message.serial)
    }
}
