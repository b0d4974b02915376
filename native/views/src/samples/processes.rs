//! Process samples as a table, under a line for each node's load.

use std::cmp::Reverse;
use std::collections::HashMap;

use ferrotrace_analysis::{Caveats, Leader, Leaders, Load};
use ferrotrace_format::{Meta, RecordKind};

use crate::family::is_standard;
use crate::item::Item;
use crate::label::Label;
use crate::spelling::{Spelling, Syntax};
use crate::text::{bytes, columns, duration, growth, harmless};

/// How many of the processes that did not answer a note names.
const NAMED: usize = 3;

const ESTIMATED: &str = "memory after > is an estimate from below, as measuring a very long mailbox, or very \
    many monitors and links, would hold a scheduler";

/// What a process can lead by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Measure {
    Mailbox,
    Memory,
    Reductions,
}

/// A process, or the short-lived ones of one kind, of which it shows the biggest.
pub struct ProcessRow<'a> {
    /// What it is called.
    pub label: Label,
    /// How many processes it stands for.
    pub count: usize,
    /// Their reductions a second, together.
    pub reduction_rate: i64,
    /// Its samples.
    pub leader: &'a Leader,
    /// Those of its node.
    pub load: &'a Load,
}

impl ProcessRow<'_> {
    /// The greatest that it has had, or for reductions the mean.
    pub fn measure(&self, measure: Measure) -> i64 {
        match measure {
            Measure::Mailbox => self.leader.mailbox.max,
            Measure::Memory => self.leader.memory.max,
            Measure::Reductions => self.reduction_rate,
        }
    }

    /// The pid and name, or the number and kind.
    pub fn name(&self) -> String {
        match &self.label.name {
            Some(kind) if self.count > 1 => format!("{} × {kind}", self.count),
            _ => self.label.to_string(),
        }
    }
}

/// Where a process was at its last sample, as in `waits in timer:sleep/1`, and the nearest function below that
/// which is neither OTP's nor Elixir's.
pub fn whereabouts(leader: &Leader, spelling: Spelling) -> Option<(String, Option<String>)> {
    let innermost = leader.stack.first()?;
    let verb = match leader.status.as_deref() {
        Some("waiting") => "waits",
        Some("suspended") => "is suspended",
        _ => "runs",
    };
    let own = leader.stack.iter().find(|function| !is_standard(&function.module));
    let caller = own.filter(|&own| own != innermost).map(|own| spelling.mfa(own));
    Some((format!("{verb} in {}", spelling.mfa(innermost)), caller))
}

/// What to say where there is no sample.
pub const NO_PROCESSES: &str = "the trace has no samples of processes here; record with \
    sample_processes => 1000 (--sample-processes 1s)";

/// Gathers the process samples of some traces.
#[derive(Default)]
#[allow(missing_docs)]
pub struct ProcessSamples {
    pub leaders: Leaders,
    pub caveats: Caveats,
}

impl ProcessSamples {
    /// Takes the next event.
    pub fn take(&mut self, Item { event, meta, .. }: &Item) {
        match event.record() {
            Some((RecordKind::Processes, data)) => self.leaders.take(&data, event.time, meta),
            Some((kind, data)) => self.caveats.note(kind, &data),
            None => {}
        }
    }
}

/// The leaders of some traces.
#[allow(missing_docs)]
pub struct ProcessTable<'a> {
    pub rows: Vec<ProcessRow<'a>>,
    pub loads: Vec<(&'a Meta, &'a Load)>,
    pub spelling: Spelling<'static>,
    metas: &'a [&'a Meta],
}

impl<'a> ProcessTable<'a> {
    /// With no order given, the first by each measure come first, then the second, and so on.
    pub fn new(
        leaders: &'a Leaders,
        metas: &'a [&'a Meta],
        syntax: Syntax,
        order: Option<Measure>,
    ) -> Self {
        let with_meta =
            |(&trace, load)| Some((*metas.iter().find(|meta| meta.identity == trace)?, load));
        let mut loads = Vec::from_iter(leaders.0.iter().filter_map(with_meta));
        loads.sort_by_key(|(meta, _)| meta.node());
        let mut table = ProcessTable {
            rows: Vec::new(),
            loads: loads.clone(),
            spelling: Spelling { syntax, node: "" },
            metas,
        };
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
        for (id, leader) in &load.leaders {
            let Label { pid, name } =
                Label::new(id, meta.identity, self.metas, self.spelling.syntax);
            let outermost = || leader.stack.last().map(|function| self.spelling.mfa(function));
            let (label, reduction_rate) =
                (Label { pid, name: name.or_else(outermost) }, load.reduction_rate(leader));
            let mut row = ProcessRow { label, count: 1, reduction_rate, leader, load };
            let is_short_lived = leader.memory.samples == 1
                && load.times.samples > 1
                && meta.process(id, "name").is_none();
            let Some(kind) = row.label.name.clone().filter(|_| is_short_lived) else {
                self.rows.push(row);
                continue;
            };
            if let Some(other) = short_lived.remove(&kind) {
                let (count, reduction_rate) =
                    (other.count + 1, other.reduction_rate.saturating_add(reduction_rate));
                let size = |row: &ProcessRow| (row.leader.memory.max, row.leader.time);
                row =
                    ProcessRow { count, reduction_rate, ..std::cmp::max_by_key(row, other, size) };
            }
            short_lived.insert(kind, row);
        }
        self.rows.extend(short_lived.into_values());
    }

    fn sort_by_best_rank(&mut self) {
        let measures = [Measure::Mailbox, Measure::Memory, Measure::Reductions];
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
            for (kind, name) in
                ["schedulers", "dirty CPU schedulers", "dirty I/O schedulers"].iter().enumerate()
            {
                let (busy, queue) = (load.busy(kind).unwrap_or(0.0), load.run_queues[kind].max);
                if load.busy(kind).is_some() && (kind == 0 || busy >= 0.05) {
                    parts.push(format!("{name} {:.0}% busy", 100.0 * busy));
                }
                if kind == 0 || queue > 1 {
                    parts.push(format!(
                        "{}run queue up to {queue}",
                        ["", "dirty CPU ", "dirty I/O "][kind]
                    ));
                }
            }
            parts.push(format!("{} processes", load.total.last));
            harmless(&format!(
                "{}, {}: {}",
                meta.node(),
                duration(load.times.growth()),
                parts.join(", ")
            ))
            .into()
        };
        self.loads.iter().map(line).collect()
    }

    /// What follows a process's name in its row.
    fn whereabouts(&self, row: &ProcessRow) -> String {
        let place = whereabouts(row.leader, self.spelling).filter(|_| row.count == 1);
        let Some((doing, caller)) = place else { return String::new() };
        let from = caller.map(|caller| format!(" from {caller}")).unwrap_or_default();
        let (mut text, time) = (format!(", {doing}{from}"), row.leader.time);
        if !row.load.is_current(row.leader) {
            text += &format!(" (last seen at {})", duration(time - row.load.times.first));
        }
        text
    }

    /// These rows, under a heading.
    pub fn table<'r>(&self, rows: impl Iterator<Item = &'r ProcessRow<'r>>) -> Vec<String> {
        let heading =
            ["mailbox", "growth", "max", "memory", "growth", "reds/s", "process"].map(String::from);
        let cells = |row: &ProcessRow| {
            let Leader { mailbox, memory, is_estimated, .. } = row.leader;
            let change = |count: i64, text: String| if count == 0 { "-".into() } else { text };
            vec![
                mailbox.last.to_string(),
                change(mailbox.growth(), format!("{:+}", mailbox.growth())),
                mailbox.max.to_string(),
                format!("{}{}", if *is_estimated { ">" } else { "" }, bytes(memory.last)),
                change(memory.growth(), growth(memory.growth())),
                row.reduction_rate.to_string(),
                row.name() + &self.whereabouts(row),
            ]
        };
        columns(&Vec::from_iter([heading.to_vec()].into_iter().chain(rows.map(cells))))
    }

    /// What the samples could not see.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for &(meta, load) in &self.loads {
            if load.scanned.max < load.total.min / 2 {
                let (node, scanned, total) = (meta.node(), load.scanned.max, load.total.last);
                notes.push(format!("a sample measures {scanned} of the {total} processes of {node}, which take turns"));
            }
            let label =
                |id| Label::new(id, meta.identity, self.metas, self.spelling.syntax).to_string();
            let names =
                Vec::from_iter(load.unanswered.iter().take(NAMED).map(|id| label(id))).join(", ");
            let more = match load.unanswered.len().saturating_sub(NAMED) {
                0 => String::new(),
                others => format!(" and {others} more"),
            };
            if !names.is_empty() {
                notes.push(format!("{names}{more} did not always answer, as in a long NIF or BIF"));
            }
        }
        if self.rows.iter().any(|row| row.leader.is_estimated) {
            notes.push(ESTIMATED.into());
        }
        notes.iter().map(|note| harmless(note).into_owned()).collect()
    }

    /// The load, the first `limit` rows, and what is missing.
    pub fn lines(&self, limit: usize) -> Vec<String> {
        let notes = self.notes().into_iter().map(|note| format!("note: {note}")).collect();
        [self.load_lines(), self.table(self.rows.iter().take(limit)), notes].concat()
    }
}
