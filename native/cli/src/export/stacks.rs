//! Reads the stacks that a flame graph, folded stacks, and the files of speedscope and pprof are made of.

use anyhow::{Result, ensure};
use ferrotrace_analysis::{Paths, Replay};
use ferrotrace_views::stacks::{self, StackView};

use super::groups::Groups;
use super::{Job, Written};
use crate::input::{Events, shows_samples};

pub struct Stacks<'a> {
    job: &'a Job,
    replay: Replay<Paths>,
    pub events: Events,
    /// The names of the groups of timed calls.
    roots: Vec<String>,
    pub is_sampled: bool,
}

impl<'a> Stacks<'a> {
    /// With `folds_idle`, the processes that only waited share one frame.
    pub fn read(job: &'a Job, folds_idle: bool) -> Result<Self> {
        let Groups { names: roots, groups } = Groups::read(job, folds_idle)?;
        let (mut replay, events) =
            job.scope.replay(&job.input(), Paths::grouped(groups), |_| Ok(()))?;
        Paths::finish(&mut replay, &events.metas());
        let is_timed = stacks::has_timed_calls(&replay, job.running);
        let is_sampled = shows_samples(&replay.cpu, job.samples, is_timed)?;
        ensure!(is_timed || is_sampled, stacks::NOTHING);
        Ok(Stacks { job, replay, events, roots, is_sampled })
    }

    pub fn view(&self) -> StackView<'_> {
        StackView {
            replay: &self.replay,
            metas: self.events.metas(),
            syntax: self.job.syntax(),
            is_sampled: self.is_sampled,
            is_running_only: self.job.running,
            is_by_process: self.job.by_process,
            roots: &self.roots,
        }
    }

    pub fn written(self) -> Written {
        Written { notes: self.view().notes(), caveats: self.replay.caveats, events: self.events }
    }
}
