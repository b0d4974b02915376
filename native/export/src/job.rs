//! What an export is given, and what it gives back.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use ferrotrace_analysis::driver::{Driver, Progress, Query, Settings};
use ferrotrace_analysis::stacks::StackSource;
use ferrotrace_format::Source;
use ferrotrace_text::escape_controls;
use ferrotrace_views::events::Filter;
use ferrotrace_views::notes;

/// A value of `export --to`.
#[derive(Clone, Copy)]
pub struct Format {
    /// That value.
    pub name: &'static str,
    /// What `--help` says of it.
    pub about: &'static str,
    /// Reads the job's traces, and writes the file.
    pub write: fn(&Job, &mut dyn Write) -> Result<Written>,
}

/// The traces to export, and the options. A format ignores those that are not for it.
pub struct Job<'a> {
    /// There is at least one.
    pub files: &'a [PathBuf],
    /// How to read them.
    pub settings: Settings,
    /// It is shown the driver after each batch.
    pub progress: &'a dyn Fn(&Driver),
    /// Whether stacks leave out the time spent waiting.
    pub is_running_only: bool,
    /// Which stacks are written.
    pub source: StackSource,
    /// Whether each stack stands on the kind of its process.
    pub is_by_process: bool,
    /// Whether `dbg` keeps the events that `fprof` refuses.
    pub keeps_every_event: bool,
    /// The events that `ftr` keeps.
    pub filter: Filter,
}

/// What a finished export has to report.
pub struct Written {
    /// The last pass over the traces.
    pub driver: Driver,
    /// What the file lacks.
    pub notes: Vec<String>,
}

impl Written {
    /// For a file of events, which lacks what its trace does.
    pub(crate) fn with_losses(driver: Driver, more: Option<String>) -> Self {
        Written {
            notes: notes::losses(&driver.reading()).into_iter().chain(more).collect(),
            driver,
        }
    }
}

impl<'a> Job<'a> {
    /// With none of the options.
    pub fn new(files: &'a [PathBuf], settings: Settings, progress: &'a dyn Fn(&Driver)) -> Self {
        let (is_running_only, source, is_by_process, keeps_every_event, filter) =
            Default::default();
        Job {
            files,
            settings,
            progress,
            is_running_only,
            source,
            is_by_process,
            keeps_every_event,
            filter,
        }
    }

    /// Makes one pass over the traces.
    pub(crate) fn read(&self, query: &mut impl Query) -> Result<Driver> {
        let mut driver =
            Driver::new(Source::open(self.files, false)?, self.settings.clone(), query)?;
        loop {
            let is_done = driver.batch(query)? != Progress::More;
            (self.progress)(&driver);
            if is_done {
                return Ok(driver);
            }
        }
    }

    pub(crate) fn title(&self) -> String {
        let first = self.files[0].file_name().unwrap_or_default().to_string_lossy();
        format!(
            "{}{}",
            escape_controls(&first),
            if self.files.len() > 1 { " and others" } else { "" }
        )
    }
}
