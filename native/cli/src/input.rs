//! What every command does with its files: merge them, show progress, and warn of damage.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use ferrotrace_analysis::Cpu;
use ferrotrace_format::{Files, Meta, Records, SecretNames, Step};
use ferrotrace_views::text::harmless;
use ferrotrace_views::{Item, Origin, Syntax};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const MAX_WARNINGS: usize = 20;

#[derive(clap::Args, Clone)]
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
    /// Whether to keep problems to itself, as a first pass does.
    #[arg(skip)]
    is_quiet: bool,
    /// What is hidden as the files are read.
    #[arg(skip)]
    secrets: SecretNames,
}

pub fn warn(text: &str) {
    let _ = writeln!(io::stderr(), "ferrotrace: {}", harmless(text));
}

/// Whether a view is of the CPU samples, and not of calls.
pub fn shows_samples(cpu: &Cpu, is_asked: bool, has_timed_calls: bool) -> Result<bool> {
    let has_samples = cpu.total.samples > 0;
    ensure!(
        has_samples || !is_asked,
        "the trace has no CPU samples here; record with sample_cpu => true (--sample-cpu)"
    );
    Ok(is_asked || has_samples && !has_timed_calls)
}

pub enum Next<'a> {
    Item(Item<'a>),
    /// A followed file has nothing new yet.
    Pause,
    End,
}

pub struct Events {
    pub files: Files,
    problems: usize,
    /// Whether to keep problems to itself, as a first pass does.
    pub quiet: bool,
    origin: Option<Origin>,
    progress: ProgressBar,
    steps: u32,
    pausing: bool,
}

impl Input {
    pub fn new(files: Vec<PathBuf>, json: bool) -> Self {
        Input { files, json, strict: false, is_quiet: false, secrets: SecretNames::default() }
    }

    /// The same files, without these secrets.
    pub fn redacting(&self, secrets: SecretNames) -> Self {
        Input { secrets, ..self.clone() }
    }

    /// The same files, for a pass whose warnings another one gives.
    pub fn quiet(&self) -> Self {
        Input { is_quiet: true, ..self.clone() }
    }

    /// A terminal gets the traces' own language, unless another is given. Programs always get Erlang's.
    pub fn syntax(&self, given: Option<Syntax>) -> Result<Syntax> {
        let is_for_people = !self.json && io::stdout().is_terminal();
        if is_for_people {
            self.syntax_for_people(given)
        } else {
            Ok(given.unwrap_or(Syntax::Erlang))
        }
    }

    /// The traces' own language, unless another is given.
    pub fn syntax_for_people(&self, given: Option<Syntax>) -> Result<Syntax> {
        Ok(match given {
            Some(syntax) => syntax,
            None if self.has_trace(Meta::is_elixir)? => Syntax::Elixir,
            None => Syntax::Erlang,
        })
    }

    /// Whether any trace's header is so. A pipe cannot be asked, as it can be read only once.
    pub fn has_trace(&self, is_so: impl Fn(&Meta) -> bool) -> Result<bool> {
        if !self.files.iter().all(|path| path.is_file()) {
            return Ok(false);
        }
        let mut events = self.quiet().redacting(SecretNames::default()).open(false, false)?;
        events.next()?;
        Ok(events.metas().into_iter().any(is_so))
    }

    /// As [`Self::open`], for a view that writes terms.
    pub fn open_with_records(&self, follow: bool, progress: bool) -> Result<Events> {
        let mut events = self.open(follow, progress)?;
        events.files.look_for_records()?;
        Ok(events)
    }

    /// Writes a view in the form that was asked for.
    pub fn show(
        &self,
        as_json: impl FnOnce() -> serde_json::Value,
        as_text: impl FnOnce() -> Vec<String>,
        out: &mut impl Write,
    ) -> io::Result<()> {
        if self.json {
            return writeln!(out, "{:#}", as_json());
        }
        as_text().iter().try_for_each(|line| writeln!(out, "{line}"))
    }

    /// What a `--limit` means: zero is no limit, which is also the default for JSON.
    pub fn most_rows(&self, limit: Option<usize>, for_text: usize) -> usize {
        limit.or((!self.json).then_some(for_text)).filter(|&limit| limit > 0).unwrap_or(usize::MAX)
    }

    /// The progress bar shows only on a terminal.
    pub fn open(&self, follow: bool, progress: bool) -> Result<Events> {
        let mut files = Files::open(&self.files, follow)?;
        if !self.secrets.is_empty() {
            files.redact(&self.secrets)?;
        }
        let bytes =
            self.files.iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum();
        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?;
        let bar = if progress && !follow { ProgressBar::new(bytes) } else { ProgressBar::hidden() };
        let progress = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        Ok(Events {
            files,
            problems: 0,
            quiet: self.is_quiet,
            origin: None,
            progress,
            steps: 0,
            pausing: false,
        })
    }

    pub fn conclude(&self, events: Events) -> Result<()> {
        ensure!(
            !self.strict || events.is_complete(),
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
        let Origin { start, home } = self.origin.get_or_insert_with(|| {
            Origin::new(&event, meta, &Vec::from_iter(self.files.traces().map(|(_, meta)| meta)))
        });
        Ok(Next::Item(Item { event, meta, start: *start, home }))
    }

    /// Whether all that was read so far was whole.
    pub fn is_complete(&self) -> bool {
        self.problems == 0
    }

    /// What is known of each trace.
    pub fn metas(&self) -> Vec<&Meta> {
        self.files.traces().map(|(_, meta)| meta).collect()
    }

    /// The definitions that all the traces have so far.
    pub fn records(&self) -> Records {
        Meta::all_records(&self.metas())
    }

    pub fn clear_progress(&self) {
        self.progress.finish_and_clear();
    }

    pub fn home(&self) -> &str {
        self.origin.as_ref().map_or("", |origin| &origin.home)
    }

    /// Turns the failure to read one event's terms into a warning.
    pub fn skip_malformed(&mut self, taken: Result<()>) -> Result<()> {
        match taken {
            Err(error) if error.is::<ferrotrace_format::Malformed>() => {
                self.report(&"skipped an event that does not follow the format");
                Ok(())
            }
            taken => taken,
        }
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
