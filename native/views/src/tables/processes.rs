//! Process samples as a table, under a line for each node's load.

use std::cmp::Reverse;
use std::collections::HashMap;

use ferrotrace_analysis::driver::Reading;
use ferrotrace_analysis::samples::{Load, ProcessSamples, TopProcess};
use ferrotrace_format::records::SchedulerKind;
use ferrotrace_format::{Meta, named_enum};
use ferrotrace_text::units::{bytes, duration, growth, listed};
use ferrotrace_text::{Column, ProcessLabel, cells, columns};
use serde::Serialize;

use crate::json::{GaugeJson, Object};
use crate::notes;

/// How many of the processes that did not answer a note names.
const NAMED: usize = 3;

const ESTIMATED: &str = "memory after > is an estimate from below, without its links and monitors, or what its messages hold";

named_enum! {
    /// What a process can lead by.
    Measure {
        Mailbox = "mailbox",
        Memory = "memory",
        Reductions = "reductions",
    }
}

/// A process, or the short-lived ones of one kind, of which it shows the biggest.
pub struct ProcessRow<'a> {
    label: ProcessLabel,
    /// How many processes it stands for.
    count: usize,
    /// Their reductions a second, together.
    reduction_rate: i64,
    /// Its samples.
    process: &'a TopProcess,
    /// Those of its node.
    load: &'a Load,
}

impl ProcessRow<'_> {
    /// The greatest that it has had, or for reductions the mean.
    pub fn measure(&self, measure: Measure) -> i64 {
        match measure {
            Measure::Mailbox => self.process.mailbox.max,
            Measure::Memory => self.process.memory.max,
            Measure::Reductions => self.reduction_rate,
        }
    }

    /// The pid and name, or the number and kind.
    pub fn name(&self) -> String {
        if self.count > 1 {
            format!("{} × {}", self.count, self.label.kind())
        } else {
            self.label.to_string()
        }
    }
}

/// The leading processes of some traces.
pub struct ProcessTable<'a> {
    /// In order.
    pub rows: Vec<ProcessRow<'a>>,
    loads: Vec<(&'a Meta, &'a Load)>,
    reading: &'a Reading<'a>,
}

#[derive(Serialize)]
struct TableJson<'a> {
    nodes: Vec<NodeJson<'a>>,
    processes: Vec<RowJson<'a>>,
}

#[derive(Serialize)]
struct NodeJson<'a> {
    node: &'a str,
    duration_ns: i64,
    samples: u64,
    processes: GaugeJson,
    busy: Object<&'static str, Option<f64>>,
    run_queues: Object<&'static str, GaugeJson>,
}

#[derive(Serialize)]
struct RowJson<'a> {
    name: String,
    pid: Option<String>,
    processes: usize,
    mailbox: GaugeJson,
    memory: GaugeJson,
    reductions: GaugeJson,
    reduction_rate: i64,
    status: Option<&'a str>,
    stack: Vec<String>,
    current: bool,
    estimated: bool,
}

impl<'a> ProcessTable<'a> {
    /// With no order given, the first by each measure come first, then the second, and so on.
    pub fn new(samples: &'a ProcessSamples, order: Option<Measure>, reading: &'a Reading) -> Self {
        let with_meta = |(&trace, load)| Some((reading.meta(trace)?, load));
        let mut loads = Vec::from_iter(samples.by_trace.iter().filter_map(with_meta));
        loads.sort_by_key(|(meta, _)| meta.node());
        let mut table = ProcessTable { rows: Vec::new(), loads: loads.clone(), reading };
        loads.into_iter().for_each(|(meta, load)| table.add_rows(meta, load));
        table.rows.sort_by_cached_key(ProcessRow::name);
        match order {
            Some(measure) => table.rows.sort_by_key(|row| Reverse(row.measure(measure))),
            None => table.sort_by_best_rank(),
        }
        table
    }

    /// A process that is in one sample only, and has no name of its own, counts as short-lived.
    fn add_rows(&mut self, meta: &Meta, load: &'a Load) {
        let mut short_lived = HashMap::<String, ProcessRow>::new();
        let reading = self.reading;
        for (id, process) in
            load.processes.iter().filter(|(id, _)| reading.scope.has_process(Some(id), meta))
        {
            let label =
                reading.label(id, meta.identity).or_function(process.stack.last(), reading.names());
            let reduction_rate = load.reduction_rate(process);
            let mut row = ProcessRow { label, count: 1, reduction_rate, process, load };
            let is_short_lived = process.memory.samples == 1
                && load.times.samples > 1
                && meta.process(id, "name").is_none();
            let Some(kind) =
                row.label.name.as_ref().filter(|_| is_short_lived).map(|_| row.label.kind())
            else {
                self.rows.push(row);
                continue;
            };
            if let Some(other) = short_lived.remove(&kind) {
                let (count, reduction_rate) =
                    (other.count + 1, other.reduction_rate.saturating_add(reduction_rate));
                let size = |row: &ProcessRow| (row.process.memory.max, row.process.time);
                row =
                    ProcessRow { count, reduction_rate, ..std::cmp::max_by_key(row, other, size) };
            }
            short_lived.insert(kind, row);
        }
        self.rows.extend(short_lived.into_values());
    }

    fn sort_by_best_rank(&mut self) {
        let measures = Measure::ALL;
        let sorted = measures.map(|measure| {
            let mut values = Vec::from_iter(self.rows.iter().map(|row| row.measure(measure)));
            values.sort_by_key(|&value| Reverse(value));
            values
        });
        self.rows.sort_by_cached_key(|row| {
            let rank = |(index, values): (usize, &Vec<i64>)| {
                let own = row.measure(measures[index]);
                (
                    if own > 0 { values.partition_point(|&value| value > own) } else { usize::MAX },
                    index,
                )
            };
            sorted.iter().enumerate().map(rank).min()
        });
    }

    /// `shop@host, 10.00s: schedulers 94% busy, run queue up to 12, 310 processes`.
    pub fn load_lines(&self) -> Vec<String> {
        let line = |&(meta, load): &(&Meta, &Load)| {
            let mut parts = Vec::new();
            for kind in SchedulerKind::ALL {
                let (is_normal, queue) = (kind == SchedulerKind::Normal, load.run_queues[kind].max);
                if let Some(busy) = load.busy(kind).filter(|&busy| is_normal || busy >= 0.05) {
                    parts.push(format!("{} {:.0}% busy", kind.plural(), 100.0 * busy));
                }
                if is_normal || queue > 1 {
                    parts.push(format!(
                        "{} up to {queue}",
                        kind.plural().replace("schedulers", "run queue")
                    ));
                }
            }
            parts.push(format!("{} processes", load.total.last));
            format!("{}, {}: {}", meta.node(), duration(load.times.growth()), parts.join(", "))
        };
        self.loads.iter().map(line).collect()
    }

    /// What follows a process's name in its row.
    fn whereabouts(&self, row: &ProcessRow) -> String {
        let place = row.process.whereabouts(self.reading).filter(|_| row.count == 1);
        let Some((doing, caller)) = place else { return String::new() };
        let from = caller.map(|caller| format!(" from {caller}")).unwrap_or_default();
        let (mut text, time) = (format!(", {doing}{from}"), row.process.time);
        if !row.load.is_current(row.process) {
            text += &format!(" (last seen at {})", duration(time - row.load.times.first));
        }
        text
    }

    /// These rows, under a heading, and what `>` means if one of them has it.
    pub fn table<'r>(&self, rows: impl Iterator<Item = &'r ProcessRow<'a>>) -> Vec<String>
    where
        'a: 'r,
    {
        let change = |count: i64, text: String| if count == 0 { "-".into() } else { text };
        let bound = |row: &ProcessRow| if row.process.is_estimated { ">" } else { "" };
        let all: [Column<ProcessRow>; 7] = [
            (true, "mailbox", &|row| row.process.mailbox.last.to_string()),
            (true, "growth", &|row| {
                change(row.process.mailbox.growth(), format!("{:+}", row.process.mailbox.growth()))
            }),
            (true, "max", &|row| row.process.mailbox.max.to_string()),
            (true, "memory", &|row| format!("{}{}", bound(row), bytes(row.process.memory.last))),
            (true, "growth", &|row| {
                change(row.process.memory.growth(), growth(row.process.memory.growth()))
            }),
            (true, "reds/s", &|row| row.reduction_rate.to_string()),
            (true, "process", &|row| row.name() + &self.whereabouts(row)),
        ];
        let rows = Vec::from_iter(rows);
        let has_estimate = rows.iter().any(|row| row.process.is_estimated);
        let note = notes::lines(has_estimate.then(|| ESTIMATED.into()));
        [columns(&cells(&all, rows)), note].concat()
    }

    /// What the samples could not see.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for &(meta, load) in &self.loads {
            if load.scanned.max < load.total.min / 2 {
                let (node, scanned, total) = (meta.node(), load.scanned.max, load.total.last);
                notes.push(format!("a sample measures {scanned} of the {total} processes of {node}, which take turns"));
            }
            if !load.unanswered.is_empty() {
                let names = load
                    .unanswered
                    .iter()
                    .map(|id| self.reading.label(id, meta.identity).to_string());
                notes.push(format!(
                    "{} did not always answer, as in a long NIF or BIF",
                    listed(names, NAMED)
                ));
            }
        }
        notes
    }

    /// The load, and the first `limit` rows.
    pub fn json(&self, limit: usize) -> impl Serialize + use<'a> {
        let node = |&(meta, load): &(&'a Meta, &Load)| NodeJson {
            node: meta.node(),
            duration_ns: load.times.growth(),
            samples: load.times.samples,
            processes: load.total.into(),
            busy: Object(SchedulerKind::ALL.map(|kind| (kind.name(), load.busy(kind))).into()),
            run_queues: Object(
                SchedulerKind::ALL.map(|kind| (kind.name(), load.run_queues[kind].into())).into(),
            ),
        };
        let row = |row @ &ProcessRow { process, .. }: &ProcessRow<'a>| RowJson {
            name: row.name(),
            pid: (row.count == 1).then(|| row.label.pid.clone()),
            processes: row.count,
            mailbox: process.mailbox.into(),
            memory: process.memory.into(),
            reductions: process.reductions.into(),
            reduction_rate: row.reduction_rate,
            status: process.status.as_deref(),
            stack: process
                .stack
                .iter()
                .map(|function| self.reading.names().mfa(function))
                .collect(),
            current: row.load.is_current(process),
            estimated: process.is_estimated,
        };
        TableJson {
            nodes: self.loads.iter().map(node).collect(),
            processes: self.rows.iter().take(limit).map(row).collect(),
        }
    }
}
