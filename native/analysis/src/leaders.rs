//! Follows `processes` records: the leading processes, and the load of each node.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use ferrotrace_format::{Function, Id, Meta, Term};

use crate::gauge::{Gauge, number, place};

const MAX_LEADERS: usize = 20_000;
const MAX_NODES: usize = 1000;
const MAX_UNANSWERED: usize = 100;
const MAX_FRAMES: usize = 64;
/// Waking up to pass over a message takes a process some five reductions, and handling one many more.
const REDUCTIONS_TO_SKIP: i64 = 8;
/// The kinds of scheduler, as the records name them.
pub const SCHEDULERS: [&str; 3] = ["normal", "dirty_cpu", "dirty_io"];

/// A process, over the samples that it is in.
#[derive(Debug, Default, Clone)]
#[allow(missing_docs)]
pub struct Leader {
    pub mailbox: Gauge,
    pub memory: Gauge,
    pub reductions: Gauge,
    /// In how many of them its mailbox was longer than in the one before.
    pub mailbox_rises: u64,
    /// Its memory one sample before the first of them, if that is known.
    pub(crate) memory_before: Option<i64>,
    /// Its rates in those samples, added up.
    rates: i64,
    /// Whether its memory was only estimated in any of them.
    pub is_estimated: bool,
    /// These three are from the last of them.
    pub status: Option<Arc<str>>,
    /// Innermost first.
    pub stack: Vec<Function>,
    pub time: i64,
}

/// One trace's samples.
#[derive(Debug, Default)]
pub struct Load {
    /// The monotonic times of the samples.
    pub times: Gauge,
    /// How many processes there were.
    pub total: Gauge,
    /// How many a sample has measured.
    pub scanned: Gauge,
    /// The same for all samples together.
    pub measurements: i64,
    /// The length of the run queues, for each of [`SCHEDULERS`].
    pub run_queues: [Gauge; 3],
    /// Those that did not answer some sample in time.
    pub unanswered: BTreeSet<Arc<Id>>,
    /// By pid.
    pub leaders: HashMap<Arc<Id>, Leader>,
    /// For each of [`SCHEDULERS`]: the nanoseconds that they were busy, and that were measured.
    busy: [(f64, f64); 3],
}

impl Load {
    /// The part of the time that one of [`SCHEDULERS`] worked, from zero to one.
    pub fn busy(&self, kind: usize) -> Option<f64> {
        let (busy, measured) = self.busy[kind];
        (measured > 0.0).then(|| busy / measured)
    }

    /// Whether there were processes that no sample can have measured twice, which it takes to see them change.
    pub fn is_partial(&self) -> bool {
        self.scanned.max < self.total.min && self.measurements < 19 * self.total.min / 10
    }

    /// Whether the process was among the leaders at the end.
    pub fn is_current(&self, leader: &Leader) -> bool {
        leader.time == self.times.last
    }

    /// Its mean reductions a second over the whole trace, as far as the samples have seen them.
    pub fn reduction_rate(&self, leader: &Leader) -> i64 {
        leader.rates / (self.times.samples as i64 - 1).max(1)
    }
}

/// By the trace's [`Meta::identity`].
#[derive(Default)]
pub struct Leaders(pub BTreeMap<u64, Load>);

impl Leaders {
    /// Takes the data of a `processes` record.
    pub fn take(&mut self, data: &Term, time: i64, meta: &Meta) {
        if self.0.len() >= MAX_NODES && !self.0.contains_key(&meta.identity) {
            return;
        }
        let (load, time) =
            (self.0.entry(meta.identity).or_default(), time.clamp(i64::MIN / 2, i64::MAX / 2));
        let elapsed =
            if load.times.samples == 0 { 0.0 } else { (time - load.times.last).max(0) as f64 };
        load.times.add(time);
        load.total.add(number(data.get("total")));
        load.scanned.add(number(data.get("scanned")));
        load.measurements = load.measurements.saturating_add(load.scanned.last);
        for (index, kind) in SCHEDULERS.into_iter().enumerate() {
            load.run_queues[index]
                .add(number(data.get("run_queues").and_then(|all| all.get(kind))));
            if let Some(&Term::Float(busy)) = data.get("busy").and_then(|all| all.get(kind)) {
                load.busy[index].0 += busy.clamp(0.0, 1.0) * elapsed;
                load.busy[index].1 += elapsed;
            }
        }
        let list = |key| data.get(key).map_or(&[][..], Term::items).iter();
        let room = MAX_UNANSWERED.saturating_sub(load.unanswered.len());
        load.unanswered.extend(list("unanswered").filter_map(Term::as_id).take(room).cloned());
        for entry in list("top") {
            let Some(id) = entry.get("pid").and_then(Term::as_id) else { continue };
            place(&mut load.leaders, id, MAX_LEADERS, |leader| leader.time).take(entry, time);
        }
    }
}

impl Leader {
    fn take(&mut self, entry: &Term, time: i64) {
        if self.memory.samples == 0 {
            let growth = entry.get("growth").and_then(Term::as_integer);
            let before =
                |growth| number(entry.get("memory")).saturating_sub(growth).clamp(0, 1 << 56);
            self.memory_before = growth.map(before);
        }
        let mailbox = number(entry.get("mailbox"));
        let arrived = if self.mailbox.samples > 0 { mailbox - self.mailbox.last } else { 0 };
        let work = number(entry.get("reductions")) - self.reductions.last;
        self.mailbox_rises += u64::from(arrived > 0);
        self.is_estimated |= entry.get("estimated").is_some();
        self.mailbox.add(mailbox);
        self.memory.add(number(entry.get("memory")));
        self.reductions.add(number(entry.get("reductions")));
        self.rates = self.rates.saturating_add(number(entry.get("reduction_rate")));
        let frames = entry.get("stack").map_or(&[][..], Term::items).iter().take(MAX_FRAMES);
        let stack = Vec::from_iter(frames.filter_map(Term::as_function));
        // Each message wakes a process that is stuck in a `receive`, so a flood keeps it runnable.
        let only_skips = arrived > 0
            && (arrived / 2..=REDUCTIONS_TO_SKIP.saturating_mul(arrived)).contains(&work)
            && stack == self.stack;
        self.status = match entry.get("status").and_then(Term::as_atom) {
            Some("running" | "runnable") if only_skips => Some("waiting".into()),
            status => status.map(Arc::from),
        };
        self.stack = stack;
        self.time = time;
    }
}
