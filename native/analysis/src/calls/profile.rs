//! Adds up calls and their times.
//!
//! A call's own time is its total less its children's, so own times add up to the roots' totals,
//! but for the time that a mute leaves unattributed.
//! A call inside another of the same row adds nothing to that row's total, maximum or percentiles.

use std::sync::Arc;

use ferrotrace_format::{Function, Histogram, Id, named_enum};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::driver::Traces;
use crate::replay::{
    Caveats, EndedCall, FunctionId, Functions, NewCall, Observer, Process, TimeSplit, entry,
};

/// Past these, keys share a row, and rows have no percentiles.
const MAX_ROWS: usize = 100_000;
const MAX_HISTOGRAMS: usize = 20_000;
const BATCH: usize = 1024;
/// In a token, beside the row: no call of the same function or module is open below.
const OUTERMOST: u32 = 1 << 31;

/// A caller, if there is one, and its callee.
type Edge = (Option<FunctionId>, FunctionId);

named_enum! {
    /// What a row is for.
    By {
        Function = "function",
        Module = "module",
        Process = "process",
        /// A function and its caller.
        Edge = "caller",
        /// A line of a function. Timed calls have none, and count for their function.
        Line = "line",
    }
}

/// Whose row it is.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum RowKey {
    Function(Arc<Function>),
    Module(Arc<str>),
    /// With the identity of its trace.
    Process(u64, Arc<Id>),
    /// The caller is the nearest traced one, or else the function that was returned to.
    Edge {
        caller: Option<Arc<Function>>,
        callee: Arc<Function>,
    },
    /// Whatever found no room.
    Others,
}

/// The calls of one key. What every call changes comes first, so that it takes two lines of the CPU's cache.
#[derive(Debug)]
#[repr(C, align(64))]
#[allow(missing_docs)]
pub struct ProfileRow {
    pub calls: u64,
    /// The longest call, finished or not.
    pub max: i64,
    /// The row that stands for all those of its function or module.
    family: u32,
    /// How many slots beside the holder have a call of this family open. They are in `Profile::open`.
    others: u32,
    /// A slot that has one open.
    holder: Option<u32>,
    /// For a process, both are from its first event to its last.
    pub own: TimeSplit,
    pub total: TimeSplit,
    pub unfinished: u64,
    pub key: RowKey,
    /// Time in these calls or in muted ones right inside them. It is part of `total`, not of `own`.
    pub unattributed: TimeSplit,
    /// For a process: the first function that it called.
    pub first: Option<Arc<Function>>,
    /// Those of the finished calls, to a sixteenth.
    durations: Histogram<4>,
}

impl ProfileRow {
    /// Every number, by its name in `ferrotrace:analyze/1` and in JSON.
    pub fn figures(&self) -> [(&'static str, Option<i64>); 17] {
        let ProfileRow { own, total, .. } = self;
        [
            ("calls", Some(self.calls.min(i64::MAX as u64) as i64)),
            ("own_ns", Some(own.wall)),
            ("own_run_ns", Some(own.running())),
            ("own_wait_ns", Some(own.waiting)),
            ("own_gc_ns", Some(own.gc)),
            ("own_unknown_ns", Some(own.unknown)),
            ("unattributed_ns", Some(self.unattributed.wall)),
            ("total_ns", Some(total.wall)),
            ("run_ns", Some(total.running())),
            ("wait_ns", Some(total.waiting)),
            ("gc_ns", Some(total.gc)),
            ("unknown_ns", Some(total.unknown)),
            ("p50_ns", self.percentile(0.5)),
            ("p90_ns", self.percentile(0.9)),
            ("p99_ns", self.percentile(0.99)),
            ("max_ns", Some(self.max)),
            ("unfinished", Some(self.unfinished as i64)),
        ]
    }

    /// Whether it has neither calls nor time, as after a restart.
    pub fn is_empty(&self) -> bool {
        self.calls == 0 && self.max == 0 && self.own.wall == 0 && self.unattributed.wall == 0
    }

    /// The duration that this fraction of the finished calls kept within, at most a sixteenth high.
    pub fn percentile(&self, fraction: f64) -> Option<i64> {
        Some((self.durations.percentile(fraction)?.end - 1).min(self.max as u64) as i64)
    }
}

/// A row for each key.
pub struct Profile {
    /// What the rows are for.
    pub by: By,
    /// In order of first call.
    pub rows: Vec<ProfileRow>,
    /// The unattributed time that is in no call's total. A profile by process has none.
    pub unattributed: TimeSplit,
    numbers: FxHashMap<RowKey, u32>,
    /// The row of each function or slot, and of each pair of functions.
    cache: Vec<Option<u32>>,
    edges: FxHashMap<Edge, u32>,
    /// For edges: the first row of each function.
    families: FxHashMap<FunctionId, u32>,
    /// Slots and families that have a call open.
    open: FxHashSet<(u32, u32)>,
    /// Rows and durations for the histograms, which are too big for the CPU's cache. Done together,
    /// their misses overlap.
    unrecorded: Vec<(u32, u64)>,
    histograms: usize,
}

impl Profile {
    /// With no rows.
    pub fn new(by: By) -> Self {
        let (rows, numbers, cache, edges, families, open, unrecorded) = Default::default();
        let (unattributed, histograms) = Default::default();
        Profile {
            by,
            rows,
            unattributed,
            numbers,
            cache,
            edges,
            families,
            open,
            unrecorded,
            histograms,
        }
    }

    /// Whether any call has a time.
    pub fn is_timed(&self) -> bool {
        self.rows.iter().any(|row| row.max > 0 || self.by != By::Process && row.own.wall > 0)
    }

    fn number(&mut self, key: RowKey, family: Option<FunctionId>) -> u32 {
        let fits = self.rows.len() < MAX_ROWS || self.numbers.contains_key(&key);
        *self.numbers.entry(if fits { key } else { RowKey::Others }).or_insert_with_key(|key| {
            let number = self.rows.len() as u32;
            let (calls, own, total, max, unfinished, first, durations) = Default::default();
            let (key, family) = (
                key.clone(),
                family.map_or(number, |function| *self.families.entry(function).or_insert(number)),
            );
            self.rows.push(ProfileRow {
                key,
                calls,
                own,
                total,
                unattributed: TimeSplit::default(),
                max,
                unfinished,
                first,
                family,
                holder: None,
                others: 0,
                durations,
            });
            number
        })
    }

    #[inline]
    fn cached(&mut self, index: usize, key: impl FnOnce() -> RowKey) -> u32 {
        entry(&mut self.cache, index).unwrap_or_else(|| {
            let number = self.number(key(), None);
            *self.cache[index].insert(number)
        })
    }

    fn of_process(&mut self, process: &Process) -> u32 {
        self.cached(process.slot, || RowKey::Process(process.trace, process.id.clone()))
    }

    /// Counts the call, and gives its row.
    #[inline(always)]
    fn tally(&mut self, call: &NewCall) -> u32 {
        let known = self
            .cache
            .get(call.function.0 as usize)
            .filter(|_| matches!(self.by, By::Function | By::Module));
        let number = known.copied().flatten().unwrap_or_else(|| {
            let caller = call.parent.map(|(parent, _)| parent).or(call.returns_to);
            self.row_of(call.process, (caller, call.function), call.functions)
        });
        self.rows[number as usize].calls += 1;
        number
    }

    /// It takes the parts of a call, so that the whole need not be put together in memory.
    #[inline(never)]
    fn row_of(&mut self, process: &Process, edge: Edge, functions: &Functions) -> u32 {
        let (index, function) = (edge.1.0 as usize, || functions[edge.1].clone());
        match self.by {
            By::Function | By::Line => self.cached(index, || RowKey::Function(function())),
            By::Module => self.cached(index, || RowKey::Module(function().module.clone())),
            By::Process => {
                let number = self.of_process(process);
                let first = &mut self.rows[number as usize].first;
                if first.as_ref().is_none_or(|first| &*first.name == "apply") {
                    *first = Some(function());
                }
                number
            }
            By::Edge => self.edges.get(&edge).copied().unwrap_or_else(|| {
                let caller = edge.0.map(|caller| functions[caller].clone());
                let number = self.number(RowKey::Edge { caller, callee: function() }, Some(edge.1));
                self.edges.extend((self.edges.len() < MAX_ROWS).then_some((edge, number)));
                number
            }),
        }
    }

    #[inline(never)]
    fn record(&mut self) {
        for (number, duration) in self.unrecorded.drain(..) {
            let durations = &mut self.rows[number as usize].durations;
            if !durations.is_empty() || self.histograms < MAX_HISTOGRAMS {
                self.histograms += usize::from(durations.is_empty());
                durations.add(duration, 1);
            }
        }
    }
}

impl Observer for Profile {
    const RESTARTS: bool = true;

    fn restart(&mut self) {
        (self.unrecorded, self.histograms, self.unattributed) = Default::default();
        for row in &mut self.rows {
            (row.calls, row.own, row.total, row.max, row.unfinished, row.durations) =
                Default::default();
            row.unattributed = TimeSplit::default();
        }
    }

    #[inline(always)]
    fn enter(&mut self, call: &NewCall) -> u32 {
        let number = self.tally(call);
        let (slot, family) = (call.process.slot as u32, self.rows[number as usize].family);
        let row = &mut self.rows[family as usize];
        let is_first =
            row.holder != Some(slot) && (row.others == 0 || !self.open.contains(&(slot, family)));
        if is_first && row.holder.is_none() {
            row.holder = Some(slot);
        } else if is_first {
            row.others += u32::from(self.open.insert((slot, family)));
        }
        number | if is_first { OUTERMOST } else { 0 }
    }

    #[inline(always)]
    fn count(&mut self, call: &NewCall) {
        self.tally(call);
    }

    #[inline(always)]
    fn leave(&mut self, done: &EndedCall) {
        let row = &mut self.rows[(done.token & !OUTERMOST) as usize];
        if self.by != By::Process {
            row.own += done.own;
        }
        row.unfinished += u64::from(!done.finished);
        if done.token & OUTERMOST == 0 {
            return;
        }
        if self.by != By::Process {
            row.total += done.total;
        }
        row.max = row.max.max(done.total.wall);
        let (slot, family) = (done.process.slot as u32, row.family);
        let row = &mut self.rows[family as usize];
        if row.holder.take_if(|holder| *holder == slot).is_none() {
            row.others -= u32::from(self.open.remove(&(slot, family)));
        }
        if done.finished {
            self.unrecorded.push((done.token & !OUTERMOST, done.total.wall as u64));
            if self.unrecorded.len() == BATCH {
                self.record();
            }
        }
    }

    fn unattributed(&mut self, _: &Process, token: Option<u32>, time: TimeSplit) {
        match token {
            _ if self.by == By::Process => {}
            Some(token) => self.rows[(token & !OUTERMOST) as usize].unattributed += time,
            None => self.unattributed += time,
        }
    }

    fn retire(&mut self, process: &Process) {
        if self.by == By::Process {
            let number = self.of_process(process) as usize;
            self.rows[number].own += process.clock;
            self.rows[number].total += process.clock;
            self.cache[process.slot] = None;
        }
    }

    /// Adds the counts of traces that kept totals only.
    fn finish(&mut self, traces: &Traces, caveats: &mut Caveats) {
        self.record();
        for (module, name, arity, count) in traces.metas.iter().flat_map(|meta| &meta.totals) {
            let Some(module) = module.as_deref().map(Arc::<str>::from) else { continue };
            let key = match self.by {
                By::Function | By::Line => RowKey::Function(
                    Function { module, name: (**name).into(), arity: *arity }.into(),
                ),
                By::Module => RowKey::Module(module),
                By::Process | By::Edge => continue,
            };
            let number = self.number(key, None) as usize;
            self.rows[number].calls = self.rows[number].calls.saturating_add(*count);
            caveats.untimed = caveats.untimed.saturating_add(*count);
        }
        caveats.overflowed |= self.rows.len() > MAX_ROWS;
    }
}
