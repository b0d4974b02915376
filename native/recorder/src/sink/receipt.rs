//! Counts each block's events once, as kept or as lost, however many sinks get it and when.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Release};

/// What became of the events that the lanes accepted.
#[derive(Default)]
pub struct Deliveries {
    /// They have reached a destination.
    pub kept: AtomicU64,
    /// No destination took them.
    pub lost: AtomicU64,
}

/// Goes with a block to its sinks. If it is dropped and none has kept the block, that is lost.
pub struct Receipt {
    /// The events that are not counted yet.
    events: AtomicU64,
    deliveries: Arc<Deliveries>,
}

impl Receipt {
    pub fn new(events: u64, deliveries: Arc<Deliveries>) -> Self {
        Receipt { events: events.into(), deliveries }
    }

    pub fn keep(&self) {
        self.deliveries.kept.fetch_add(self.events.swap(0, AcqRel), Release);
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.deliveries.lost.fetch_add(*self.events.get_mut(), Release);
    }
}
