//! CPU samples as a table, the same in the shell and in the CLI.
//!
//! A sample is the own time of its innermost function, with the native code and the collections that
//! this has caused. It counts once in the total of each row that it passes through.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use ferrotrace_analysis::{By, Entry, Frame, Weight};
use ferrotrace_format::Function;

use super::cpu::{CpuView, frame_name};
use crate::family::is_standard;
use crate::table::Order;
use crate::text::{columns, count, duration, harmless, percent};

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
    Frame(&'a Frame),
    Module(&'a Arc<str>),
    Edge { caller: Option<&'a Frame>, callee: &'a Function },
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
    /// neither OTP's nor Elixir's.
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
    pub fn hottest(&self) -> Option<(&Function, i64)> {
        let places = self.places.iter().map(|(&function, &nanoseconds)| (function, nanoseconds));
        let notable = places.filter(|&(_, nanoseconds)| nanoseconds >= self.own.nanoseconds / 5);
        notable.max_by_key(|&(function, nanoseconds)| (nanoseconds, Reverse(function)))
    }
}

/// A row for each key, in order.
#[allow(missing_docs)]
pub struct CpuTable<'a> {
    pub view: CpuView<'a>,
    pub rows: Vec<CpuRow<'a>>,
    grouping: Grouping,
}

fn function(frame: &Frame) -> Option<&Function> {
    if let Frame::Function(function) = frame { Some(function) } else { None }
}

/// The keys that a sample counts for. The last has it as its own time, if that is not `None`.
fn keys<'a>(
    entry: &Entry<'a>,
    grouping: Grouping,
    of_process: &[CpuKey<'a>],
) -> Vec<Option<CpuKey<'a>>> {
    let frames = entry.stack.iter().copied().filter(|frame| frame.can_own());
    let key_of = |frame: &'a Frame| match (grouping, frame) {
        (Grouping::By(By::Module), Frame::Function(function)) => CpuKey::Module(&function.module),
        _ => CpuKey::Frame(frame),
    };
    match grouping {
        Grouping::By(By::Function | By::Module) => {
            frames.map(|frame| Some(key_of(frame))).collect()
        }
        Grouping::By(By::Edge) => {
            let callers = [None].into_iter().chain(frames.clone().map(Some));
            let edge = |(caller, callee)| Some(CpuKey::Edge { caller, callee: function(callee)? });
            callers.zip(frames).map(edge).collect()
        }
        Grouping::By(By::Process) | Grouping::Kind => match (entry.process, entry.stack.first()) {
            (Some(process), _) => vec![Some(of_process[process].clone())],
            (None, Some(Frame::Function(_) | Frame::Missing | Frame::NoStack)) => {
                vec![Some(CpuKey::Kind("[other processes]".into()))]
            }
            (None, root) => vec![root.map(|&frame| CpuKey::Frame(frame))],
        },
    }
}

impl<'a> CpuTable<'a> {
    /// By default the order is own time, or for callers total time. `callee` picks the functions
    /// whose callers are wanted.
    pub fn new(
        view: CpuView<'a>,
        grouping: Grouping,
        order: Option<Order>,
        callee: &dyn Fn(&Function) -> bool,
    ) -> Self {
        let is_by_process = matches!(grouping, Grouping::By(By::Process) | Grouping::Kind);
        let key_of_process = |(number, kind): (usize, String)| {
            let is_grouped =
                grouping == Grouping::Kind || view.cpu.processes[number].span < SHORT_LIFE;
            if is_grouped { CpuKey::Kind(kind.into()) } else { CpuKey::Process(number) }
        };
        let kinds = if is_by_process { view.kinds() } else { Vec::new() };
        let of_process = Vec::from_iter(kinds.into_iter().enumerate().map(key_of_process));

        let mut rows = HashMap::new();
        for entry in view.cpu.entries() {
            let keys = keys(&entry, grouping, &of_process);
            for key in BTreeSet::from_iter(keys.iter().flatten()) {
                let row = rows.entry(key.clone()).or_insert_with(|| {
                    let (own, total, gc, processes, places) = Default::default();
                    CpuRow { key: key.clone(), own, total, gc, processes, places }
                });
                row.add(&entry, keys.last().and_then(Option::as_ref) == Some(key), is_by_process);
            }
        }
        let is_wanted = |row: &CpuRow| match row.key {
            CpuKey::Edge { callee: function, .. } => callee(function),
            CpuKey::Frame(Frame::Missing) => row.own.samples > 0,
            _ => true,
        };
        let mut rows = Vec::from_iter(rows.into_values().filter(is_wanted));
        let is_by_total =
            order.map_or(grouping == Grouping::By(By::Edge), |order| order == Order::Total);
        rows.sort_by_cached_key(|row| {
            (Reverse((if is_by_total { row.total } else { row.own }, row.total)), row.key.clone())
        });
        CpuTable { view, rows, grouping }
    }

    /// Whose row it is.
    pub fn label(&self, row: &CpuRow) -> String {
        let spelling = self.view.spelling();
        match (&row.key, row.processes.first()) {
            (CpuKey::Frame(frame), _) => frame_name(frame, spelling),
            (CpuKey::Module(module), _) => spelling.atom(module),
            (CpuKey::Edge { caller, callee }, _) => {
                let caller = caller.map_or("(none)".into(), |caller| frame_name(caller, spelling));
                format!("{caller} -> {}", spelling.mfa(callee))
            }
            (CpuKey::Kind(kind), None) => kind.to_string(),
            (CpuKey::Kind(kind), _) if row.processes.len() > 1 => {
                format!("{} × {kind}", row.processes.len())
            }
            (CpuKey::Process(only), _) | (CpuKey::Kind(_), Some(only)) => {
                self.view.label(*only).to_string()
            }
        }
    }

    /// The first `limit` rows, under a heading.
    pub fn table(&self, limit: usize) -> Vec<String> {
        let has_totals = !matches!(self.grouping, Grouping::By(By::Process) | Grouping::Kind);
        let collects = self.rows.iter().take(limit).any(|row| row.gc > 0);
        let time =
            |nanoseconds: i64| if nanoseconds == 0 { "-".into() } else { duration(nanoseconds) };
        let share = |weight: Weight| percent(weight.nanoseconds, self.view.cpu.total.nanoseconds);
        let described = |row: &CpuRow| match row.hottest() {
            Some((function, nanoseconds)) => {
                let share = 100 * i128::from(nanoseconds) / i128::from(row.own.nanoseconds.max(1));
                format!("{}, {share}% in {}", self.label(row), self.view.spelling().mfa(function))
            }
            None => self.label(row),
        };
        type Cell<'c> = &'c dyn Fn(&CpuRow) -> String;
        let all: [(bool, &str, Cell); 7] = [
            (true, "samples", &|row| row.own.samples.to_string()),
            (true, if has_totals { "own" } else { "cpu" }, &|row| time(row.own.nanoseconds)),
            (true, "%", &|row| share(row.own)),
            (collects, "gc", &|row| time(row.gc)),
            (has_totals, "total", &|row| time(row.total.nanoseconds)),
            (has_totals, "%", &|row| share(row.total)),
            (true, self.noun(), &described),
        ];
        let shown = || all.iter().filter(|(shown, ..)| *shown);
        let heading = shown().map(|(_, name, _)| name.to_string()).collect();
        let rows =
            self.rows.iter().take(limit).map(|row| shown().map(|(.., cell)| cell(row)).collect());
        columns(&Vec::from_iter([heading].into_iter().chain(rows)))
    }

    fn noun(&self) -> &'static str {
        match self.grouping {
            Grouping::By(By::Function) => "function",
            Grouping::By(By::Module) => "module",
            Grouping::By(By::Edge) => "caller",
            Grouping::By(By::Process) | Grouping::Kind => "process",
        }
    }

    /// The table, over its sum and what is missing.
    pub fn lines(&self, limit: usize) -> Vec<String> {
        let Weight { nanoseconds, samples } = self.view.cpu.total;
        let (samples, rows) =
            (count(samples as u64, "sample"), count(self.rows.len() as u64, "row"));
        let shown =
            if self.rows.len() > limit { format!(" ({limit} shown)") } else { String::new() };
        let sum = format!("{samples}, {rows}{shown}, {} of CPU time", duration(nanoseconds));
        let notes = self.view.notes().into_iter().map(|note| format!("note: {}", harmless(&note)));
        self.table(limit).into_iter().chain([sum]).chain(notes).collect()
    }
}

impl<'a> CpuRow<'a> {
    fn add(&mut self, entry: &Entry<'a>, is_own: bool, is_by_process: bool) {
        let nanoseconds = entry.weight.nanoseconds;
        self.total += entry.weight;
        if is_own {
            self.own += entry.weight;
        }
        if is_own && entry.stack.contains(&&Frame::Gc) {
            self.gc = self.gc.saturating_add(nanoseconds);
        }
        if is_by_process {
            self.processes.extend(entry.process);
            let mut functions = entry.stack.iter().rev().filter_map(|frame| function(frame));
            if let Some(place) = functions.find(|function| !is_standard(&function.module)) {
                let sum = self.places.entry(place).or_default();
                *sum = sum.saturating_add(nanoseconds);
            }
        }
    }
}
