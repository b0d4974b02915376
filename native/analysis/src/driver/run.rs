//! Takes a source's events through the scope to a query, a batch at a time.

use std::io;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use ferrotrace_format::{
    Event, Events, FileError, Kind, Meta, Problem, Record, SecretNames, Source, Step,
};
use ferrotrace_text::Syntax;
use ferrotrace_text::family::Origins;

use super::item::{Item, Reading, Traces};
use super::losses::Losses;
use super::query::{Outside, Query, QueryError};
use super::route::Route;
use super::scope::Scope;

/// A batch ends after about so many events, which take some milliseconds if they are only added up.
const BATCH_EVENTS: u64 = 100_000;

/// How to read a source.
#[derive(Default, Clone)]
pub struct Settings {
    /// The part of it that the query gets.
    pub scope: Scope,
    /// With none, names are written in the traces' own language.
    pub syntax: Option<Syntax>,
    /// What is hidden from the query.
    pub secrets: SecretNames,
    /// How the command that has just made the traces reached their nodes.
    pub route: Route,
}

/// How a batch has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// There may be more events at once.
    More,
    /// A running trace has nothing new yet.
    Waiting,
    /// The query is finished.
    Done,
}

/// Why reading has stopped.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum DriverError {
    #[error(transparent)]
    Input(#[from] FileError),
    #[error(transparent)]
    Output(#[from] io::Error),
}

/// What is fixed by the first event.
struct Outset {
    start: i64,
    home: String,
    syntax: Syntax,
    origins: Origins,
    times: RangeInclusive<i64>,
}

impl Outset {
    fn new(source: &Source, Settings { scope, syntax, .. }: &Settings) -> Self {
        let metas = metas(source);
        let first =
            source.event().map(|(event, meta)| event.time.saturating_add(meta.first_offset));
        let starts =
            metas.iter().filter_map(|meta| Some(meta.start()?.saturating_add(meta.first_offset)));
        let start = starts.chain(first).min().unwrap_or(0);
        let is_one_node = metas.windows(2).all(|pair| pair[0].node() == pair[1].node());
        let own = match metas.iter().any(|meta| meta.is_elixir()) {
            true => Syntax::Elixir,
            false if metas.iter().any(|meta| meta.is_gleam()) => Syntax::Gleam,
            false => Syntax::Erlang,
        };
        Outset {
            start,
            home: metas.first().filter(|_| is_one_node).map_or("", |meta| meta.node()).into(),
            syntax: syntax.unwrap_or(own),
            origins: Origins::new(&metas),
            times: scope.since.map_or(i64::MIN, |since| since.wall_time(start))
                ..=scope.until.map_or(i64::MAX, |until| until.wall_time(start)),
        }
    }

    fn traces<'a>(&'a self, metas: Vec<&'a Meta>, scope: &'a Scope) -> Traces<'a> {
        let Outset { start, ref home, syntax, ref origins, ref times } = *self;
        Traces { metas, start, home, syntax, origins, scope, times: times.clone() }
    }
}

fn metas(source: &Source) -> Vec<&Meta> {
    source.traces().map(|(_, meta)| meta).collect()
}

/// `None` for an event that is in the scope. Records about no process, other than CPU samples, count
/// whoever is asked for. A mute and its end count from before the start.
fn outside(item: &Item) -> Option<Outside> {
    let (time, times) = (item.wall_time(), &item.traces.times);
    let is_general = item.event.kind == Kind::Record
        && item.event.tracee.is_none()
        && !matches!(item.record, Some(Record::Cpu(_)));
    if time > *times.end() {
        Some(Outside::After)
    } else if matches!(item.record, Some(Record::Muted(_) | Record::Unmuted(_))) {
        None
    } else if !is_general && !item.has_chosen_process() {
        Some(Outside::OtherProcess)
    } else {
        (time < *times.start()).then_some(Outside::Before)
    }
}

/// Gives events to the query, and counts them.
#[derive(Default)]
struct Dispatch {
    losses: Losses,
    /// About how many were read, and those of them that were no records and in the scope.
    read: u64,
    events: u64,
    /// The wall time of the last event that was read.
    end: Option<i64>,
    has_passed_the_scope: bool,
    failure: Option<QueryError>,
}

impl Dispatch {
    /// Gives these events of one trace, and says whether more can follow at once.
    #[inline(always)]
    fn give(
        &mut self,
        query: &mut impl Query,
        events: &mut Events,
        meta: &Meta,
        traces: &Traces,
    ) -> bool {
        let is_all = traces.scope.is_everything();
        loop {
            if is_all {
                let before = events.len();
                query.take_many(events, meta, traces);
                self.events += (before - events.len()) as u64;
            }
            let Some(event) = events.next() else { return true };
            // Nearly every event of a big trace goes the first way.
            let goes_on = if is_all && event.kind != Kind::Record {
                self.events += 1;
                let taken = query.take(&Item { event, record: None, meta, traces });
                self.went_well(taken) && !query.is_full()
            } else {
                self.give_any(query, event, meta, traces)
            };
            if !goes_on {
                return false;
            }
        }
    }

    #[inline(never)]
    fn give_any(
        &mut self,
        query: &mut impl Query,
        event: Event,
        meta: &Meta,
        traces: &Traces,
    ) -> bool {
        let record = event.record();
        let item = Item { event, record: record.as_ref(), meta, traces };
        let taken = match outside(&item) {
            Some(why) => {
                self.has_passed_the_scope = why == Outside::After && !query.needs_later_events();
                query.skip(&item, why)
            }
            None => {
                self.events += u64::from(event.kind != Kind::Record);
                item.record.inspect(|record| self.losses.take(record));
                query.take(&item)
            }
        };
        self.went_well(taken) && !query.is_full() && !self.has_passed_the_scope
    }

    #[inline(always)]
    fn went_well(&mut self, taken: Result<(), QueryError>) -> bool {
        taken.map_err(|error| self.failure = Some(error)).is_ok()
    }
}

/// One pass over a source.
pub struct Driver {
    source: Source,
    settings: Settings,
    outset: Outset,
    has_begun: bool,
    is_done: bool,
    dispatch: Dispatch,
    problems: Vec<(PathBuf, Problem)>,
}

impl Driver {
    /// So many problems are kept.
    pub const MAX_PROBLEMS: usize = 20;

    /// Give every batch the same query.
    pub fn new(
        mut source: Source,
        settings: Settings,
        query: &mut impl Query,
    ) -> Result<Self, FileError> {
        if !settings.secrets.is_empty() {
            source.redact(&settings.secrets)?;
        }
        query.prepare(&mut source)?;
        let outset = Outset::new(&source, &settings);
        let (has_begun, is_done, dispatch, problems) = Default::default();
        Ok(Driver { source, settings, outset, has_begun, is_done, dispatch, problems })
    }

    /// Reads a source that has an end, all at once.
    pub fn run(
        source: Source,
        settings: Settings,
        query: &mut impl Query,
    ) -> Result<Self, DriverError> {
        let mut driver = Driver::new(source, settings, query)?;
        while driver.batch(query)? == Progress::More {}
        Ok(driver)
    }

    /// Reads on for a short while, or until the query is full.
    pub fn batch(&mut self, query: &mut impl Query) -> Result<Progress, DriverError> {
        let limit = self.dispatch.read + BATCH_EVENTS;
        while !self.is_done && self.dispatch.read < limit && !query.is_full() {
            let step = self.source.advance()?;
            if !self.has_begun {
                (self.outset, self.has_begun) =
                    (Outset::new(&self.source, &self.settings), step == Step::Event);
            }
            match step {
                Step::Event => self.give_events(query)?,
                Step::Problem(problem) => self.report(problem),
                Step::NeedInput => return Ok(Progress::Waiting),
                Step::End => self.is_done = true,
            }
            self.is_done |= self.dispatch.has_passed_the_scope;
            if self.is_done {
                let traces = self.outset.traces(metas(&self.source), &self.settings.scope);
                traces.metas.iter().for_each(|meta| self.dispatch.losses.conclude(meta));
                query.finish(&traces)?;
            }
        }
        Ok(if self.is_done { Progress::Done } else { Progress::More })
    }

    /// Gives the query the current event, and those that follow at hand.
    fn give_events(&mut self, query: &mut impl Query) -> io::Result<()> {
        let Driver { source, outset, dispatch, settings: Settings { scope, .. }, .. } = self;
        let Some((event, meta)) = source.event() else { return Ok(()) };
        dispatch.end = dispatch.end.max(Some(event.time.saturating_add(meta.first_offset)));
        let wants_more =
            dispatch.give_any(query, event, meta, &outset.traces(metas(source), scope));
        dispatch.read += 1;
        if let Some((run, meta)) = source.run().filter(|_| wants_more) {
            let traces = outset.traces(vec![meta], scope);
            let ran = run.take_while(|events| {
                dispatch.read += events.len() as u64;
                let last = events.clone().nth(events.len().saturating_sub(1));
                dispatch.end =
                    dispatch.end.max(last.map(|last| last.time.saturating_add(meta.first_offset)));
                dispatch.give(query, events, meta, &traces)
            });
            drop(traces);
            ran.unwrap_or_else(|problem| self.report(problem));
        }
        match self.dispatch.failure.take() {
            Some(QueryError::Output(error)) => return Err(error),
            Some(QueryError::Malformed(_)) => self.report(Problem::Malformed),
            None => {}
        }
        Ok(())
    }

    /// Notes a fault in the current file. Each counts as an event, so that a batch ends in a file of nothing else.
    pub fn report(&mut self, problem: Problem) {
        self.dispatch.read += 1;
        if self.problems.len() < Self::MAX_PROBLEMS {
            self.problems.push((self.source.current_file().into(), problem));
        }
    }

    /// The first few faults in the files so far.
    pub fn problems(&self) -> &[(PathBuf, Problem)] {
        &self.problems
    }

    /// How far reading has come.
    pub fn bytes_read(&self) -> u64 {
        self.source.bytes_read()
    }

    /// What is known of the traces so far.
    pub fn reading(&self) -> Reading<'_> {
        Reading {
            traces: self.outset.traces(metas(&self.source), &self.settings.scope),
            files: self.source.traces().map(|(file, _)| file).collect(),
            losses: &self.dispatch.losses,
            is_complete: self.problems.is_empty(),
            events: self.dispatch.events,
            end: self.dispatch.end.unwrap_or(self.outset.start).min(*self.outset.times.end()),
            route: &self.settings.route,
        }
    }
}
