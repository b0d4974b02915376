//! `ferrotrace export` and `ferrotrace flame`: a trace as a file for another viewer.

mod callgrind;
mod dbg;
mod flame;
mod ftr;
mod groups;
mod mermaid;
mod perfetto;
mod pprof;
mod speedscope;
mod stacks;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ferrotrace_analysis::Caveats;
use ferrotrace_views::text::harmless;
use ferrotrace_views::{CaveatsText, Spelling, Syntax, json};
use serde_json::json;

use self::stacks::Stacks;
use crate::choice;
use crate::filter::FilterFlags;
use crate::input::{Events, Input, warn};
use crate::output::Output;
use crate::scope::ScopeFlags;
use crate::secrets::Redaction;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A timeline for the Perfetto UI
    Perfetto,
    /// Stacks for speedscope
    Speedscope,
    /// Stacks, a line each, in nanoseconds
    Folded,
    /// Stacks for go tool pprof, Pyroscope and Parca
    Pprof,
    /// A call graph for KCachegrind and callgrind_annotate
    Callgrind,
    /// A sequence diagram of the messages
    Mermaid,
    /// The file that dbg:trace_client/3 and fprof:profile/1 read
    Dbg,
    /// A trace again, through the filters
    Ftr,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// What to write
    #[arg(long, value_name = "FORMAT", value_enum)]
    to: Format,
    /// For dbg: keep the events that fprof refuses
    #[arg(long)]
    every_event: bool,
    #[command(flatten)]
    job: Job,
    #[command(flatten, next_help_heading = "For ftr")]
    filter: FilterFlags,
}

#[derive(clap::Args)]
pub struct Job {
    #[command(flatten)]
    unredacted: Input,
    /// The file to write; - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// In stacks, leave out the time spent waiting
    #[arg(long)]
    pub running: bool,
    /// Take stacks from the CPU samples, even where the trace has timed calls
    #[arg(long)]
    pub samples: bool,
    /// Stand each stack on the kind of its process: its name, label or initial call
    #[arg(long)]
    pub by_process: bool,
    /// How to write names and terms [default: erlang; for flame on a terminal, the trace's language]
    #[arg(long, value_parser = choice::syntax())]
    syntax: Option<Syntax>,
    #[command(flatten)]
    pub scope: ScopeFlags,
    #[command(flatten)]
    redaction: Redaction,
}

/// What a finished export has to report.
pub struct Written {
    pub caveats: Caveats,
    pub notes: Vec<String>,
    pub events: Events,
}

impl Job {
    /// For all the CPU samples of these files, by kind of process.
    pub fn of_samples(input: Input, output: PathBuf, syntax: Syntax) -> Self {
        Job {
            unredacted: input,
            output,
            running: false,
            samples: true,
            by_process: true,
            syntax: Some(syntax),
            scope: ScopeFlags::default(),
            redaction: Redaction::default(),
        }
    }

    /// The files, without their secrets.
    pub fn input(&self) -> Input {
        self.unredacted.redacting(self.redaction.names())
    }

    fn written(&self, caveats: Caveats, events: Events) -> Written {
        Written { notes: caveats.all(self.spelling()), caveats, events }
    }

    /// For a picture, which is for people.
    pub fn in_its_language(self) -> Result<Self> {
        Ok(Job { syntax: Some(self.unredacted.syntax(self.syntax)?), ..self })
    }

    pub fn syntax(&self) -> Syntax {
        self.syntax.unwrap_or(Syntax::Erlang)
    }

    pub fn spelling(&self) -> Spelling<'static> {
        Spelling { syntax: self.syntax(), node: "" }
    }

    fn title(&self) -> String {
        let first = self.unredacted.files[0].file_name().unwrap_or_default().to_string_lossy();
        format!(
            "{}{}",
            harmless(&first),
            if self.unredacted.files.len() > 1 { " and others" } else { "" }
        )
    }

    fn run(
        &self,
        write: impl FnOnce(&mut Output) -> Result<Written>,
        out: &mut impl Write,
    ) -> Result<()> {
        let mut output = Output::new(&self.output, &self.unredacted.files)?;
        let Written { caveats, notes, events } = write(&mut output)?;
        output.finish()?;
        if self.unredacted.json {
            let report = json!({"file": harmless(&self.output.to_string_lossy())});
            let mut report =
                json::with_caveats(report, &caveats, events.is_complete(), self.spelling());
            report["notes"] = notes.iter().map(|note| harmless(note)).collect();
            writeln!(out, "{report:#}")?;
        } else {
            notes.iter().for_each(|note| warn(note));
        }
        self.unredacted.conclude(events)
    }
}

pub fn flame(job: &Job, out: &mut impl Write) -> Result<()> {
    job.run(|output| flame::write(job, output), out)
}

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let Arguments { to, every_event, job, filter } = arguments;
    let filter = filter.filter(&job.scope);
    ensure!(
        matches!(to, Format::Ftr) || !filter.is_by_content(),
        "only --to ftr filters by content; export to that first, and then export its file"
    );
    let write = |output: &mut Output| match to {
        Format::Perfetto => perfetto::write(job, output),
        Format::Speedscope => speedscope::write(job, output),
        Format::Folded => {
            let stacks = Stacks::read(job, false)?;
            stacks.view().fold(0.0, output, |_, _| {})?;
            Ok(stacks.written())
        }
        Format::Pprof => pprof::write(job, output),
        Format::Callgrind => callgrind::write(job, output),
        Format::Mermaid => mermaid::write(job, output),
        Format::Dbg => dbg::write(job, *every_event, output),
        Format::Ftr => ftr::write(job, &filter, output),
    };
    job.run(write, out)
}
