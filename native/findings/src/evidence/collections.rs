//! Adds up each process's time in garbage collection, from the events of `gc`.

use std::sync::Arc;

use ferrotrace_format::{Event, Id, Kind, Meta};
use rustc_hash::FxHashMap;

/// Past this, a process that has not collected before is left out.
const MAX_PROCESSES: usize = 50_000;

#[derive(Default)]
pub struct Collected {
    pub nanoseconds: i64,
    pub count: u64,
    began: Option<i64>,
}

/// By the identity of the trace, and the process.
#[derive(Default)]
pub struct Collections(pub(crate) FxHashMap<(u64, Arc<Id>), Collected>);

impl Collections {
    /// Takes the start or the end of a collection.
    pub(super) fn take(&mut self, event: &Event, meta: &Meta) {
        let Some(key) = event.tracee.map(|process| (meta.identity, process.clone())) else {
            return;
        };
        if self.0.len() >= MAX_PROCESSES && !self.0.contains_key(&key) {
            return;
        }
        let collected = self.0.entry(key).or_default();
        if matches!(event.kind, Kind::GcMinorStart | Kind::GcMajorStart) {
            collected.began = Some(event.time);
        } else if let Some(began) = collected.began.take() {
            let took = event.time.saturating_sub(began).max(0);
            collected.nanoseconds = collected.nanoseconds.saturating_add(took);
            collected.count += 1;
        }
    }

    /// Events are missing, so the next end need not be that of the last start.
    pub(super) fn lose_track(&mut self) {
        self.0.values_mut().for_each(|collected| collected.began = None);
    }
}
