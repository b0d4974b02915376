//! Puts a message's send before its receipt, where the clocks of two nodes say otherwise.
//!
//! A node's events wait from a receipt whose send has not come yet. They go on when it comes, or when
//! it is clear that it is not in the trace.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use super::happening::{Happening, Serial, What};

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
    waiting: BTreeMap<u64, VecDeque<Happening>>,
    sent: HashSet<Serial>,
    now: i64,
}

impl CausalOrder {
    pub fn push(&mut self, happening: Happening) {
        self.now = happening.time;
        self.waiting.entry(happening.trace).or_default().push_back(happening);
    }

    /// Says that nothing more will come.
    pub fn finish(&mut self) {
        self.now = i64::MAX;
    }

    /// The oldest event that need not wait.
    pub fn pop(&mut self) -> Option<Happening> {
        let fronts = self.waiting.values().filter_map(|queue| Some((queue.front()?, queue.len())));
        let free = fronts.filter(|&(front, length)| length > MAX_WAITING || !self.must_wait(front));
        // At the end of the input, a send may be right behind another node's unpaired receipt.
        let overdue = || {
            let fronts = self.waiting.values().filter_map(VecDeque::front);
            fronts.min_by_key(|front| front.time).filter(|front| front.time + MAX_SKEW < self.now)
        };
        let trace =
            free.map(|(front, _)| front).min_by_key(|front| front.time).or_else(overdue)?.trace;
        let happening = self.waiting.get_mut(&trace)?.pop_front()?;
        match &happening.what {
            _ if self.nodes.len() < 2 => {}
            What::Send(_) if self.sent.len() >= MAX_SENDS => self.sent.clear(),
            What::Send(message) => _ = self.sent.insert(message.serial.clone()),
            What::Receive(message) => _ = self.sent.remove(&message.serial),
            _ => {}
        }
        Some(happening)
    }

    /// The time before which no event is still to be given.
    pub fn horizon(&self) -> i64 {
        let fronts = self.waiting.values().filter_map(VecDeque::front);
        fronts.map(|front| front.time).fold(self.now, i64::min)
    }

    fn must_wait(&self, happening: &Happening) -> bool {
        let (What::Receive(message), Some(receiver)) = (&happening.what, &happening.process) else {
            return false;
        };
        let sender = &message.serial.0.node;
        *sender != receiver.node
            && self.nodes.contains(sender)
            && !self.sent.contains(&message.serial)
    }
}
