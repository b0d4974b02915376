//! Tells whether a request may lack events, through a gap or a mute in any of the traces.

use std::collections::HashMap;

use ferrotrace_format::{Class, Meta, Record};

use crate::replay::Mutes;

const MAX_TRACES: usize = 1000;

#[derive(Default)]
pub struct Completeness {
    /// By trace, for those that hold back calls or messages just now.
    mutes: HashMap<u64, Mutes>,
    /// How often events have gone missing.
    count: u64,
}

/// A moment at which no calls or messages were held back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct WholeAt(u64);

impl Completeness {
    /// Takes one of Ferrotrace's own records.
    pub fn take(&mut self, record: &Record, meta: &Meta) {
        let mut mutes = self.mutes.remove(&meta.identity).unwrap_or_default();
        mutes.take(record, meta.call_tree);
        let holds_back = mutes.hides_calls()
            || mutes.all_calls
            || mutes.has(Class::Send)
            || mutes.has(Class::Receive);
        if holds_back && self.mutes.len() < MAX_TRACES {
            self.mutes.insert(meta.identity, mutes);
        }
        self.count +=
            u64::from(holds_back || matches!(record, Record::Gap(_) | Record::Updated(_)));
    }

    /// If this gives the same twice, and not `None`, nothing is missing in between.
    pub fn now(&self) -> Option<WholeAt> {
        self.mutes.is_empty().then_some(WholeAt(self.count))
    }
}
