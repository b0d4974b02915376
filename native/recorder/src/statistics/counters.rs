//! The counts of each key since the drain last took them.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use ferrotrace_format::records::{StatsHistogram, Tally};

use super::keys::CAPACITY;

/// The cells of one key. Its buckets come last.
pub const CALLS: usize = 0;
pub const TIMED_CALLS: usize = 1;
pub const SUM: usize = 2;
pub const EXCEPTIONS: usize = 3;
const FLOAT_SUM: usize = 4;
const MAX: usize = 5;
pub const BUCKETS: usize = 6;
/// The last bucket has everything from about five hours up.
pub const CELLS: usize = BUCKETS + StatsHistogram::bucket(1 << 44);

/// The cell that counts the calls which took this long.
#[inline]
pub fn cell_of_duration(nanoseconds: u64) -> usize {
    (BUCKETS + StatsHistogram::bucket(nanoseconds)).min(CELLS - 1)
}

pub struct Counters {
    cells: Box<[AtomicU64]>,
    /// Whether a key's cells may be other than zero. It is set after a change, and cleared before a look.
    changed: Box<[AtomicBool]>,
}

impl Counters {
    pub fn new() -> Self {
        Counters {
            cells: (0..CAPACITY * CELLS).map(|_| AtomicU64::new(0)).collect(),
            changed: (0..CAPACITY).map(|_| AtomicBool::new(false)).collect(),
        }
    }

    fn mark(&self, key: usize) {
        if !self.changed[key].load(SeqCst) {
            self.changed[key].store(true, SeqCst);
        }
    }

    /// `cell` counts from the first key's first. Only a sum can outgrow its cell, and then goes on
    /// as a float.
    pub fn add(&self, cell: usize, amount: i64) {
        let add = |bits: u64| Some((bits as i64).checked_add(amount)? as u64);
        match self.cells[cell].fetch_update(SeqCst, SeqCst, add) {
            Ok(_) => self.mark(cell / CELLS),
            Err(_) => self.add_float(cell / CELLS, amount as f64),
        }
    }

    pub fn add_float(&self, key: usize, amount: f64) {
        let add = |bits| Some((f64::from_bits(bits) + amount).to_bits());
        let _ = self.cells[key * CELLS + FLOAT_SUM].fetch_update(SeqCst, SeqCst, add);
        self.mark(key);
    }

    /// A new maximum is rare, so this mostly only reads.
    #[inline]
    pub fn raise_max(&self, key: usize, nanoseconds: u64) {
        let max = &self.cells[key * CELLS + MAX];
        if nanoseconds > max.load(Relaxed) {
            max.fetch_max(nanoseconds, SeqCst);
            self.mark(key);
        }
    }

    /// `None` if nothing has changed.
    pub fn take(&self, key: usize) -> Option<Tally> {
        self.changed[key].swap(false, SeqCst).then_some(())?;
        let take = |cell: usize| {
            let cell = &self.cells[key * CELLS + cell];
            if cell.load(SeqCst) == 0 { 0 } else { cell.swap(0, SeqCst) }
        };
        let mut durations = StatsHistogram::default();
        for cell in BUCKETS..CELLS {
            durations.add(StatsHistogram::range(cell - BUCKETS).start, take(cell));
        }
        // A duration can be counted an interval after it has raised the maximum.
        let least_max = durations.iter().last().map_or(0, |(range, _)| range.start);
        let timed_calls = take(TIMED_CALLS);
        Some(Tally {
            calls: take(CALLS) + timed_calls,
            sum: (take(SUM) as i64, f64::from_bits(take(FLOAT_SUM))),
            is_timed: timed_calls > 0 || !durations.is_empty(),
            exceptions: take(EXCEPTIONS),
            max: take(MAX).max(least_max),
            durations,
        })
    }
}
