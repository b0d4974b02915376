//! `ferrotrace export` and `ferrotrace flame`: a trace as a file for another viewer.

use std::cell::Cell;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use ferrotrace_analysis::driver::{Driver, Settings};
use ferrotrace_analysis::stacks::StackSource;
use ferrotrace_export::pictures::flame_graph;
use ferrotrace_export::{FORMATS, Format, Job, Written};
use ferrotrace_text::Syntax;
use ferrotrace_views::json;
use serde::Serialize;

use crate::flags::choice;
use crate::flags::filter::FilterFlags;
use crate::flags::scope::ScopeFlags;
use crate::flags::secrets::Redaction;
use crate::input::{Input, warn_of_problems};
use crate::output::Output;
use crate::terminal::{warn, write_json};

#[derive(clap::Args)]
pub struct Arguments {
    /// What to write
    #[arg(long, value_name = "FORMAT", value_parser = format())]
    to: Format,
    /// For dbg: keep the events that fprof refuses
    #[arg(long)]
    every_event: bool,
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten, next_help_heading = "For ftr")]
    filter: FilterFlags,
}

#[derive(clap::Args)]
pub struct JobFlags {
    #[command(flatten)]
    input: Input,
    /// The file to write; - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// In stacks, leave out the time spent waiting
    #[arg(long)]
    running: bool,
    /// Take stacks from the CPU samples, even where the trace has timed calls
    #[arg(long)]
    samples: bool,
    /// Where processes wait, not where they run. It takes a trace with --sample-processes
    #[arg(long, conflicts_with_all = ["samples", "running"])]
    waiting: bool,
    /// Stand each stack on the kind of its process: its name, label or initial call
    #[arg(long)]
    by_process: bool,
    /// How to write names and terms [default: erlang; for flame, the trace's language]
    #[arg(long, value_parser = choice::syntax())]
    syntax: Option<Syntax>,
    #[command(flatten)]
    scope: ScopeFlags,
    #[command(flatten)]
    redaction: Redaction,
}

#[derive(Serialize)]
struct WrittenJson {
    file: String,
}

fn format() -> impl TypedValueParser<Value = Format> {
    let values = FORMATS.iter().map(|format| PossibleValue::new(format.name).help(format.about));
    let find = |given: String| {
        FORMATS.iter().find(|format| format.name == given).copied().ok_or("no such format")
    };
    PossibleValuesParser::new(values).try_map(find)
}

impl JobFlags {
    fn run(
        &self,
        syntax: Option<Syntax>,
        write: impl FnOnce(Job, &mut Output) -> Result<Written>,
        out: &mut dyn Write,
    ) -> Result<()> {
        let JobFlags { input, output, scope, redaction, .. } = self;
        let (mut file, bar) = (Output::new(output, &input.files)?, input.progress_bar()?);
        let settings =
            Settings { secrets: redaction.names(), ..input.settings(scope.scope(), syntax) };
        // A second pass meets the same problems.
        let problems = Cell::new(0);
        let progress = |driver: &Driver| {
            bar.set_position(driver.bytes_read());
            problems.update(|known| known.max(bar.suspend(|| warn_of_problems(driver, known))));
        };
        let job = Job {
            is_running_only: self.running,
            source: StackSource::new(self.samples, self.waiting),
            is_by_process: self.by_process,
            ..Job::new(&input.files, settings, &progress)
        };
        let Written { driver, notes } = write(job, &mut file)?;
        bar.finish_and_clear();
        file.finish()?;
        if input.json {
            write_json(
                json::with_notes(
                    WrittenJson { file: output.to_string_lossy().into() },
                    notes,
                    &driver.reading(),
                ),
                out,
            )?;
        } else {
            notes.iter().for_each(|note| warn(note));
        }
        input.conclude(&driver)
    }
}

pub fn flame(flags: &JobFlags, out: &mut dyn Write) -> Result<()> {
    flags.run(flags.syntax, |job, file| flame_graph(&job, file), out)
}

pub fn run(
    Arguments { to, every_event, job: flags, filter }: &Arguments,
    out: &mut dyn Write,
) -> Result<()> {
    let filter = filter.filter();
    ensure!(
        to.name == "ftr" || !filter.is_by_content(),
        "only --to ftr filters by content; export to that first, and then export its file"
    );
    let write = |job: Job, file: &mut Output| {
        (to.write)(&Job { keeps_every_event: *every_event, filter, ..job }, file)
    };
    flags.run(flags.syntax.or(Some(Syntax::Erlang)), write, out)
}
