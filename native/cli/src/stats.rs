//! `ferrotrace stats`: counts and percentiles by function and shown values, live or from files.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ferrotrace_format::Named;
use ferrotrace_text::Syntax;
use ferrotrace_views::tables::StatsOrder;
use ferrotrace_views::views::stats::Stats;

use crate::flags::choice::{self, one_of};
use crate::flags::scope::TimeFlags;
use crate::input::Input;
use crate::remote::{Nodes, stats as live};

#[derive(clap::Args)]
#[command(mut_arg("node", |node| node.required(false)))]
pub struct Arguments {
    /// With --node, what to count: 'ets:lookup(Table, _) -> show(Table), duration'. Else trace files
    #[arg(required = true, value_name = "SPEC|FILE")]
    subjects: Vec<String>,
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    view: ViewFlags,
    #[command(flatten)]
    times: TimeFlags,
    #[command(flatten)]
    live: live::Flags,
}

#[derive(clap::Args)]
struct ViewFlags {
    /// The column to sort by
    #[arg(long, default_value = "calls", value_parser = one_of(StatsOrder::NAMES))]
    sort: StatsOrder,
    /// How many rows; 0 for all [default: 20, with --json 0]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// Draw the durations of each row
    #[arg(long)]
    histogram: bool,
    /// How to write names and terms [default: erlang; on a terminal, the trace's language]
    #[arg(long, value_parser = choice::syntax())]
    syntax: Option<Syntax>,
}

pub fn run(
    Arguments { subjects, nodes, view, times, live }: &Arguments,
    out: &mut dyn Write,
) -> Result<()> {
    let input = Input::new(subjects.iter().map(PathBuf::from).collect(), nodes.json);
    let stats = Stats {
        order: view.sort,
        limit: input.most_rows(view.limit, 20),
        has_histograms: view.histogram,
    };
    if nodes.names().is_empty() {
        return input.show(&stats, input.settings(times.scope(), view.syntax), out);
    }
    ensure!(
        times.scope().is_everything(),
        "--since and --until are for files; with --node, use --max-time"
    );
    let syntax = if nodes.json { view.syntax } else { choice::syntax_for(view.syntax, subjects) };
    live::run(subjects, nodes, (&stats, syntax.unwrap_or(Syntax::Erlang)), live, out)
}
