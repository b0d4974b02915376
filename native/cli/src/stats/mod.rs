//! `ferrotrace stats`: counts and percentiles by function and shown values, live or from files.

mod live;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ferrotrace_analysis::{Caveats, Statistics};
use ferrotrace_format::RecordKind;
use ferrotrace_views::text::harmless;
use ferrotrace_views::{CaveatsText, StatsOrder, StatsTable, Syntax, Wording, json};

use crate::choice::{self, one_of};
use crate::input::Input;
use crate::remote::Nodes;
use crate::scope::TimeFlags;

const ORDERS: [(&str, StatsOrder); 6] = [
    ("calls", StatsOrder::Calls),
    ("sum", StatsOrder::Sum),
    ("exceptions", StatsOrder::Exceptions),
    ("p50", StatsOrder::P50),
    ("p99", StatsOrder::P99),
    ("max", StatsOrder::Max),
];
/// About how many characters a row's values get.
const WIDTH: usize = 100;

#[derive(clap::Args)]
#[command(mut_arg("node", |node| node.required(false)))]
pub struct Arguments {
    /// With --node, what to count: 'ets:lookup(Table, _) -> show(Table), duration'. Else trace files
    #[arg(required = true, value_name = "SPEC|FILE")]
    subjects: Vec<String>,
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    view: View,
    #[command(flatten)]
    times: TimeFlags,
    #[command(flatten)]
    live: live::Flags,
}

#[derive(clap::Args, Clone, Copy)]
struct View {
    /// The column to sort by
    #[arg(long, default_value = "calls", value_parser = one_of(&ORDERS))]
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

impl View {
    fn table<'a>(
        &self,
        statistics: &'a Statistics,
        node: &'a str,
        is_json: bool,
    ) -> StatsTable<'a> {
        let width = if is_json { usize::MAX >> 8 } else { WIDTH };
        StatsTable::new(statistics, self.sort, self.wording(node, width))
    }

    fn wording<'a>(&self, node: &'a str, width: usize) -> Wording<'a> {
        Wording::new(self.syntax.unwrap_or(Syntax::Erlang), node, width, false)
    }

    fn most_rows(&self, is_json: bool) -> usize {
        Input::new(Vec::new(), is_json).most_rows(self.limit, 20)
    }

    /// The heading begins with `prefix`.
    fn lines(&self, table: &StatsTable, prefix: &str) -> Vec<String> {
        let limit = self.most_rows(false);
        let mut lines =
            [vec![format!("{prefix}{}", table.heading(limit))], table.lines(limit)].concat();
        let drawn = table
            .rows
            .iter()
            .take(limit)
            .filter(|_| self.histogram)
            .map(|row| table.histogram(row));
        for histogram in drawn.filter(|histogram| !histogram.is_empty()) {
            lines.extend([String::new()].into_iter().chain(histogram));
        }
        lines
    }
}

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let Arguments { subjects, nodes, view, times, live } = arguments;
    if !nodes.names().is_empty() {
        ensure!(
            times.scope().scope().is_everything(),
            "--since and --until are for files; with --node, use --max-time"
        );
        let syntax =
            if nodes.json { view.syntax } else { choice::syntax_for(view.syntax, subjects) };
        return live::run(subjects, nodes, &View { syntax, ..*view }, live, out);
    }
    let input = Input::new(subjects.iter().map(PathBuf::from).collect(), nodes.json);
    let view = View { syntax: Some(input.syntax(view.syntax)?), ..*view };
    let (mut statistics, mut caveats) = (Statistics::default(), Caveats::default());
    let events = times.scope().read(&input, |item, admitted| {
        match item.event.record().filter(|_| admitted) {
            Some((RecordKind::Stats, data)) => statistics.take(&data, item.meta.identity),
            Some((kind, data)) => caveats.note(kind, &data),
            None => {}
        }
        Ok(())
    })?;
    ensure!(
        statistics.sources() > 0,
        "the trace has no statistics here; record with detail => stats (--detail stats), or see 'ferrotrace top'"
    );
    events.metas().iter().for_each(|meta| caveats.conclude(meta));
    let table = view.table(&statistics, events.home(), input.json);
    let spelling = *table.wording.writer;
    let as_json = || {
        json::with_caveats(
            json::stats(&table, view.most_rows(true)),
            &caveats,
            events.is_complete(),
            spelling,
        )
    };
    let notes =
        caveats.losses(spelling).into_iter().map(|note| format!("note: {}", harmless(&note)));
    Ok(input.show(as_json, || view.lines(&table, "").into_iter().chain(notes).collect(), out)?)
}
