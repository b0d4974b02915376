//! What every command does with its files: run a query over them, show progress, and warn of damage.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use ferrotrace_analysis::driver::{Driver, Progress, Query, Scope, Settings};
use ferrotrace_format::Source;
use ferrotrace_text::Syntax;
use ferrotrace_views::View;
use indicatif::ProgressBar;

use crate::flags::secrets::Redaction;
use crate::terminal::{progress_bar, warn, write_json, write_lines};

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
    pub strict: bool,
}

/// Warns of the driver's problems after the first `known`, and gives how many it has.
pub fn warn_of_problems(driver: &Driver, known: usize) -> usize {
    for (place, (path, problem)) in driver.problems().iter().enumerate().skip(known) {
        let more =
            if place + 1 == Driver::MAX_PROBLEMS { " (no more warnings follow)" } else { "" };
        warn(&format!("{}: {problem}{more}", path.display()));
    }
    driver.problems().len()
}

impl Input {
    pub fn new(files: Vec<PathBuf>, json: bool) -> Self {
        Input { files, json, strict: false }
    }

    /// With no syntax given, text is in the traces' own language, and JSON in Erlang's.
    pub fn settings(&self, scope: Scope, syntax: Option<Syntax>) -> Settings {
        Settings {
            scope,
            syntax: syntax.or(self.json.then_some(Syntax::Erlang)),
            ..Settings::default()
        }
    }

    /// The same, with secrets left out of what is read.
    pub fn redacting_settings(
        &self,
        scope: Scope,
        syntax: Option<Syntax>,
        redaction: &Redaction,
    ) -> Settings {
        Settings { secrets: redaction.names(), ..self.settings(scope, syntax) }
    }

    /// What a `--limit` means: zero is no limit, which is also the default for JSON.
    pub fn most_rows(&self, limit: Option<usize>, for_text: usize) -> usize {
        limit.or((!self.json).then_some(for_text)).filter(|&limit| limit > 0).unwrap_or(usize::MAX)
    }

    pub fn progress_bar(&self) -> Result<ProgressBar> {
        progress_bar(
            self.files.iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum(),
        )
    }

    /// Runs the query to the end of the files.
    pub fn read(&self, settings: Settings, query: &mut impl Query) -> Result<Driver> {
        let (mut driver, bar) = (
            Driver::new(Source::open(&self.files, false)?, settings, query)?,
            self.progress_bar()?,
        );
        while driver.batch(query)? == Progress::More {
            bar.set_position(driver.bytes_read());
        }
        drop(bar);
        warn_of_problems(&driver, 0);
        Ok(driver)
    }

    /// The same for a view's query. It fails if the view has nothing to show.
    pub fn read_view<V: View>(&self, view: &V, settings: Settings) -> Result<(V::Query, Driver)> {
        let mut query = view.query();
        let driver = self.read(settings, &mut query)?;
        if let Some(why) = view.why_empty(&query) {
            bail!(why);
        }
        Ok((query, driver))
    }

    /// Writes a view in the form that was asked for, and concludes.
    pub fn write_view<V: View>(
        &self,
        view: &V,
        query: &V::Query,
        driver: &Driver,
        out: &mut dyn Write,
    ) -> Result<()> {
        let reading = driver.reading();
        if self.json {
            write_json(view.json(query, &reading), out)?
        } else {
            write_lines(&view.lines(query, &reading), out)?
        }
        self.conclude(driver)
    }

    /// Reads a view, and writes it.
    pub fn show(&self, view: &impl View, settings: Settings, out: &mut dyn Write) -> Result<()> {
        let (query, driver) = self.read_view(view, settings)?;
        self.write_view(view, &query, &driver, out)
    }

    /// The command for a view that has no options.
    pub fn show_default<V: View + Default>(&self, out: &mut dyn Write) -> Result<()> {
        self.show(&V::default(), self.settings(Scope::default(), None), out)
    }

    pub fn conclude(&self, driver: &Driver) -> Result<()> {
        ensure!(
            !self.strict || driver.problems().is_empty(),
            "the trace is not complete, which --strict does not allow"
        );
        Ok(())
    }
}
