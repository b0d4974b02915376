//! What CPU samples say of native calls: which hold a scheduler for long, and which run on dirty ones.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferrotrace_format::records::{CpuSample, CpuState};
use ferrotrace_format::{Function, Id};
use rustc_hash::{FxHashMap, FxHashSet};

/// A stretch counts from so much CPU time and so many samples on.
const LEAST_NANOSECONDS: i64 = 60_000_000;
const LEAST_SAMPLES: u64 = 4;
/// Samples come at random moments. Two are in a row if the time between them is at most so many times the CPU
/// time that the later stands for.
const SLACK: i64 = 3;
const MAX_FUNCTIONS: usize = 100;
const MAX_OF_ERLANG: usize = 100_000;
const MAX_OPEN: usize = 1000;
/// The VM's own BIFs, nearly all of which yield.
const BIFS: [&str; 9] = [
    "binary",
    "erlang",
    "erts_internal",
    "ets",
    "lists",
    "maps",
    "persistent_term",
    "re",
    "unicode",
];

/// The stretches in which some process was in one native function at every sample.
#[allow(missing_docs)]
pub struct Hold {
    pub trace: u64,
    /// These two are from the longest. The native function comes first.
    pub process: Arc<Id>,
    pub stack: Vec<Function>,
    pub count: u64,
    pub longest: i64,
}

impl Hold {
    /// Whether it is a BIF, which is in every sample for long also if it makes way all the time.
    pub fn may_yield(&self) -> bool {
        self.stack.first().is_some_and(|function| BIFS.contains(&&*function.module))
    }
}

struct Stretch {
    function: Function,
    last_time: i64,
    nanoseconds: i64,
    samples: u64,
}

impl Stretch {
    fn counts(&self) -> bool {
        self.nanoseconds >= LEAST_NANOSECONDS && self.samples >= LEAST_SAMPLES
    }
}

/// The samples so far.
#[derive(Default)]
pub struct Natives {
    /// By the native function.
    pub holds: BTreeMap<Function, Hold>,
    /// The functions that have run on a dirty scheduler.
    pub dirty: BTreeSet<Function>,
    /// Those that have been seen to run Erlang code, and so are no NIFs. The VM does native work for them too.
    of_erlang: FxHashSet<Function>,
    open: FxHashMap<Arc<Id>, Stretch>,
}

impl Natives {
    pub(super) fn take(&mut self, sample: &CpuSample, time: i64, trace: u64) {
        let (Some(process), Some(Some(function))) = (&sample.pid, sample.stack.first()) else {
            return;
        };
        let earlier = self.open.remove(process);
        if sample.state == Some(CpuState::Dirty) && self.dirty.len() < MAX_FUNCTIONS {
            self.dirty.insert(function.clone());
        }
        if sample.state == Some(CpuState::Erlang) && self.of_erlang.len() < MAX_OF_ERLANG {
            self.of_erlang.insert(function.clone());
            self.holds.remove(function);
        }
        if sample.state != Some(CpuState::Native) || self.of_erlang.contains(function) {
            return;
        }
        let goes_on = |earlier: &Stretch| {
            earlier.function == *function
                && time.saturating_sub(earlier.last_time) <= SLACK * sample.ns
        };
        let new =
            Stretch { function: function.clone(), last_time: time, nanoseconds: 0, samples: 0 };
        let mut stretch = earlier.filter(goes_on).unwrap_or(new);
        let was_counted = stretch.counts();
        stretch.nanoseconds = stretch.nanoseconds.saturating_add(sample.ns);
        (stretch.last_time, stretch.samples) = (time, stretch.samples + 1);
        if stretch.counts()
            && (self.holds.len() < MAX_FUNCTIONS || self.holds.contains_key(function))
        {
            let first = || Hold {
                trace,
                process: process.clone(),
                stack: Vec::new(),
                count: 0,
                longest: 0,
            };
            let hold = self.holds.entry(function.clone()).or_insert_with(first);
            hold.count += u64::from(!was_counted);
            if stretch.nanoseconds > hold.longest {
                let stack = sample.stack.iter().flatten().cloned().collect();
                *hold = Hold {
                    trace,
                    process: process.clone(),
                    stack,
                    longest: stretch.nanoseconds,
                    ..*hold
                };
            }
        }
        if self.open.len() == MAX_OPEN {
            self.open.clear();
        }
        self.open.insert(process.clone(), stretch);
    }
}
