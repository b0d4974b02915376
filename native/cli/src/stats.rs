//! `ferrotrace stats`: counts and percentiles by function and shown values, live or from files.

use std::io::Write;
use std::path::{Path, PathBuf};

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
pub struct Arguments {
    /// What to count on a node: 'ets:lookup(Table, _) -> show(Table), duration'. Or trace files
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
    /// How to write names and terms [default: the trace's language; with --json, erlang]
    #[arg(long, value_parser = choice::syntax())]
    syntax: Option<Syntax>,
}

/// With no flag that names a node, only what cannot be a file's name counts as a spec.
fn is_spec(subject: &str) -> bool {
    let has_arity =
        subject.rsplit_once('/').is_some_and(|(_, arity)| arity.trim().parse::<u8>().is_ok());
    let has_syntax = has_arity || subject.contains([':', '(']) || subject.contains("->");
    has_syntax && !subject.ends_with(".ftr") && !Path::new(subject).exists()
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
    if !nodes.is_given() && !subjects.iter().all(|subject| is_spec(subject)) {
        return input.show(&stats, input.settings(times.scope(), view.syntax), out);
    }
    ensure!(
        times.scope().is_everything(),
        "--since and --until are for files; on a node, use --max-time"
    );
    let syntax =
        if nodes.json { view.syntax } else { view.syntax.or(Some(choice::syntax_of(subjects))) };
    live::run(subjects, nodes, (&stats, syntax.unwrap_or(Syntax::Erlang)), live, out)
}
