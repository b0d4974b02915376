//! Keeps the events around the firings of triggers.

use std::collections::VecDeque;
use std::sync::Arc;

use ferrotrace_format::{Event, Id, Kind, Meta, Parts, RecordKind};

const MAX_FIRINGS: usize = 10;
const BEFORE: usize = 20;
const AFTER: usize = 5;

/// An event that has outlived its reader.
#[derive(Clone)]
pub struct Kept {
    pub trace: u64,
    pub wall_time: Option<i64>,
    pub kind: Kind,
    pub tracee: Option<Arc<Id>>,
    pub parts: Parts,
}

#[derive(Default)]
pub struct Firings {
    /// The events around each of the first few.
    pub first: Vec<Vec<Kept>>,
    pub count: u64,
    latest: VecDeque<Kept>,
    /// How many more events the last firing is to get.
    wanted: usize,
}

impl Firings {
    /// Takes an event of a trace that has triggers.
    pub fn take(&mut self, event: &Event, meta: &Meta) {
        let record = event.record().map(|(kind, _)| kind);
        self.count += u64::from(record == Some(RecordKind::Trigger));
        let is_full = self.first.len() == MAX_FIRINGS && self.wanted == 0;
        if is_full || record.is_some_and(RecordKind::is_sample) {
            return;
        }
        let Ok(parts) = event.parts() else { return };
        let wall_time = meta.offset.map(|offset| event.time.saturating_add(offset));
        let (trace, kind, tracee) = (meta.identity, event.kind, event.tracee.cloned());
        let kept = Kept { trace, wall_time, kind, tracee, parts };
        if let Some(last) = self.first.last_mut().filter(|_| self.wanted > 0) {
            last.push(kept);
            self.wanted -= 1;
        } else if record == Some(RecordKind::Trigger) {
            self.first.push(self.latest.drain(..).chain([kept]).collect());
            self.wanted = AFTER;
        } else {
            self.latest.drain(..(self.latest.len() + 1).saturating_sub(BEFORE));
            self.latest.push_back(kept);
        }
    }
}
