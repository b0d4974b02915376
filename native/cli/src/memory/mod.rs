//! `ferrotrace memory`: what grew, by kind, allocator, table and process.

mod plot;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ferrotrace_views::memory::{self, Memories, as_json, as_text};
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
    /// How to write names [default: erlang; on a terminal, the trace's language]
    #[arg(long, value_parser = choice::syntax())]
    syntax: Option<Syntax>,
    #[command(flatten)]
    scope: ScopeFlags,
}

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let Arguments { input, output, interval, scope, syntax, limit } = arguments;
    let plot = output.as_ref().map(|path| Output::new(path, &input.files)).transpose()?;
    let (syntax, mut memories) = (&input.syntax(*syntax)?, Memories::new(*interval));
    let events = scope.read(input, |item, admitted| {
        if admitted {
            memories.take(item);
        }
        Ok(())
    })?;
    let metas = events.metas();
    metas.iter().for_each(|meta| memories.caveats.conclude(meta));
    let (reports, caveats) =
        (memories.reports(&metas, *syntax, input.most_rows(*limit, 8)), &memories.caveats);
    ensure!(!reports.is_empty(), memory::NOTHING);
    let spelling = Spelling { syntax: *syntax, node: "" };
    let notes = caveats.losses(spelling);
    let whole_json = || {
        let view = json!({"traces": Vec::from_iter(reports.iter().map(as_json))});
        json::with_caveats(view, caveats, events.is_complete(), spelling)
    };
    input.show(whole_json, || as_text(&reports, &notes), out)?;
    if let Some(mut plot) = plot {
        plot.write_all(plot::draw(&reports, &notes)?.as_bytes())?;
        plot.finish()?;
    }
    input.conclude(events)
}
