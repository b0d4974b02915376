//! The flags that choose processes and a stretch of time, and reading what they choose.

use std::convert::Infallible;

use anyhow::Result;
use ferrotrace_analysis::{Lookahead, Observer, Replay};
use ferrotrace_views::Item;
use ferrotrace_views::filter::Filter;
use ferrotrace_views::scope::{Scope, bare_process};
use ferrotrace_views::time::Moment;

use crate::input::{Events, Input, Next};

#[derive(clap::Args, Default)]
pub struct ScopeFlags {
    /// Only these processes or ports: <0.89.0>, 0.89.0, or a registered name
    #[arg(long, value_delimiter = ',', value_parser = process)]
    pid: Vec<String>,
    #[command(flatten)]
    times: TimeFlags,
}

#[derive(clap::Args, Default, Clone, Copy)]
pub struct TimeFlags {
    /// From this offset from the start (1.5s), time of day (10:49:35) or RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = Moment::parse)]
    since: Option<Moment>,
    /// Up to this offset or time
    #[arg(long, value_name = "TIME", value_parser = Moment::parse)]
    until: Option<Moment>,
}

fn process(text: &str) -> Result<String, Infallible> {
    Ok(bare_process(text))
}

impl TimeFlags {
    /// With all processes.
    pub fn scope(self) -> ScopeFlags {
        ScopeFlags { pid: Vec::new(), times: self }
    }
}

impl ScopeFlags {
    pub fn scope(&self) -> Scope {
        Scope { processes: self.pid.clone(), since: self.times.since, until: self.times.until }
    }

    /// A filter that goes by nothing else.
    pub fn filter(&self) -> Filter {
        Filter { scope: self.scope(), ..Filter::default() }
    }

    /// Shows `take` every event up to the scope's end, and whether it is in the scope.
    #[inline]
    pub fn read(
        &self,
        input: &Input,
        mut take: impl FnMut(&Item, bool) -> Result<()>,
    ) -> Result<Events> {
        let (scope, mut events) = (self.scope(), input.open(false, true)?);
        while let Next::Item(item) = events.next()?
            && !scope.is_past(&item)
        {
            let taken = take(&item, scope.admits(&item));
            events.skip_malformed(taken)?;
        }
        events.clear_progress();
        Ok(events)
    }

    /// Plays the scope's events to an observer, and calls `after` every so often. The replay is not finished.
    pub fn replay<O: Observer>(
        &self,
        input: &Input,
        observer: O,
        mut after: impl FnMut(&mut O) -> Result<()>,
    ) -> Result<(Replay<O>, Events)> {
        let mut replay = Replay::new(observer, Lookahead::of(&input.files)?);
        let scope = self.scope();
        // Calls that are open at the start count too, for an observer that can forget the others.
        let (mut events, mut ahead) =
            (input.open(false, true)?, self.times.since.filter(|_| O::RESTARTS));
        while let Next::Item(item) = events.next()? {
            if let Some(since) = ahead.take_if(|_| !scope.is_early(&item)) {
                replay.restart(since.wall_time(item.start));
            }
            if let Some(until) = scope.passed(&item) {
                replay.reach(until);
                break;
            }
            if scope.admits(&item)
                || ahead.is_some() && (item.event.tracee.is_none() || scope.has_process(&item))
            {
                replay.take(&item.event, item.meta);
            } else {
                replay.pass(&item.event, item.meta);
            }
            if scope.is_everything()
                && let Err(problem) = events.files.run(|event, meta| replay.take(event, meta))
            {
                events.report(&problem);
            }
            after(&mut replay.observer)?;
        }
        if ahead.is_some() {
            replay.restart(i64::MAX);
        }
        events.clear_progress();
        Ok((replay, events))
    }
}
