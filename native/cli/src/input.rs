//! What every command does with its files: merge them, show progress, and warn of damage.

use std::io::{self, Write};
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use ferrotrace_analysis::text::harmless;
use ferrotrace_format::{Event, Files, Meta, Step};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const MAX_WARNINGS: usize = 20;

#[derive(clap::Args)]
pub struct Input {
    /// Trace files. Those of a rotation are chained, and different traces are merged by time
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Write JSON
    #[arg(long)]
    pub json: bool,
    /// Fail if a file is damaged or has no end
    #[arg(long)]
    strict: bool,
}

pub fn warn(text: &str) {
    let _ = writeln!(io::stderr(), "ferrotrace: {}", harmless(text));
}

/// An event, and the trace that it is from.
pub struct Item<'a> {
    pub event: Event<'a>,
    pub meta: &'a Meta,
    /// The wall time at which the earliest of the traces began.
    pub start: i64,
    /// Which of the files' traces it is from.
    pub source: usize,
    /// The node whose pids are written without its name: none, where several are merged.
    pub home: &'a str,
}

impl Item<'_> {
    pub fn wall_time(&self) -> i64 {
        self.event.time.saturating_add(self.meta.offset.unwrap_or(0))
    }
}

pub enum Next<'a> {
    Item(Item<'a>),
    /// A followed file has nothing new yet.
    Pause,
    End,
}

pub struct Events {
    pub files: Files,
    pub problems: usize,
    /// Whether to keep problems to itself, as a first pass does.
    pub quiet: bool,
    /// Every item's `start` and `home`.
    origin: Option<(i64, String)>,
    progress: ProgressBar,
    steps: u32,
    pausing: bool,
}

impl Input {
    /// What a `--limit` means: zero is no limit, which is also the default for JSON.
    pub fn most_rows(&self, limit: Option<usize>, for_text: usize) -> usize {
        limit.or((!self.json).then_some(for_text)).filter(|&limit| limit > 0).unwrap_or(usize::MAX)
    }

    /// The progress bar shows only on a terminal.
    pub fn open(&self, follow: bool, progress: bool) -> Result<Events> {
        let files = Files::open(&self.files, follow)?;
        let bytes =
            self.files.iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum();
        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?;
        let bar = if progress && !follow { ProgressBar::new(bytes) } else { ProgressBar::hidden() };
        let progress = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        Ok(Events {
            files,
            problems: 0,
            quiet: false,
            origin: None,
            progress,
            steps: 0,
            pausing: false,
        })
    }

    pub fn conclude(&self, events: Events) -> Result<()> {
        ensure!(
            !self.strict || events.problems == 0,
            "the trace is not complete, which --strict does not allow"
        );
        Ok(())
    }
}

impl Events {
    #[inline]
    pub fn next(&mut self) -> Result<Next<'_>> {
        self.steps = self.steps.wrapping_add(1);
        if self.steps.is_multiple_of(1 << 8) {
            self.progress.set_position(self.files.bytes_read());
        }
        if std::mem::take(&mut self.pausing) {
            sleep(Duration::from_millis(50));
        }
        loop {
            match self.files.advance()? {
                Step::Event => break,
                Step::Problem(problem) => self.report(&problem),
                Step::NeedInput => {
                    self.pausing = true;
                    return Ok(Next::Pause);
                }
                Step::End => {
                    self.clear_progress();
                    return Ok(Next::End);
                }
            }
        }
        let Some((event, meta)) = self.files.event().zip(self.files.meta()) else {
            return Ok(Next::End);
        };
        let (start, home) = self.origin.get_or_insert_with(|| {
            let metas = || self.files.traces().map(|(_, meta)| meta);
            let starts =
                metas().filter_map(|meta| Some(meta.start()?.saturating_add(meta.first_offset)));
            let is_one_node = metas().all(|other| other.node() == meta.node());
            let start = starts.fold(event.time.saturating_add(meta.first_offset), i64::min);
            (start, if is_one_node { meta.node().into() } else { String::new() })
        });
        Ok(Next::Item(Item { event, meta, start: *start, source: self.files.current(), home }))
    }

    /// What is known of each trace.
    pub fn metas(&self) -> Vec<&Meta> {
        self.files.traces().map(|(_, meta)| meta).collect()
    }

    pub fn clear_progress(&self) {
        self.progress.finish_and_clear();
    }

    pub fn home(&self) -> &str {
        self.origin.as_ref().map_or("", |(_, home)| home)
    }

    pub fn report(&mut self, problem: &dyn std::fmt::Display) {
        self.problems += 1;
        if let Some((path, _)) = self.files.traces().nth(self.files.current())
            && !self.quiet
            && self.problems <= MAX_WARNINGS
        {
            let more =
                if self.problems == MAX_WARNINGS { " (no more warnings follow)" } else { "" };
            self.progress.suspend(|| warn(&format!("{}: {problem}{more}", path.display())));
        }
    }
}
