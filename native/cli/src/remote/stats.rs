//! The statistics of running nodes: a table for each interval, and at the end one for all of them.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::Result;
use ferrotrace_analysis::driver::{Driver, Item, Progress, Query, QueryError, Settings};
use ferrotrace_analysis::samples::Statistics;
use ferrotrace_format::{Record, Source, Term};
use ferrotrace_text::{EventFormatter, NameFormatter, Syntax};
use ferrotrace_views::events::record_text;
use ferrotrace_views::json;
use ferrotrace_views::views::stats::Stats;
use serde::Serialize;

use super::nodes::Nodes;
use super::options;
use super::session::{self, Listener, Loading, Request};
use crate::flags::secrets::Redaction;
use crate::terminal::{warn, write_lines};

/// About how many characters the terms of a notice get.
const NOTICE_ROOM: usize = 100;

#[derive(clap::Args)]
#[command(next_help_heading = "On a node")]
#[group(id = "live")]
pub struct Flags {
    /// How often to print the table
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = options::milliseconds)]
    interval: i64,
    /// End after this long
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = options::milliseconds)]
    max_time: i64,
    /// Also keep the statistics in a trace file, or a folder/
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace files that exist
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    procs: options::Procs,
    #[command(flatten)]
    redaction: Redaction,
    /// The percent of the node's CPU that counting may take, or infinity [default: 5]
    #[arg(long, value_name = "PERCENT", value_parser = options::percent)]
    budget: Option<f64>,
}

#[derive(Serialize)]
struct TableKind {
    /// Whether the table is of all the intervals.
    total: bool,
}

struct Live<'a> {
    view: &'a Stats,
    syntax: Syntax,
    nodes: Vec<&'a str>,
    is_json: bool,
    is_terminal: bool,
    /// The intervals that are not shown yet, one for each node at most.
    pending: Statistics,
    total: Statistics,
    /// The lines that a terminal has of the last table, which the next replaces.
    drawn: usize,
    traces: Vec<(String, Driver)>,
}

/// Ferrotrace's own records, as they come.
#[derive(Default)]
struct Records(Vec<Record>);

impl Query for Records {
    fn take(&mut self, item: &Item) -> Result<(), QueryError> {
        self.0.extend(item.record.cloned());
        Ok(())
    }
}

impl Live<'_> {
    fn show(
        &mut self,
        statistics: &Statistics,
        is_total: bool,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let home = if let [only] = self.nodes[..] { only } else { "" };
        let names = NameFormatter { syntax: self.syntax, node: home };
        if self.is_json {
            let table =
                json::both(self.view.table_json(statistics, names), TableKind { total: is_total });
            writeln!(out, "{}", json::to_value(table))?;
            return out.flush();
        }
        let mut lines = self.view.table_lines(statistics, names);
        lines[0].insert_str(0, if is_total { "in all: " } else { "" });
        if self.is_terminal && self.drawn > 0 {
            write!(out, "\x1b[{}F\x1b[J", self.drawn)?;
        } else if self.drawn > 0 {
            writeln!(out)?;
        }
        // A line that wrapped would upset the count, so the terminal is told to cut long ones meanwhile.
        let (before, after) =
            if self.is_terminal && !is_total { ("\x1b[?7l", "\x1b[?7h") } else { ("", "") };
        write!(out, "{before}")?;
        write_lines(&lines, out)?;
        write!(out, "{after}")?;
        self.drawn = lines.len();
        out.flush()
    }

    fn show_pending(&mut self, out: &mut dyn Write) -> io::Result<()> {
        let pending = std::mem::take(&mut self.pending);
        if pending.sources() > 0 { self.show(&pending, false, out) } else { Ok(()) }
    }

    fn hear(&mut self, node: &str, record: &Record, out: &mut dyn Write) -> io::Result<()> {
        let Record::Stats(interval) = record else {
            let text =
                record_text(EventFormatter::new(self.syntax, node, NOTICE_ROOM, false), record);
            // The warning stays, so the next table is drawn below it.
            text.inspect(|text| warn(&format!("{node}: {text}")));
            self.drawn = 0;
            return Ok(());
        };
        let source = self.nodes.iter().position(|&known| known == node).unwrap_or(0) as u64;
        self.total.add_interval(interval, source);
        if interval.ns == 0 && interval.rows.is_empty() {
            return Ok(());
        }
        if self.pending.has(source) {
            self.show_pending(out)?;
        }
        self.pending.add_interval(interval, source);
        if self.pending.sources() == self.nodes.len() { self.show_pending(out) } else { Ok(()) }
    }
}

impl Listener for Live<'_> {
    fn begin(&mut self, node: &str, trace: Source, _: &[String], _: &mut dyn Write) -> Result<()> {
        self.traces
            .push((node.into(), Driver::new(trace, Settings::default(), &mut Records::default())?));
        Ok(())
    }

    fn read(&mut self, out: &mut dyn Write) -> Result<Progress> {
        let (mut heard, mut has_more) = (Vec::new(), false);
        for (node, driver) in &mut self.traces {
            let mut records = Records::default();
            has_more |= driver.batch(&mut records)? == Progress::More;
            heard.extend(records.0.into_iter().map(|record| (node.clone(), record)));
        }
        heard.iter().try_for_each(|(node, record)| self.hear(node, record, out))?;
        Ok(if has_more { Progress::More } else { Progress::Waiting })
    }

    fn close(&mut self) {
        self.traces.clear();
    }
}

pub fn run(
    specs: &[String],
    nodes: &Nodes,
    (view, syntax): (&Stats, Syntax),
    flags: &Flags,
    out: &mut dyn Write,
) -> Result<()> {
    let Flags { interval, max_time, output, overwrite, loading, procs, redaction, budget } = flags;
    let targets = nodes.targets()?;
    let options = [
        ("detail", Some(Term::atom("stats"))),
        ("interval", Some(Term::Integer(*interval))),
        ("max_time", Some(Term::Integer(*max_time))),
        options::stream(output.is_some(), Some("subscriber")),
        ("procs", procs.term()),
        ("redact", Some(redaction.term())),
        ("budget", budget.map(options::budget)),
    ];
    let (pending, total, is_terminal) =
        (Statistics::default(), Statistics::default(), io::stdout().is_terminal());
    let mut live = Live {
        view,
        syntax,
        nodes: targets.names.iter().map(String::as_str).collect(),
        is_json: nodes.json,
        is_terminal,
        pending,
        total,
        drawn: 0,
        traces: Vec::new(),
    };
    let output = output.as_deref().map(|output| (output, *overwrite));
    let request = Request::record(specs, options::present(options), loading, output);
    let results = session::run(&targets, request, Some(&mut live), out)?;
    live.show_pending(out)?;
    let total = std::mem::take(&mut live.total);
    if total.sources() > 0 {
        live.show(&total, true, out)?;
    }
    results.check()
}
