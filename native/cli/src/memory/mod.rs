//! `ferrotrace memory`: what grew, by kind, allocator, table and process.

mod plot;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ferrotrace_analysis::{Caveats, Memory};
use ferrotrace_views::memory::{Report, as_json, as_text};
use ferrotrace_views::{CaveatsText, Spelling, Syntax, json, time};
use serde_json::json;

use crate::choice;
use crate::input::Input;
use crate::output::Output;
use crate::scope::ScopeFlags;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// Also draw a plot, as SVG
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The time that a row covers (5s) [default: so as to give about ten rows]
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration)]
    interval: Option<i64>,
    /// How many allocators, tables and processes; 0 for all [default: 8, with --json 0]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// How to write names
    #[arg(long, default_value = "erlang", value_parser = choice::syntax())]
    syntax: Syntax,
    #[command(flatten)]
    scope: ScopeFlags,
}

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let Arguments { input, output, interval, scope, syntax, limit } = arguments;
    let mut plot = output.as_ref().map(|path| Output::new(path, &input.files)).transpose()?;
    let (mut memories, mut caveats) = (BTreeMap::new(), Caveats::default());
    let events = scope.read(input, |item, admitted| {
        if admitted {
            item.event.record().inspect(|(kind, data)| caveats.note(*kind, data));
            let (_, memory) = memories
                .entry(item.meta.identity)
                .or_insert_with(|| (item.source, Memory::new(*interval)));
            memory.take(&item.event, item.meta, item.wall_time().saturating_sub(item.start));
        }
        Ok(())
    })?;
    let metas = events.metas();
    metas.iter().for_each(|meta| caveats.conclude(meta));
    let known = memories
        .values()
        .filter(|(_, memory)| !memory.kinds.is_empty() || !memory.processes().is_empty());
    let mut reports = Vec::from_iter(known.map(|(source, memory)| {
        Report::new(memory, metas[*source], *syntax, input.most_rows(*limit, 8), *interval)
    }));
    reports.sort_by_key(|report| report.node);
    ensure!(
        !reports.is_empty(),
        "the trace says nothing of memory here; record with sample_memory => 1000 (--sample-memory 1s), and for processes sample_processes => 1000 or events => [gc]"
    );
    let spelling = Spelling { syntax: *syntax, node: "" };
    let notes = caveats.losses(spelling);
    let whole_json = || {
        let view = json!({"traces": Vec::from_iter(reports.iter().map(as_json))});
        json::with_caveats(view, &caveats, events.is_complete(), spelling)
    };
    input.show(whole_json, || as_text(&reports, &notes), out)?;
    if let Some(plot) = &mut plot {
        plot.write_all(plot::draw(&reports, &notes)?.as_bytes())?;
        plot.flush()?;
    }
    input.conclude(events)
}
