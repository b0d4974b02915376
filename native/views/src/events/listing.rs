//! The query that chooses what is printed, and arranges it as lines, trees or requests.

use std::collections::VecDeque;
use std::io;

use ferrotrace_analysis::calls::{Calls, Only, PlacedEvent, Placement};
use ferrotrace_analysis::driver::{Item, Outside, Query, QueryError, Traces};
use ferrotrace_analysis::replay::Replay;
use ferrotrace_analysis::requests::Requests;
use ferrotrace_analysis::trees::Trees;
use ferrotrace_format::{FileError, Kind, Meta, Record, Source};
use ferrotrace_text::{EventFormatter, Preferences, WHOLE};

use super::describe::describe;
use super::entry::Entry;
use super::filter::Filter;
use super::layout::Layout;
use super::paint::Painter;

/// A batch ends at this many entries, or when they took about so many bytes in their trace.
const BATCH_ENTRIES: usize = 1000;
const BATCH_BYTES: usize = 256 << 10;
/// What a row of a tree counts for in a batch.
const ROW_BYTES: usize = 100;

/// By default, every event is a line.
#[derive(Default)]
pub struct ListingOptions {
    /// Whether calls are indented by their depth.
    pub indents: bool,
    /// Whether a call is drawn as a tree once it is whole, and not printed as its events come.
    pub draws_trees: bool,
    /// The same for the requests of a trace that follows any.
    pub draws_requests: bool,
    /// Which finished calls or requests are shown.
    pub only: Option<Only>,
    /// Which events are.
    pub filter: Filter,
    /// How terms are written.
    pub preferences: Preferences,
    /// Only so many entries at the end are shown.
    pub last: Option<usize>,
    /// Only so many entries before and after each trigger are shown.
    pub around_trigger: Option<usize>,
}

impl ListingOptions {
    /// How to write an entry, with about so many characters for the terms of a line.
    pub fn formatter<'a>(&'a self, traces: &Traces<'a>, room: usize) -> EventFormatter<'a> {
        EventFormatter { tree: self.indents, ..traces.formatter(room) }
            .with_preferences(&self.preferences)
    }

    /// The filter goes by an event's whole text, with its pids as its own node writes them.
    pub fn admits(&self, item: &Item, placement: &Placement) -> bool {
        self.filter.admits(item, || {
            let formatter =
                EventFormatter::new(item.traces.syntax, item.meta.node(), WHOLE, self.indents);
            let formatter =
                formatter.with_preferences(&self.preferences).with_records(&item.meta.records);
            item.event
                .parts()
                .map(|parts| describe(formatter, item.event.kind, &parts, placement).0)
                .unwrap_or_default()
        })
    }
}

/// Each entry, with roughly its bytes.
type Queue = VecDeque<(Entry, usize)>;

/// The entries of some traces. They have to be taken as they come.
pub struct Listing {
    /// What it was made with.
    pub options: ListingOptions,
    /// Whether the filters have admitted an event, a call or a request. Ferrotrace's own records do not count.
    pub has_found: bool,
    /// Whether they have admitted one of those.
    pub has_records: bool,
    /// Whether one of those was a trigger's firing.
    pub has_firing: bool,
    /// Whether a trace is shown as its requests.
    pub has_requests: bool,
    calls: Calls,
    trees: Replay<Trees>,
    requests: Requests,
    /// Those that are shown only if the trace ends, or a trigger fires, soon after them.
    held: Queue,
    /// How many more entries are shown for the latest firing.
    after_firing: usize,
    ready: Queue,
    ready_bytes: usize,
}

impl Query for Listing {
    fn prepare(&mut self, source: &mut Source) -> Result<(), FileError> {
        source.look_for_records()?;
        if self.options.draws_trees {
            self.trees.prepare(source)
        } else {
            self.calls.prepare(source)
        }
    }

    fn take(&mut self, item: &Item) -> Result<(), QueryError> {
        let placement = if self.is_shown_as_requests(item.meta) {
            self.has_requests = true;
            self.requests.take(item)?;
            item.is_context().then(Placement::default)
        } else if self.options.draws_trees {
            self.trees.observer.choose(self.options.admits(item, &Placement::default()));
            self.trees.take(item)?;
            None
        } else {
            self.calls
                .place(item)
                .filter(|_| !(self.options.indents && item.event.kind == Kind::ReturnTo))
        };
        self.take_whole(item.traces);
        // Among requests, what explains why some are missing is shown whatever the filter is.
        let is_shown = |placement: &Placement| match self.is_shown_as_requests(item.meta) {
            true => Filter::default().admits(item, String::new),
            false => self.options.admits(item, placement),
        };
        if let Some(placement) = placement.filter(is_shown) {
            let (event, is_firing) = (
                PlacedEvent::new(item, placement)?,
                matches!(item.record, Some(Record::Trigger(_))),
            );
            self.add(Entry::Event(event.into()), item.event.size(), is_firing);
        }
        Ok(())
    }

    /// An event outside the scope has no line, but can be part of a call or a request that has one.
    fn skip(&mut self, item: &Item, why: Outside) -> Result<(), QueryError> {
        match why {
            Outside::After if !self.is_shown_as_requests(item.meta) => self.trees.skip(item, why),
            _ => self.take(item),
        }
    }

    fn needs_later_events(&self) -> bool {
        self.has_requests
    }

    fn is_full(&self) -> bool {
        self.ready.len() >= BATCH_ENTRIES || self.ready_bytes >= BATCH_BYTES
    }

    fn finish(&mut self, traces: &Traces) -> io::Result<()> {
        self.has_requests = traces.metas.iter().any(|meta| self.is_shown_as_requests(meta));
        self.requests.finish(traces)?;
        self.trees.finish(traces)?;
        self.take_whole(traces);
        self.release_last();
        Ok(())
    }
}

impl Listing {
    /// Before the first event.
    pub fn new(options: ListingOptions) -> Self {
        let slower_than =
            if let Some(Only::SlowerThan(limit)) = options.only { Some(limit) } else { None };
        let (calls, trees) = (Calls::new(options.only), Replay::new(Trees::new(slower_than)));
        let (
            has_found,
            has_records,
            has_firing,
            has_requests,
            requests,
            held,
            after_firing,
            ready,
            ready_bytes,
        ) = Default::default();
        Listing {
            options,
            has_found,
            has_records,
            has_firing,
            has_requests,
            calls,
            trees,
            requests,
            held,
            after_firing,
            ready,
            ready_bytes,
        }
    }

    /// The next few entries, and roughly their bytes.
    pub fn next_batch(&mut self) -> (Vec<Entry>, usize) {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while entries.len() < BATCH_ENTRIES
            && bytes < BATCH_BYTES
            && let Some((entry, size)) = self.ready.pop_front()
        {
            entries.push(entry);
            bytes += size;
        }
        self.ready_bytes -= bytes;
        (entries, bytes)
    }

    /// Whether [`Self::next_batch`] would give any.
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Takes the end so far for the end that the option `last` means. All later entries are shown.
    pub fn release_last(&mut self) {
        if self.options.last.take().is_some() {
            self.release();
        }
    }

    fn release(&mut self) {
        self.ready_bytes += self.held.iter().map(|(_, bytes)| bytes).sum::<usize>();
        self.ready.append(&mut self.held);
    }

    fn is_shown_as_requests(&self, meta: &Meta) -> bool {
        self.options.draws_requests && meta.follows
    }

    fn add(&mut self, entry: Entry, bytes: usize, is_firing: bool) {
        self.has_found |= entry.time().is_some();
        self.has_records |= entry.time().is_none();
        self.has_firing |= is_firing;
        self.held.push_back((entry, bytes));
        let most_held = match (self.options.around_trigger, self.options.last) {
            (Some(count), _) if is_firing || self.after_firing > 0 => {
                self.after_firing = if is_firing { count } else { self.after_firing - 1 };
                return self.release();
            }
            (Some(count), _) | (_, Some(count)) => count,
            (None, None) => return self.release(),
        };
        if self.held.len() > most_held {
            self.held.pop_front();
        }
    }

    /// Adds the requests and trees that are whole.
    fn take_whole(&mut self, traces: &Traces) {
        for named in std::mem::take(&mut self.requests.ready) {
            let text = || {
                let formatter = self.options.formatter(traces, WHOLE);
                let formatter = traces
                    .meta(named.request.trace)
                    .map_or(formatter, |meta| formatter.with_records(&meta.records));
                Layout::local(Painter::PLAIN).request(formatter, &named)
            };
            if named.request.passes(self.options.only)
                && self.options.filter.admits_request(&named, traces, text)
            {
                let bytes = ROW_BYTES * named.request.steps.len();
                self.add(Entry::Request(named.into()), bytes, false);
            }
        }
        for root in std::mem::take(&mut self.trees.observer.ready) {
            if self.options.only != Some(Only::Exceptions)
                || root.is_record()
                || root.has_exception()
            {
                let bytes = ROW_BYTES * (1 + root.children.len());
                self.add(Entry::Tree(root.into()), bytes, false);
            }
        }
    }
}
