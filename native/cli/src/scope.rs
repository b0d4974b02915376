//! The processes and the stretch of time that a command is about.

use anyhow::Result;
use ferrotrace_analysis::{Observer, Replay, Spelling, Survey, Syntax};
use ferrotrace_format::Kind;

use crate::input::{Events, Input, Item, Next};
use crate::time::Moment;

#[derive(clap::Args)]
pub struct Scope {
    /// Only these processes or ports: <0.89.0>, 0.89.0, or a registered name
    #[arg(long, value_delimiter = ',', value_parser = process)]
    pid: Vec<String>,
    /// From this offset from the start (1.5s), time of day (10:49:35) or RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = Moment::parse)]
    since: Option<Moment>,
    /// Up to this offset or time
    #[arg(long, value_name = "TIME", value_parser = Moment::parse)]
    until: Option<Moment>,
}

fn process(text: &str) -> Result<String, String> {
    let bare =
        text.trim().trim_start_matches("#PID").trim_start_matches(':').trim_start_matches('<');
    Ok(bare.strip_suffix('>').filter(|_| !bare.starts_with('#')).unwrap_or(bare).into())
}

impl Scope {
    pub fn is_early(&self, item: &Item) -> bool {
        self.since.is_some_and(|since| item.wall_time() < since.wall_time(item.start))
    }

    /// Whether no later event is in it.
    pub fn is_past(&self, item: &Item) -> bool {
        self.passed(item).is_some()
    }

    /// The scope's end, if the event is past it.
    pub fn passed(&self, item: &Item) -> Option<i64> {
        self.until
            .map(|until| until.wall_time(item.start))
            .filter(|&until| item.wall_time() > until)
    }

    /// A pid may be written with or without its node.
    pub fn has_process(&self, item: &Item) -> bool {
        let is_process = |wanted: &String| {
            item.event.tracee.is_some_and(|tracee| {
                let name = item.meta.process(tracee, "name");
                let is_pid = |node| {
                    process(&Spelling { syntax: Syntax::Erlang, node }.id(tracee)).as_ref()
                        == Ok(wanted)
                };
                name.map(|name| name.trim_start_matches("Elixir."))
                    == Some(wanted.trim_start_matches("Elixir."))
                    || is_pid(if wanted.contains('@') { "" } else { item.meta.node() })
            })
        };
        self.pid.is_empty() || self.pid.iter().any(is_process)
    }

    /// Records about no process count whoever is asked for, and a mute counts from before the start.
    #[inline]
    pub fn admits(&self, item: &Item) -> bool {
        let is_mute = || item.event.record().is_some_and(|(kind, _)| &*kind == "muted");
        let is_general = item.event.kind == Kind::Record && item.event.tracee.is_none();
        !self.is_early(item) && (is_general || self.has_process(item)) || is_mute()
    }

    /// Shows `take` every event up to the scope's end, and whether it is in the scope.
    #[inline]
    pub fn read(
        &self,
        input: &Input,
        mut take: impl FnMut(&Item, bool) -> Result<()>,
    ) -> Result<Events> {
        let mut events = input.open(false, true)?;
        while let Next::Item(item) = events.next()?
            && !self.is_past(&item)
        {
            take(&item, self.admits(&item))?;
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
        let mut replay = Replay::new(observer, Survey::of(&input.files)?);
        let is_everything = self.pid.is_empty() && self.since.or(self.until).is_none();
        // Calls that are open at the start count too, for an observer that can forget the others.
        let (mut events, mut ahead) =
            (input.open(false, true)?, self.since.filter(|_| O::RESTARTS));
        while let Next::Item(item) = events.next()? {
            if let Some(since) = ahead.take_if(|_| !self.is_early(&item)) {
                replay.restart(since.wall_time(item.start));
            }
            if let Some(until) = self.passed(&item) {
                replay.reach(until);
                break;
            }
            if self.admits(&item)
                || ahead.is_some() && (item.event.tracee.is_none() || self.has_process(&item))
            {
                replay.take(&item.event, item.meta);
            } else {
                replay.pass(&item.event, item.meta);
            }
            if is_everything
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
