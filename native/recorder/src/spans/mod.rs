//! Counts `telemetry`'s spans by their names, once for all the traces of a node.
//!
//! A thread counts in a part of its own. A trace that takes its figures empties all parts, and leaves a copy for
//! each of the other traces.

mod sql;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use ferrotrace_format::Word;
use ferrotrace_format::records::{SpanKind, StatsHistogram};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// Between two takings there are at most so many names of each kind. Other spans count under an empty name.
const MAX_NAMES: usize = 200;
/// The bytes of a name's text.
const MAX_TEXT: usize = 512;
const PARTS: usize = 32;

/// The node's one counter.
pub static SPANS: LazyLock<SpanCounter> = LazyLock::new(SpanCounter::default);

/// It is built with no allocation.
#[derive(Clone, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct SpanName {
    pub kind: SpanKind,
    pub atoms: SmallVec<[Word; 8]>,
    pub text: SmallVec<[u8; MAX_TEXT]>,
}

/// How one span has ended. Its times are in the VM's native unit.
#[derive(Default, Clone, Copy)]
#[allow(missing_docs)]
pub struct SpanEnd {
    pub duration: u64,
    pub queued: Option<u64>,
    pub has_failed: bool,
    /// The atom that names its error.
    pub error: Option<Word>,
}

/// The spans of one name.
#[derive(Default, Clone)]
#[allow(missing_docs)]
pub struct SpanTally {
    pub calls: u64,
    pub errors: u64,
    pub error: Option<Word>,
    pub total: u64,
    pub max: u64,
    pub queued: Option<u64>,
    pub durations: StatsHistogram,
}

#[derive(Default)]
struct Table {
    rows: FxHashMap<SpanName, SpanTally>,
    /// How many of them each kind has.
    names: FxHashMap<SpanKind, usize>,
}

#[derive(Default)]
#[repr(align(128))]
struct Part(Mutex<Table>);

/// See the module.
#[derive(Default)]
pub struct SpanCounter {
    parts: [Part; PARTS],
    /// What each recorder has not taken yet.
    untaken: Mutex<FxHashMap<u64, Table>>,
    is_wanted: AtomicBool,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl SpanName {
    /// With no atoms and no text.
    pub fn new(kind: SpanKind) -> Self {
        SpanName { kind, atoms: SmallVec::new(), text: SmallVec::new() }
    }

    /// Adds as much as there is room for.
    pub fn push(&mut self, text: &[u8]) {
        self.text.extend_from_slice(&text[..text.len().min(MAX_TEXT - self.text.len())]);
    }
}

impl SpanTally {
    fn count(&mut self, end: SpanEnd) {
        let SpanEnd { duration, queued, has_failed, error } = end;
        let (errors, durations) = (u64::from(has_failed), StatsHistogram::default());
        let (total, max) = (duration, duration);
        self.add(&SpanTally { calls: 1, errors, error, total, max, queued, durations });
        self.durations.add(duration, 1);
    }

    fn add(&mut self, other: &SpanTally) {
        self.calls += other.calls;
        self.errors += other.errors;
        self.error = other.error.or(self.error);
        self.total = self.total.saturating_add(other.total);
        self.max = self.max.max(other.max);
        if let Some(queued) = other.queued {
            self.queued = Some(queued.saturating_add(self.queued.unwrap_or(0)));
        }
        other.durations.iter().for_each(|(range, calls)| self.durations.add(range.start, calls));
    }
}

impl Table {
    fn change(&mut self, name: &SpanName, change: impl FnOnce(&mut SpanTally)) {
        if let Some(tally) = self.rows.get_mut(name) {
            return change(tally);
        }
        let names = self.names.entry(name.kind).or_default();
        *names += 1;
        let name = if *names <= MAX_NAMES { name.clone() } else { SpanName::new(name.kind) };
        change(self.rows.entry(name).or_default())
    }
}

impl SpanCounter {
    /// Whether any trace takes the figures.
    pub fn is_wanted(&self) -> bool {
        self.is_wanted.load(Relaxed)
    }

    /// Any thread may call this. If its own part is in use, it takes the next that is free, so it waits only while
    /// every part is being counted in.
    pub fn count(&self, name: &SpanName, end: SpanEnd) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static OWN: usize = THREADS.fetch_add(1, Relaxed) % PARTS);
        let own = OWN.with(|own| *own);
        let free = (own..own + PARTS).find_map(|part| self.parts[part % PARTS].0.try_lock().ok());
        free.unwrap_or_else(|| locked(&self.parts[own].0)).change(name, |tally| tally.count(end));
    }

    /// What has ended since this recorder last asked, which the first time is nothing. After that it keeps counting
    /// for the recorders that pass `goes_on`.
    pub fn take(&self, recorder: u64, goes_on: impl Fn(u64) -> bool) -> Vec<(SpanName, SpanTally)> {
        let mut untaken = locked(&self.untaken);
        for part in &self.parts {
            let counted = std::mem::take(&mut *locked(&part.0));
            for (name, tally) in &counted.rows {
                untaken.values_mut().for_each(|table| table.change(name, |sum| sum.add(tally)));
            }
        }
        let own = untaken.insert(recorder, Table::default()).unwrap_or_default();
        untaken.retain(|&recorder, _| goes_on(recorder));
        self.is_wanted.store(!untaken.is_empty(), Relaxed);
        own.rows.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(counter: &SpanCounter, number: usize) {
        let mut name = SpanName::new(SpanKind::Job);
        name.push(number.to_string().as_bytes());
        counter.count(&name, SpanEnd::default());
    }

    fn calls(counter: &SpanCounter, recorder: u64) -> Vec<u64> {
        counter.take(recorder, |_| true).iter().map(|(_, tally)| tally.calls).collect()
    }

    #[test]
    fn each_recorder_gets_all_that_has_ended_since_it_began() {
        let counter = SpanCounter::default();
        calls(&counter, 1);
        count(&counter, 0);
        assert!(calls(&counter, 2).is_empty());
        count(&counter, 0);
        assert_eq!([calls(&counter, 1), calls(&counter, 2)], [[2], [1]]);
        counter.take(1, |_| false);
        assert!(!counter.is_wanted());
    }

    #[test]
    fn names_past_the_limit_count_as_one() {
        let counter = SpanCounter::default();
        calls(&counter, 1);
        (0..5000).for_each(|number| count(&counter, number));
        let calls = calls(&counter, 1);
        assert!(calls.len() <= MAX_NAMES + 1);
        assert_eq!(calls.iter().sum::<u64>(), 5000);
    }
}
