//! Keeps the events around the firings of triggers.

use std::collections::VecDeque;

use ferrotrace_analysis::calls::{PlacedEvent, Placement};
use ferrotrace_analysis::driver::Item;
use ferrotrace_format::Record;

const MAX_FIRINGS: usize = 10;
const BEFORE: usize = 20;
const AFTER: usize = 5;

/// The firings so far.
#[derive(Default)]
pub struct Firings {
    /// The events around each of the first few.
    pub first: Vec<Vec<PlacedEvent>>,
    /// How many there were.
    pub count: u64,
    latest: VecDeque<PlacedEvent>,
    /// How many more events the last firing is to get.
    wanted: usize,
}

impl Firings {
    /// Takes an event of a trace that has triggers.
    pub(super) fn take(&mut self, item: &Item) {
        let is_firing = matches!(item.record, Some(Record::Trigger(_)));
        self.count += u64::from(is_firing);
        if self.first.len() == MAX_FIRINGS && self.wanted == 0 || item.is_sample() {
            return;
        }
        let Ok(kept) = PlacedEvent::new(item, Placement::default()) else { return };
        if let Some(last) = self.first.last_mut().filter(|_| self.wanted > 0) {
            last.push(kept);
            self.wanted -= 1;
        } else if is_firing {
            self.first.push(self.latest.drain(..).chain([kept]).collect());
            self.wanted = AFTER;
        } else {
            self.latest.drain(..(self.latest.len() + 1).saturating_sub(BEFORE));
            self.latest.push_back(kept);
        }
    }
}
