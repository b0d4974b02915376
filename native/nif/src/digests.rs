//! The views that the shell shows once a whole source is read: memory, processes, folded stacks, and a report.

use std::fs::OpenOptions;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;

use ferrotrace_analysis::{Lookahead, Paths, Replay};
use ferrotrace_format::Meta;
use ferrotrace_report::findings::Findings;
use ferrotrace_report::{NOTHING_TO_REPORT, Survey, page};
use ferrotrace_views::memory::{self, Memories};
use ferrotrace_views::samples::{self, Measure, ProcessSamples, ProcessTable};
use ferrotrace_views::stacks::{self, StackView};
use ferrotrace_views::{CaveatsText, Item, Spelling, Syntax};
use rustler::{Encoder, Env, NifMap, NifTaggedEnum, NifUnitEnum, Term};

use crate::control::secrets::SecretKeys;
use crate::style::PLAIN_LAYOUT;
use crate::vm::posix::{self, NativePath};

#[derive(NifUnitEnum, Clone, Copy)]
#[rustler(decode)]
pub enum Column {
    Mailbox,
    Memory,
    Reductions,
}

/// A file to write.
#[derive(NifMap)]
#[rustler(decode)]
pub struct Target {
    path: NativePath,
    overwrite: bool,
}

/// What `ferrotrace_digest` asks for.
#[derive(NifTaggedEnum)]
#[rustler(decode)]
pub enum Wanted {
    Memory {
        limit: usize,
        interval: Option<i64>,
    },
    Processes {
        limit: usize,
        sort: Option<Column>,
    },
    Stacks {
        target: Target,
        samples: bool,
        running: bool,
    },
    /// With `is_bare`, the lines are only those of the findings.
    Report {
        page: Option<Target>,
        redact: SecretKeys,
        is_bare: bool,
    },
}

enum Gathered {
    Memory(Memories, usize),
    Processes(ProcessSamples, usize, Option<Measure>),
    Stacks { replay: Box<Replay<Paths>>, target: Target, samples: bool, running: bool },
    Report { survey: Box<Survey>, page: Option<Target>, is_bare: bool },
}

pub struct Digest {
    gathered: Gathered,
    syntax: Syntax,
}

/// What becomes of a digest.
#[derive(NifTaggedEnum)]
#[rustler(encode)]
enum Outcome {
    Lines(Vec<String>),
    /// The source has nothing for it, and this says what would.
    Nothing(String),
}

impl Target {
    /// As private as a trace, whose terms it may hold.
    fn write<'a>(
        &self,
        env: Env<'a>,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), Term<'a>> {
        let mut options = OpenOptions::new();
        options.write(true).create(true).truncate(true).create_new(!self.overwrite).mode(0o600);
        let written = options.open(&self.path.0).map(BufWriter::new).and_then(|mut file| {
            write(&mut file)?;
            file.flush()
        });
        written.map_err(|error| posix::file_error(env, &self.path.0, &error))
    }
}

impl Digest {
    pub fn new(wanted: Wanted, is_elixir: bool, lookahead: Lookahead) -> Self {
        let measure = |column| match column {
            Column::Mailbox => Measure::Mailbox,
            Column::Memory => Measure::Memory,
            Column::Reductions => Measure::Reductions,
        };
        let syntax = if is_elixir { Syntax::Elixir } else { Syntax::Erlang };
        let gathered = match wanted {
            Wanted::Report { page, is_bare, .. } => {
                Gathered::Report { survey: Survey::new(syntax, lookahead).into(), page, is_bare }
            }
            Wanted::Memory { limit, interval } => Gathered::Memory(Memories::new(interval), limit),
            Wanted::Processes { limit, sort } => {
                Gathered::Processes(ProcessSamples::default(), limit, sort.map(measure))
            }
            Wanted::Stacks { target, samples, running } => {
                let replay = Replay::new(Paths::default(), lookahead).into();
                Gathered::Stacks { replay, target, samples, running }
            }
        };
        Digest { gathered, syntax }
    }

    /// `metas` gives all the traces, which is dear.
    pub fn take<'m>(&mut self, item: &Item, is_first: bool, metas: impl Fn() -> Vec<&'m Meta>) {
        match &mut self.gathered {
            Gathered::Report { survey, .. } => {
                if is_first {
                    survey.begin(&item.event, item.meta, &metas());
                }
                survey.take(&item.event, item.meta);
                if survey.has_requests() {
                    survey.take_requests(&metas());
                }
            }
            Gathered::Memory(memories, _) => memories.take(item),
            Gathered::Processes(samples, ..) => samples.take(item),
            Gathered::Stacks { replay, .. } => replay.take(&item.event, item.meta),
        }
    }

    /// `{lines, Lines}` or `{nothing, Why}`. For a file that is written, the lines say what it lacks.
    pub fn finish<'a>(&mut self, env: Env<'a>, metas: &[&Meta]) -> Result<Term<'a>, Term<'a>> {
        let syntax = self.syntax;
        let outcome = match &mut self.gathered {
            Gathered::Report { survey, is_bare: false, .. } if survey.is_empty() => {
                Outcome::Nothing(NOTHING_TO_REPORT.into())
            }
            Gathered::Report { survey, page, is_bare } => {
                let facts = survey.finish(metas);
                let findings = Findings::of(facts);
                if let Some(target) = page {
                    let html = page::report(facts, &findings, PLAIN_LAYOUT);
                    target.write(env, |file| file.write_all(html.as_bytes()))?;
                }
                Outcome::Lines(if *is_bare { findings.lines() } else { findings.report(facts) })
            }
            Gathered::Memory(memories, limit) => {
                metas.iter().for_each(|meta| memories.caveats.conclude(meta));
                let notes = memories.caveats.losses(Spelling { syntax, node: "" });
                match &memories.reports(metas, syntax, *limit)[..] {
                    [] => Outcome::Nothing(memory::NOTHING.into()),
                    reports => Outcome::Lines(memory::as_text(reports, &notes)),
                }
            }
            Gathered::Processes(samples, ..) if samples.leaders.0.is_empty() => {
                Outcome::Nothing(samples::NO_PROCESSES.into())
            }
            Gathered::Processes(samples, limit, order) => {
                let table = ProcessTable::new(&samples.leaders, metas, syntax, *order);
                Outcome::Lines(table.lines(*limit))
            }
            Gathered::Stacks { replay, target, samples, running } => {
                Paths::finish(replay, metas);
                let is_sampled = *samples || !stacks::has_timed_calls(replay, *running);
                if is_sampled && replay.cpu.total.samples == 0 {
                    return Ok(Outcome::Nothing(stacks::NOTHING.into()).encode(env));
                }
                let view = StackView {
                    replay,
                    metas: metas.into(),
                    syntax,
                    is_sampled,
                    is_running_only: *running,
                    is_by_process: false,
                    roots: &[],
                };
                target.write(env, |file| view.fold(0.0, file, |_, _| {}))?;
                Outcome::Lines(view.notes().iter().map(|note| format!("note: {note}")).collect())
            }
        };
        Ok(outcome.encode(env))
    }
}
