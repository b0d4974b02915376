//! Follows `processes` records: the leading processes, and the load of each node.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use ferrotrace_format::records::{ByScheduler, ProcessReading, ProcessSample, SchedulerKind};
use ferrotrace_format::{Change, Function, Id, Record};

use super::gauge::{Gauge, place};
use crate::driver::{Item, Query, QueryError, Traces, bounded};

const MAX_PROCESSES: usize = 20_000;
const MAX_NODES: usize = 1000;
const MAX_UNANSWERED: usize = 100;
const MAX_FRAMES: usize = 64;
/// Waking up to pass over a message takes a process some five reductions, and handling one many more.
const REDUCTIONS_TO_SKIP: i64 = 8;

/// A process, over the samples that it is in.
#[derive(Debug, Default, Clone)]
#[allow(missing_docs)]
pub struct TopProcess {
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
    /// These four are from the last of them.
    pub priority: Option<Arc<str>>,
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
    /// The length of the run queues.
    pub run_queues: ByScheduler<Gauge>,
    /// Those that did not answer some sample in time.
    pub unanswered: BTreeSet<Arc<Id>>,
    /// Those that led by some measure in any sample.
    pub processes: HashMap<Arc<Id>, TopProcess>,
    /// The nanoseconds that the schedulers were busy, and that were measured.
    busy: ByScheduler<(f64, f64)>,
}

impl Load {
    /// The part of the time that the schedulers of this kind worked, from zero to one.
    pub fn busy(&self, kind: SchedulerKind) -> Option<f64> {
        let (busy, measured) = self.busy[kind];
        (measured > 0.0).then(|| busy / measured)
    }

    /// Whether there were processes that no sample can have measured twice, which it takes to see them change.
    pub fn is_partial(&self) -> bool {
        self.scanned.max < self.total.min && self.measurements < 19 * self.total.min / 10
    }

    /// Whether the process was among the leaders at the end.
    pub fn is_current(&self, process: &TopProcess) -> bool {
        process.time == self.times.last
    }

    /// Its mean reductions a second over the whole trace, as far as the samples have seen them.
    pub fn reduction_rate(&self, process: &TopProcess) -> i64 {
        process.rates / (self.times.samples as i64 - 1).max(1)
    }

    /// The processes that led at the end.
    pub fn current(&self) -> impl Iterator<Item = (&Arc<Id>, &TopProcess)> {
        self.processes.iter().filter(|(_, process)| self.is_current(process))
    }

    pub(super) fn take(&mut self, sample: &ProcessSample, time: i64) {
        let time = bounded(time);
        let elapsed =
            if self.times.samples == 0 { 0.0 } else { (time - self.times.last).max(0) as f64 };
        self.times.add(time);
        self.total.add(sample.total);
        self.scanned.add(sample.scanned);
        self.measurements = self.measurements.saturating_add(sample.scanned);
        for kind in SchedulerKind::ALL {
            self.run_queues[kind].add(sample.run_queues[kind]);
            if let Some(busy) = sample.busy[kind] {
                self.busy[kind].0 += busy.clamp(0.0, 1.0) * elapsed;
                self.busy[kind].1 += elapsed;
            }
        }
        let room = MAX_UNANSWERED.saturating_sub(self.unanswered.len());
        self.unanswered.extend(sample.unanswered.iter().take(room).cloned());
        for reading in &sample.top {
            let Some(id) = &reading.pid else { continue };
            place(&mut self.processes, id, MAX_PROCESSES, |process| process.time)
                .take(reading, time);
        }
    }
}

/// The process samples of some traces.
#[derive(Default)]
pub struct ProcessSamples {
    /// By the trace's identity.
    pub by_trace: BTreeMap<u64, Load>,
}

impl Query for ProcessSamples {
    fn take(&mut self, &Item { event, record, meta, .. }: &Item) -> Result<(), QueryError> {
        if let Some(Record::Processes(sample)) = record
            && (self.by_trace.len() < MAX_NODES || self.by_trace.contains_key(&meta.identity))
        {
            self.by_trace.entry(meta.identity).or_default().take(sample, event.time);
        }
        Ok(())
    }
}

impl TopProcess {
    fn take(&mut self, reading: &ProcessReading, time: i64) {
        if self.memory.samples == 0 {
            self.memory_before =
                reading.growth.map(|Change(growth)| (reading.memory - growth).max(0));
        }
        let arrived =
            if self.mailbox.samples > 0 { reading.mailbox - self.mailbox.last } else { 0 };
        let work = reading.reductions - self.reductions.last;
        self.mailbox_rises += u64::from(arrived > 0);
        self.is_estimated |= reading.estimated;
        self.mailbox.add(reading.mailbox);
        self.memory.add(reading.memory);
        self.reductions.add(reading.reductions);
        self.rates = self.rates.saturating_add(reading.reduction_rate);
        let stack = &reading.stack[..reading.stack.len().min(MAX_FRAMES)];
        // Each message wakes a process that is stuck in a `receive`, so a flood keeps it runnable.
        let only_skips = arrived > 0
            && (arrived / 2..=REDUCTIONS_TO_SKIP.saturating_mul(arrived)).contains(&work)
            && stack == self.stack;
        self.status = match reading.status.as_deref() {
            Some("running" | "runnable") if only_skips => Some("waiting".into()),
            _ => reading.status.clone(),
        };
        (self.priority, self.stack, self.time) = (reading.priority.clone(), stack.into(), time);
    }

    /// Where it was at its last sample, as in `waits in timer:sleep/1`, and the nearest function below
    /// that which is the program's own.
    pub fn whereabouts(&self, traces: &Traces) -> Option<(String, Option<String>)> {
        let (innermost, names) = (self.stack.first()?, traces.names());
        let verb = match self.status.as_deref() {
            Some("waiting") => "waits",
            Some("suspended") => "is suspended",
            _ => "runs",
        };
        let own = traces.origins.nearest(self.stack.iter());
        let caller = own.filter(|&own| own != innermost).map(|own| names.mfa(own));
        Some((format!("{verb} in {}", names.mfa(innermost)), caller))
    }
}
