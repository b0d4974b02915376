//! `ferrotrace memory`: what grew, by kind, allocator, table and process.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use ferrotrace_export::pictures::memory_plot;
use ferrotrace_text::Syntax;
use ferrotrace_views::notes;
use ferrotrace_views::views::memory::Memory;

use crate::flags::scope::ScopeFlags;
use crate::flags::{choice, time};
use crate::input::Input;
use crate::output::Output;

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
    /// How to write names [default: the trace's language; with --json, erlang]
    #[arg(long, value_parser = choice::syntax())]
    syntax: Option<Syntax>,
    #[command(flatten)]
    scope: ScopeFlags,
}

pub fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let Arguments { input, output, interval, scope, syntax, limit } = arguments;
    let plot = output.as_ref().map(|path| Output::new(path, &input.files)).transpose()?;
    let view = Memory { limit: input.most_rows(*limit, 8), interval: *interval };
    let (samples, driver) = input.read_view(&view, input.settings(scope.scope(), *syntax))?;
    let written = input.write_view(&view, &samples, &driver, out);
    if let Some(plot) = plot {
        let reading = driver.reading();
        plot.put(&memory_plot(&samples.ranked(&reading, view.limit), &notes::losses(&reading))?)?;
    }
    written
}
