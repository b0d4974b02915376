//! `ferrotrace memory`: what grew, by kind, allocator, table and process.

mod as_json;
mod as_text;
mod plot;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ferrotrace_analysis::{
    Allocator, Caveats, Gauge, Label, Memory, Series, Spelling, Syntax, Table,
};
use ferrotrace_format::{Id, Meta};
use serde_json::json;

use crate::input::Input;
use crate::output::Output;
use crate::scope::Scope;
use crate::syntax::{self, Writer};
use crate::{json, time};

/// Without `--interval`, the samples are put in at most this many rows.
const ROWS: usize = 12;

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
    #[arg(long, default_value = "erlang", value_parser = syntax::parser())]
    syntax: Syntax,
    #[command(flatten)]
    scope: Scope,
}

/// A table, with its name and its owner's.
type NamedTable<'a> = (String, String, &'a Table);

/// One trace's memory, with each list ranked by growth.
struct Report<'a> {
    node: &'a str,
    /// The nanoseconds that a row covers.
    interval: i64,
    kinds: Vec<(&'a str, &'a Series)>,
    allocators: Vec<(&'a str, &'a Allocator)>,
    tables: Vec<NamedTable<'a>>,
    /// Heaps and binaries.
    processes: Vec<(String, &'a [Gauge; 2])>,
}

fn ranked<K: Ord + Clone, V>(
    all: impl IntoIterator<Item = (K, V)>,
    limit: usize,
    gauge: impl Fn(&V) -> (i64, i64),
) -> Vec<(K, V)> {
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|(key, value)| (Reverse(gauge(value)), key.clone()));
    all.truncate(limit);
    all
}

impl<'a> Report<'a> {
    fn new(memory: &'a Memory, meta: &'a Meta, arguments: &Arguments) -> Self {
        let limit = arguments.input.most_rows(arguments.limit, 8);
        let writer = Writer(Spelling { syntax: arguments.syntax, node: meta.node() });
        let label = |id: &Id| Label::new(id, meta.identity, &[meta], arguments.syntax).to_string();
        let rank = |gauge: &Gauge| (gauge.growth(), gauge.last);
        let kinds = ranked(
            memory.kinds.iter().map(|(kind, series)| (&**kind, series)),
            usize::MAX,
            |series| rank(&series.whole),
        );
        let round = |power| [1, 2, 5].map(|step| step * 10i64.pow(power));
        let fits = |&width: &i64| {
            kinds
                .iter()
                .all(|(_, series)| series.width() <= width && series.by(width).points.len() <= ROWS)
        };
        let interval =
            arguments.interval.or_else(|| (6..18).flat_map(round).find(fits)).unwrap_or(i64::MAX);
        let allocators = memory.allocators.iter().map(|(name, allocator)| (&**name, allocator));
        let named = |(_, table): (_, &'a Table)| {
            let name = table.name.as_ref().map(|name| writer.fit(name, 100));
            (name.unwrap_or_default(), table.owner.as_deref().map(label).unwrap_or_default(), table)
        };
        let both = |[heap, binaries]: &&[Gauge; 2]| {
            (heap.growth() + binaries.growth(), heap.last + binaries.last)
        };
        Report {
            node: meta.node(),
            interval: kinds.iter().fold(interval, |widest, (_, series)| widest.max(series.width())),
            kinds,
            allocators: ranked(allocators, limit, |allocator| rank(&allocator.block_bytes)),
            tables: ranked(&memory.tables, limit, |table| rank(&table.bytes.whole))
                .into_iter()
                .map(named)
                .collect(),
            processes: ranked(&memory.processes, limit, both)
                .into_iter()
                .map(|(id, gauges)| (label(id), gauges))
                .collect(),
        }
    }

    fn kind(&self, wanted: &str) -> Option<&'a Series> {
        self.kinds.iter().find(|(kind, _)| *kind == wanted).map(|(_, series)| *series)
    }

    /// For each interval: its offset, and each of these kinds in it.
    fn intervals(&self, kinds: &[&str]) -> BTreeMap<i64, Vec<Gauge>> {
        let mut rows = BTreeMap::new();
        for (column, kind) in kinds.iter().enumerate() {
            for (offset, gauge) in
                self.kind(kind).into_iter().flat_map(|series| series.by(self.interval).points)
            {
                rows.entry(offset).or_insert_with(|| vec![Gauge::default(); kinds.len()])[column] =
                    gauge;
            }
        }
        rows
    }
}

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let Arguments { input, output, interval, scope, syntax, .. } = arguments;
    let mut plot = output.as_ref().map(|path| Output::new(path, &input.files)).transpose()?;
    let (mut memories, mut caveats) = (BTreeMap::new(), Caveats::default());
    let events = scope.read(input, |item, admitted| {
        if admitted {
            item.event.record().inspect(|(kind, data)| caveats.note(kind, data));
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
        .filter(|(_, memory)| !memory.kinds.is_empty() || !memory.processes.is_empty());
    let mut reports = Vec::from_iter(
        known.map(|(source, memory)| Report::new(memory, metas[*source], arguments)),
    );
    reports.sort_by_key(|report| report.node);
    ensure!(
        !reports.is_empty(),
        "the trace says nothing of memory here; record with sample_memory => 1000 (--sample-memory 1s), and events => [gc] for processes"
    );
    let spelling = Spelling { syntax: *syntax, node: "" };
    let notes = caveats.losses(spelling);
    if input.json {
        let view = json!({"traces": Vec::from_iter(reports.iter().map(as_json::report))});
        writeln!(out, "{:#}", json::with_caveats(view, &caveats, &events, spelling))?;
    } else {
        as_text::write(&reports, &notes, out)?;
    }
    if let Some(plot) = &mut plot {
        plot.write_all(plot::draw(&reports, &notes)?.as_bytes())?;
        plot.flush()?;
    }
    input.conclude(events)
}
