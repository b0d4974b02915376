//! An event, with what a view has to know of the traces that it is read from.

use ferrotrace_format::{Event, Meta};

/// An event, and the trace that it is from.
pub struct Item<'a> {
    /// The event.
    pub event: Event<'a>,
    /// Its trace.
    pub meta: &'a Meta,
    /// The wall time at which the earliest of the traces began.
    pub start: i64,
    /// The node whose pids are written without its name: none, where several are merged.
    pub home: &'a str,
}

impl Item<'_> {
    /// When it happened, in nanoseconds since 1970.
    pub fn wall_time(&self) -> i64 {
        self.event.time.saturating_add(self.meta.offset.unwrap_or(0))
    }

    /// The same, unless the file has lost its clock. Then only differences of times mean anything.
    pub fn known_wall_time(&self) -> Option<i64> {
        self.meta.offset.map(|_| self.wall_time())
    }
}

/// What all items of some traces have in common.
pub struct Origin {
    /// See [`Item::start`].
    pub start: i64,
    /// See [`Item::home`].
    pub home: String,
}

impl Origin {
    /// From the first event, its trace, and all the traces that are read together.
    pub fn new(first: &Event, meta: &Meta, metas: &[&Meta]) -> Self {
        let starts =
            metas.iter().filter_map(|meta| Some(meta.start()?.saturating_add(meta.first_offset)));
        let is_one_node = metas.iter().all(|other| other.node() == meta.node());
        Origin {
            start: starts.fold(first.time.saturating_add(meta.first_offset), i64::min),
            home: if is_one_node { meta.node().into() } else { String::new() },
        }
    }
}
