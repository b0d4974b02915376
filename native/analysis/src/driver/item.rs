//! An event, and what a query can know of the traces that it is read from.

use std::ops::{Deref, RangeInclusive};
use std::path::Path;

use ferrotrace_format::{Event, Id, Meta, Record, RecordDefinitions};
use ferrotrace_text::family::Origins;
use ferrotrace_text::{EventFormatter, NameFormatter, ProcessLabel, Syntax};

use super::losses::Losses;
use super::route::Route;
use super::scope::Scope;

/// Keeps a wall time within a range in which no difference of two overflows.
#[inline(always)]
pub fn bounded(time: i64) -> i64 {
    time.clamp(-i64::MAX / 2, i64::MAX / 2)
}

/// The traces that are read together.
pub struct Traces<'a> {
    /// What is known of each so far.
    pub metas: Vec<&'a Meta>,
    /// The wall time at which the earliest began.
    pub start: i64,
    /// The node whose pids are written without its name: none, where there are several.
    pub home: &'a str,
    /// The language that names are written in.
    pub syntax: Syntax,
    /// Whose code their modules are.
    pub origins: &'a Origins,
    /// The part of them that was asked for.
    pub scope: &'a Scope,
    /// The scope's wall times.
    pub times: RangeInclusive<i64>,
}

impl<'a> Traces<'a> {
    /// The one with this [`Meta::identity`].
    pub fn meta(&self, trace: u64) -> Option<&'a Meta> {
        self.metas.iter().find(|meta| meta.identity == trace).copied()
    }

    /// The names of their nodes, each once.
    pub fn nodes(&self) -> Vec<&'a str> {
        let mut nodes = Vec::from_iter(self.metas.iter().map(|meta| meta.node()));
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    /// How to write their names and pids.
    pub fn names(&self) -> NameFormatter<'a> {
        NameFormatter { syntax: self.syntax, node: self.home }
    }

    /// How to write their terms, in about so many characters for a line.
    pub fn formatter(&self, room: usize) -> EventFormatter<'a> {
        EventFormatter::new(self.syntax, self.home, room, false)
    }

    /// What to call a process of the trace with this identity.
    pub fn label(&self, id: &Id, trace: u64) -> ProcessLabel {
        ProcessLabel::new(id, trace, &self.metas, self.syntax)
    }

    /// The definitions of Erlang records that all of them have so far.
    pub fn record_definitions(&self) -> RecordDefinitions {
        Meta::all_records(&self.metas)
    }
}

/// An event of one of the traces.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    /// The event.
    pub event: Event<'a>,
    /// The same decoded, if it is one of Ferrotrace's own records and this release knows its kind.
    pub record: Option<&'a Record>,
    /// Its trace.
    pub meta: &'a Meta,
    /// All that are read together.
    pub traces: &'a Traces<'a>,
}

impl Item<'_> {
    /// When it happened, by the trace's latest clock reading. Unlike [`Self::steady_time`], this follows
    /// a change of the node's clock.
    pub fn wall_time(&self) -> i64 {
        self.event.time.saturating_add(self.meta.offset.unwrap_or(0))
    }

    /// The same, unless the file has lost its clock. Then only differences of times mean anything.
    pub fn known_wall_time(&self) -> Option<i64> {
        self.meta.offset.map(|_| self.wall_time())
    }

    /// Its wall time by the trace's first clock reading, which never runs backwards.
    #[inline(always)]
    pub fn steady_time(&self) -> i64 {
        bounded(self.event.time.wrapping_add(self.meta.first_offset))
    }

    /// The nanoseconds from the start of the traces.
    pub fn offset(&self) -> i64 {
        self.wall_time().saturating_sub(self.traces.start)
    }

    /// Whether it is a record of a periodic measurement.
    pub fn is_sample(&self) -> bool {
        self.record.is_some_and(|record| record.kind().is_sample())
    }

    /// Whether it is a record that explains why events are there or missing.
    pub fn is_context(&self) -> bool {
        self.record.is_some_and(|record| record.kind().is_context())
    }

    /// Whether its process is one of the scope's.
    pub fn has_chosen_process(&self) -> bool {
        self.traces.scope.has_process(self.event.tracee.map(|id| &**id), self.meta)
    }
}

/// The traces, with what reading them has found to be missing.
pub struct Reading<'a> {
    pub(super) traces: Traces<'a>,
    /// The latest file of each trace.
    pub files: Vec<&'a Path>,
    /// What the traces say that they lack.
    pub losses: &'a Losses,
    /// Whether the files were whole.
    pub is_complete: bool,
    /// How many events the query was given. Ferrotrace's own records do not count.
    pub events: u64,
    /// The wall time of the last event or sample in the scope's time.
    pub end: i64,
    /// How a command reaches their nodes.
    pub route: &'a Route,
}

impl<'a> Deref for Reading<'a> {
    type Target = Traces<'a>;

    fn deref(&self) -> &Traces<'a> {
        &self.traces
    }
}
