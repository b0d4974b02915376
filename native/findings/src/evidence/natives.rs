//! What CPU samples say of native calls: which hold a scheduler for long, and which run on dirty ones.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferrotrace_format::records::{CpuSample, CpuState, HeldScheduler};
use ferrotrace_format::{Function, Id, Meta};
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
    /// Whether each is known to be one call, and whether the longest slept in the OS.
    pub is_measured: bool,
    pub is_asleep: bool,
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
    fn add(&mut self, new: Hold) {
        let Some(function) = new.stack.first().cloned() else { return };
        let has_room = self.holds.len() < MAX_FUNCTIONS;
        match self.holds.get_mut(&function) {
            Some(hold) if new.longest > hold.longest => {
                *hold = Hold { count: hold.count + new.count, ..new }
            }
            Some(hold) => hold.count += new.count,
            None if has_room => _ = self.holds.insert(function, new),
            None => {}
        }
    }

    pub(super) fn take_held(&mut self, held: &HeldScheduler, trace: u64) {
        let Some(process) = held.pid.clone() else { return };
        self.add(Hold {
            trace,
            process,
            stack: held.stack.iter().map(|place| place.function.clone()).collect(),
            count: u64::from(!held.continued),
            longest: held.ns,
            is_measured: true,
            is_asleep: held.asleep,
        });
    }

    pub(super) fn take(&mut self, sample: &CpuSample, time: i64, meta: &Meta) {
        let (Some(process), Some(Some(function))) = (&sample.pid, sample.stack.first()) else {
            return;
        };
        let earlier = self.open.remove(process);
        if sample.state == Some(CpuState::Dirty) && self.dirty.len() < MAX_FUNCTIONS {
            self.dirty.insert(function.clone());
        }
        // Such a trace has measured the calls.
        if meta.is_from_outside() {
            return;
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
        if stretch.counts() {
            self.add(Hold {
                trace: meta.identity,
                process: process.clone(),
                stack: sample.stack.iter().flatten().cloned().collect(),
                count: u64::from(!was_counted),
                longest: stretch.nanoseconds,
                is_measured: false,
                is_asleep: false,
            });
        }
        if self.open.len() == MAX_OPEN {
            self.open.clear();
        }
        self.open.insert(process.clone(), stretch);
    }
}
