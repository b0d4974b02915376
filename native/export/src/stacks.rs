//! Reads the stacks that a flame graph, folded stacks, and the files of speedscope and pprof are made of.

use anyhow::{Error, Result};
use ferrotrace_analysis::driver::Reading;
use ferrotrace_analysis::stacks::{CallStacks, CallsAndSamples, Unit};
use ferrotrace_views::stacks::Stacks;

use crate::groups::groups;
use crate::job::{Job, Written};

/// How much is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Samples keep the lines of their frames too.
    Lines,
    Whole,
    /// The processes that only waited share one frame, and a frame that is too narrow to be seen is
    /// part of the one below it.
    Picture,
}

/// The least part of the whole that a picture shows.
pub const NARROWEST: f64 = 0.0005;

/// Reads the job's stacks, and has `write` write them.
pub fn write_stacks(
    job: &Job,
    detail: Detail,
    write: impl FnOnce(&Stacks, &Reading) -> Result<()>,
) -> Result<Written> {
    let unit = if job.is_running_only { Unit::Running } else { Unit::Wall };
    let least = if detail == Detail::Picture { NARROWEST } else { 0.0 };
    let mut query = CallsAndSamples::new(
        CallStacks::new(unit, least, groups(job, detail == Detail::Picture)?),
        job.source,
    );
    query.samples.keeps_lines = detail == Detail::Lines;
    let driver = job.read(&mut query)?;
    let reading = driver.reading();
    let mut stacks = Stacks::new(&query, &reading).map_err(Error::msg)?;
    stacks.is_by_process = job.is_by_process;
    write(&stacks, &reading)?;
    Ok(Written { notes: stacks.notes, driver })
}
