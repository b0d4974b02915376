//! CPU samples, or samples of waiting processes, by function, line, module, process or caller.
//!
//! A sample is the own time of its innermost function, with the native code and the collections that
//! this has caused. It counts once in the total of each row that it passes through.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use ferrotrace_analysis::calls::By;
use ferrotrace_analysis::driver::Reading;
use ferrotrace_analysis::stacks::{StackEntry, StackFrame, StackTimes, Unit, Weight};
use ferrotrace_format::Function;
use ferrotrace_text::family::Origins;
use ferrotrace_text::units::{count, duration, duration_or_dash, percent};
use ferrotrace_text::{Column, cells, columns};
use serde::Serialize;

use super::order::{Order, Selection};
use crate::json::{Object, Subject};
use crate::notes;

/// A process whose samples lie within this many nanoseconds counts as short-lived.
const SHORT_LIFE: i64 = 1_000_000_000;

/// What a row is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grouping {
    /// As for calls, except that short-lived processes of one kind share a row.
    By(By),
    /// All processes of one kind.
    Kind,
}

/// Whose row it is.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum CpuKey<'a> {
    Frame(&'a StackFrame),
    Module(&'a Arc<str>),
    Edge { caller: Option<&'a StackFrame>, callee: &'a Function },
    Process(usize),
    Kind(Arc<str>),
}

/// The samples of one key.
#[allow(missing_docs)]
pub struct CpuRow<'a> {
    pub key: CpuKey<'a>,
    pub own: Weight,
    pub total: Weight,
    /// The part of its own nanoseconds that went to collections.
    pub gc: i64,
    /// In a row of processes: which they are, and their time by the innermost function that is
    /// the program's own.
    pub processes: BTreeSet<usize>,
    places: HashMap<&'a Function, i64>,
}

impl CpuRow<'_> {
    /// Every number, by its name in `ferrotrace:analyze/1` and in JSON.
    pub fn figures(&self) -> [(&'static str, i64); 5] {
        [
            ("samples", self.own.samples),
            ("own_ns", self.own.nanoseconds),
            ("own_gc_ns", self.gc),
            ("total_samples", self.total.samples),
            ("total_ns", self.total.nanoseconds),
        ]
    }

    /// The function where its processes spent most, with the nanoseconds, unless that is very little.
    fn hottest(&self) -> Option<(&Function, i64)> {
        let places = self.places.iter().map(|(&function, &nanoseconds)| (function, nanoseconds));
        let notable = places.filter(|&(_, nanoseconds)| nanoseconds >= self.own.nanoseconds / 5);
        notable.max_by_key(|&(function, nanoseconds)| (nanoseconds, Reverse(function)))
    }
}

/// A row for each key.
pub struct CpuTable<'a> {
    /// In order.
    pub rows: Vec<CpuRow<'a>>,
    samples: &'a StackTimes,
    grouping: Grouping,
    reading: &'a Reading<'a>,
}

#[derive(Serialize)]
struct TableJson<R> {
    rows: R,
    samples: i64,
    #[serde(flatten)]
    time: Object<&'static str, i64>,
}

#[derive(Serialize)]
struct RowJson<'a> {
    name: String,
    #[serde(flatten)]
    figures: Object<&'static str, i64>,
    #[serde(flatten)]
    subject: Subject<'a>,
}

/// The keys that a sample counts for. The last has it as its own time, if that is not `None`.
fn keys<'a>(
    entry: &StackEntry<'a>,
    grouping: Grouping,
    of_process: &[CpuKey<'a>],
) -> Vec<Option<CpuKey<'a>>> {
    let frames = entry.stack.iter().copied().filter(|frame| frame.can_own());
    let key_of = |frame: &'a StackFrame| match (grouping, frame) {
        (Grouping::By(By::Module), StackFrame::Function(function)) => {
            CpuKey::Module(&function.module)
        }
        _ => CpuKey::Frame(frame),
    };
    match grouping {
        Grouping::By(By::Function | By::Module | By::Line) => {
            frames.map(|frame| Some(key_of(frame))).collect()
        }
        Grouping::By(By::Edge) => {
            let callers = [None].into_iter().chain(frames.clone().map(Some));
            let edge = |(caller, callee): (_, &'a StackFrame)| {
                Some(CpuKey::Edge { caller, callee: callee.function()? })
            };
            callers.zip(frames).map(edge).collect()
        }
        Grouping::By(By::Process) | Grouping::Kind => match (entry.process, entry.stack.first()) {
            (Some(process), _) => vec![Some(of_process[process].clone())],
            (None, Some(StackFrame::Function(_) | StackFrame::Missing | StackFrame::NoStack)) => {
                vec![Some(CpuKey::Kind("[other processes]".into()))]
            }
            (None, root) => vec![root.map(|&frame| CpuKey::Frame(frame))],
        },
    }
}

impl<'a> CpuTable<'a> {
    /// It leaves out the row of missing frames, unless time is their own.
    pub fn new(
        samples: &'a StackTimes,
        grouping: Grouping,
        selection: &Selection,
        reading: &'a Reading,
    ) -> Self {
        let is_by_process = matches!(grouping, Grouping::By(By::Process) | Grouping::Kind);
        let key_of_process = |(number, kind): (usize, String)| {
            let is_grouped = grouping == Grouping::Kind
                || samples.unit == Unit::Waiting
                || samples.processes[number].span < SHORT_LIFE;
            if is_grouped { CpuKey::Kind(kind.into()) } else { CpuKey::Process(number) }
        };
        let kinds = if is_by_process { samples.kinds(reading) } else { Vec::new() };
        let of_process = Vec::from_iter(kinds.into_iter().enumerate().map(key_of_process));

        let mut rows = HashMap::new();
        for entry in samples.entries() {
            let keys = keys(&entry, grouping, &of_process);
            for key in BTreeSet::from_iter(keys.iter().flatten()) {
                let row = rows.entry(key.clone()).or_insert_with(|| {
                    let (own, total, gc, processes, places) = Default::default();
                    CpuRow { key: key.clone(), own, total, gc, processes, places }
                });
                row.add(
                    &entry,
                    keys.last().and_then(Option::as_ref) == Some(key),
                    is_by_process.then_some(reading.origins),
                );
            }
        }
        let is_wanted = |row: &CpuRow| match row.key {
            CpuKey::Edge { callee: function, .. } => selection.has_callee(function),
            CpuKey::Frame(StackFrame::Missing) => row.own.samples > 0,
            _ => true,
        };
        let mut rows = Vec::from_iter(rows.into_values().filter(is_wanted));
        let is_by_total = selection
            .order
            .map_or(grouping == Grouping::By(By::Edge), |order| order == Order::Total);
        rows.sort_by_cached_key(|row| {
            (Reverse((if is_by_total { row.total } else { row.own }, row.total)), row.key.clone())
        });
        CpuTable { rows, samples, grouping, reading }
    }

    /// Whose row it is.
    pub fn label(&self, row: &CpuRow) -> String {
        let names = self.reading.names();
        match (&row.key, row.processes.first()) {
            (CpuKey::Frame(frame), _) => frame.name(names),
            (CpuKey::Module(module), _) => names.atom(module),
            (CpuKey::Edge { caller, callee }, _) => {
                let caller = caller.map_or("(none)".into(), |caller| caller.name(names));
                format!("{caller} -> {}", names.mfa(callee))
            }
            (CpuKey::Kind(kind), _) if self.is_of_waits() => kind.to_string(),
            (CpuKey::Kind(kind), None) => kind.to_string(),
            (CpuKey::Kind(kind), _) if row.processes.len() > 1 => {
                format!("{} × {kind}", row.processes.len())
            }
            (CpuKey::Process(only), _) | (CpuKey::Kind(_), Some(only)) => {
                self.samples.label(*only, self.reading).to_string()
            }
        }
    }

    /// The first `limit` rows, under a heading.
    pub fn table(&self, limit: usize) -> Vec<String> {
        let has_totals = !matches!(self.grouping, Grouping::By(By::Process) | Grouping::Kind);
        let collects = self.rows.iter().take(limit).any(|row| row.gc > 0);
        let share = |weight: Weight| percent(weight.nanoseconds, self.samples.total.nanoseconds);
        let function = |row: &CpuRow| match row.key {
            CpuKey::Frame(StackFrame::Line(function, ..)) => {
                format!(" {}", self.reading.names().mfa(function))
            }
            _ => String::new(),
        };
        let described = |row: &CpuRow| match row.hottest() {
            Some((function, nanoseconds)) => {
                let share = 100 * i128::from(nanoseconds) / i128::from(row.own.nanoseconds.max(1));
                format!("{}, {share}% in {}", self.label(row), self.reading.names().mfa(function))
            }
            None => self.label(row) + &function(row),
        };
        let all: [Column<CpuRow>; 7] = [
            (true, "samples", &|row| row.own.samples.to_string()),
            (
                true,
                if has_totals {
                    "own"
                } else if self.is_of_waits() {
                    "waiting"
                } else {
                    "cpu"
                },
                &|row| duration_or_dash(row.own.nanoseconds),
            ),
            (true, "%", &|row| share(row.own)),
            (collects, "gc", &|row| duration_or_dash(row.gc)),
            (has_totals, "total", &|row| duration_or_dash(row.total.nanoseconds)),
            (has_totals, "%", &|row| share(row.total)),
            (true, self.noun(), &described),
        ];
        columns(&cells(&all, self.rows.iter().take(limit)))
    }

    /// Then a process only stands for its kind.
    fn is_of_waits(&self) -> bool {
        self.samples.unit == Unit::Waiting
    }

    fn noun(&self) -> &'static str {
        if let Grouping::By(by) = self.grouping { by.name() } else { By::Process.name() }
    }

    /// What is missing from it.
    pub fn notes(&self) -> Vec<String> {
        notes::of_samples(self.samples, self.reading)
    }

    /// The table, over its sum and what is missing.
    pub fn lines(&self, limit: usize) -> Vec<String> {
        let Weight { nanoseconds, samples } = self.samples.total;
        let (samples, rows) =
            (count(samples as u64, "sample"), count(self.rows.len() as u64, "row"));
        let shown =
            if self.rows.len() > limit { format!(" ({limit} shown)") } else { String::new() };
        let unit = if self.is_of_waits() { "waiting, over all processes" } else { "CPU time" };
        let sum = format!("{samples}, {rows}{shown}, {} of {unit}", duration(nanoseconds));
        [self.table(limit), vec![sum], notes::lines(self.notes())].concat()
    }

    fn subject(&self, row: &CpuRow<'a>) -> Subject<'a> {
        let names = self.reading.names();
        match row.key {
            CpuKey::Frame(StackFrame::Function(function)) => Subject::Function(function.into()),
            CpuKey::Frame(StackFrame::Line(function, file, line)) => {
                Subject::Line { function: function.into(), file, line: *line }
            }
            CpuKey::Frame(_) => Subject::Other {},
            CpuKey::Edge { caller, callee } => Subject::Edge {
                callee: callee.into(),
                caller: caller.map(|caller| caller.name(names)),
            },
            CpuKey::Module(module) => Subject::Module { module },
            CpuKey::Kind(_) if self.is_of_waits() => Subject::Other {},
            CpuKey::Process(_) | CpuKey::Kind(_) => {
                let only = row.processes.first().filter(|_| row.processes.len() == 1);
                Subject::Processes {
                    pid: only.map(|&only| self.samples.label(only, self.reading).pid),
                    processes: row.processes.len(),
                    hottest: row.hottest().map(|(function, _)| names.mfa(function)),
                }
            }
        }
    }

    /// The first `limit` rows.
    pub fn json_rows(&self, limit: usize) -> impl Serialize + use<'a> {
        let row = |row| RowJson {
            name: self.label(row),
            figures: Object(row.figures().into()),
            subject: self.subject(row),
        };
        Vec::from_iter(self.rows.iter().take(limit).map(row))
    }

    /// The same, with the sum of all.
    pub fn json(&self, limit: usize) -> impl Serialize + use<'a> {
        let Weight { nanoseconds, samples } = self.samples.total;
        let key = if self.is_of_waits() { "waiting_ns" } else { "cpu_ns" };
        TableJson { rows: self.json_rows(limit), samples, time: Object(vec![(key, nanoseconds)]) }
    }
}

impl<'a> CpuRow<'a> {
    /// A row of processes gets the `origins`.
    fn add(&mut self, entry: &StackEntry<'a>, is_own: bool, origins: Option<&Origins>) {
        let nanoseconds = entry.weight.nanoseconds;
        self.total += entry.weight;
        if is_own {
            self.own += entry.weight;
        }
        if is_own && entry.stack.contains(&&StackFrame::Gc) {
            self.gc = self.gc.saturating_add(nanoseconds);
        }
        if let Some(origins) = origins {
            self.processes.extend(entry.process);
            let functions = entry.stack.iter().rev().filter_map(|frame| frame.function());
            if let Some(place) = origins.nearest(functions) {
                let sum = self.places.entry(place).or_default();
                *sum = sum.saturating_add(nanoseconds);
            }
        }
    }
}
