//! `ferrotrace profile`: samples running nodes for a while, and says what they did.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ferrotrace_analysis::By;
use ferrotrace_format::Term;
use ferrotrace_report::findings::Findings;
use ferrotrace_views::Syntax;
use ferrotrace_views::samples::{self, CpuTable, CpuView, Grouping, ProcessTable, overview};

use super::controller::map;
use super::{Nodes, Request, options};
use crate::choice;
use crate::export::{self, Job};
use crate::input::Input;
use crate::output::{Output, has_ending};
use crate::report;
use crate::scope::ScopeFlags;
use crate::secrets::Redaction;

/// So many functions fit on a screen, under the processes.
const ROWS: usize = 10;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    nodes: Nodes,
    /// For how long to sample
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = options::milliseconds)]
    max_time: i64,
    /// Also keep the trace (.ftr, or a folder/), draw a flame graph (.svg), or write a page (.html)
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace a trace that exists
    #[arg(long)]
    overwrite: bool,
    /// Copy Ferrotrace to nodes that lack it, where it stays until 'ferrotrace unload'
    #[arg(long)]
    load: bool,
    /// Samples a second of each busy scheduler
    #[arg(long, value_name = "HZ", default_value = "99", value_parser = options::hertz)]
    sample_cpu: i64,
    /// How many functions; 0 for all [default: 10, with --json 0]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// How to write names [default: erlang; on a terminal, the trace's language]
    #[arg(long, value_parser = choice::syntax())]
    syntax: Option<Syntax>,
    #[command(flatten)]
    redaction: Redaction,
}

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let Arguments {
        nodes,
        max_time,
        output,
        overwrite,
        load,
        sample_cpu,
        limit,
        syntax,
        redaction,
    } = arguments;
    let (picture, kept) = match output {
        Some(path) if has_ending(path, "svg") || has_ending(path, "html") => (Some(path), None),
        other => (None, other.clone()),
    };
    if let Some(folder) =
        picture.map(std::path::absolute).transpose()?.map(|path| path.with_file_name(""))
    {
        ensure!(folder.is_dir(), "cannot write in {}: there is no such folder", folder.display());
    }
    let scratch = tempfile::tempdir()?;
    let interval = Term::Integer((max_time / 5).clamp(100, 1000));
    let options = map([
        ("file", Term::atom(options::SPOOL)),
        ("max_time", Term::Integer(*max_time)),
        ("events", Term::List(vec![Term::atom("log")])),
        ("redact", redaction.term()),
        ("sample_cpu", Term::Integer(*sample_cpu)),
        ("sample_processes", interval.clone()),
        ("sample_memory", interval),
    ]);
    let place = kept.unwrap_or(scratch.path().into());
    let fetched = nodes.run(
        Request::record(&[], options, *load),
        Some((&place, *overwrite)),
        &mut (),
        out,
    )?;

    let input = Input::new(fetched.files(), nodes.json).redacting(redaction.names());
    if !input.files.is_empty() {
        let page = picture.filter(|path| has_ending(path, "html"));
        let syntax = &if page.is_some() {
            input.syntax_for_people(*syntax)?
        } else {
            input.syntax(*syntax)?
        };
        show(&input, input.most_rows(*limit, ROWS), *syntax, page, out)?;
        if let Some(picture) = picture.filter(|_| page.is_none()) {
            export::flame(
                &Job::of_samples(input.quiet(), picture.clone(), *syntax),
                &mut io::sink(),
            )?;
        }
    }
    fetched.check()
}

fn show(
    input: &Input,
    limit: usize,
    syntax: Syntax,
    page: Option<&PathBuf>,
    out: &mut impl Write,
) -> Result<()> {
    let (mut survey, events) = report::survey(input, &ScopeFlags::default(), syntax)?;
    let metas = events.metas();
    let facts = survey.finish(&metas);
    let (replay, findings) = (facts.replay(), Findings::of(facts));
    if let Some(page) = page {
        report::write_page(facts, &findings, Output::new(page, &input.files)?)?;
    }
    let table =
        |grouping| CpuTable::new(CpuView::new(replay, &metas, syntax), grouping, None, &|_| true);
    let (functions, processes) = (
        table(Grouping::By(By::Function)),
        ProcessTable::new(&replay.leaders, &metas, syntax, None),
    );
    let as_json = || {
        let mut view = samples::json::cpu(&functions, limit, events.is_complete());
        view["cpu_by_process"] = samples::json::cpu_rows(&table(Grouping::Kind), limit);
        report::with_findings(samples::json::with_processes(view, &processes, limit), &findings)
    };
    Ok(input.show(as_json, || overview(&processes, &functions, &findings.lines(), limit), out)?)
}
