//! What a trace remembers about single processes, in a table of fixed size.
//!
//! An entry is written only by the thread that runs its process, and read by the periodic check. It
//! exists only while it has something to say, and a dead process's is taken over on demand.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicI64, AtomicU32, AtomicU64};

use ferrotrace_format::{FunctionKey, Word};

use super::bits::{self, CallBits};

pub const CAPACITY: usize = 1 << 14;
/// The places where one process can be.
const WAYS: usize = 16;
const RUNS: usize = 8;

/// How many return frames one process may pile up.
#[derive(Clone, Copy)]
pub struct Tolerance {
    /// Frames from this depth on are under suspicion.
    suspicion: u32,
    /// One that stays open while so many more pile up on it is what makes the stack grow, and not
    /// just a passing callee.
    proof: u32,
}

impl Tolerance {
    pub const USUAL: Self = Tolerance { suspicion: 9_900, proof: 100 };
    /// For a node that has too many frames in all.
    pub const CROWDED: Self = Tolerance { suspicion: 8, proof: 8 };
}

/// A count of return frames.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct OpenFrames {
    /// Those of all processes.
    pub total: u64,
    /// Whether any one process has as many as it may.
    pub has_pile: bool,
}

/// Nested return frames that mean the same. Recursion takes one run, however deep it goes.
#[derive(Default)]
pub struct Run {
    from: AtomicU32,
    pub bits: AtomicU32,
    /// The slow-call triggers that have had their hit.
    pub hit: AtomicU32,
    /// When the outermost frame was entered.
    pub since: AtomicI64,
}

#[derive(Default)]
pub struct Process {
    /// Open return frames.
    depth: AtomicU32,
    /// The depth of the outermost `within` frame, or zero.
    within: AtomicU32,
    /// How often it was suspended, less how often it was resumed.
    pub level: AtomicI32,
    /// When its running garbage collection began, or zero.
    pub collecting: AtomicI64,
    suspect_depth: AtomicU32,
    suspect: [AtomicU64; 3],
    /// Frames below the first run are plain: their returns are recorded, and that is all.
    runs: [Run; RUNS],
    run_count: AtomicU32,
}

impl Process {
    pub fn is_within(&self) -> bool {
        self.within.load(Relaxed) != 0
    }

    /// Whether the innermost frame is the outermost `within` one.
    pub fn is_leaving_within(&self) -> bool {
        self.is_within() && self.within.load(Relaxed) == self.depth()
    }

    pub fn depth(&self) -> u32 {
        self.depth.load(Relaxed)
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs[..self.run_count.load(Acquire) as usize]
    }

    /// Opens a return frame. False if there was no room to remember what it means.
    pub fn enter(&self, call: CallBits, time: i64) -> bool {
        let depth = self.depth.load(Relaxed).saturating_add(1);
        self.depth.store(depth, Relaxed);
        if call & bits::WITHIN != 0 && !self.is_within() {
            self.within.store(depth, Relaxed);
        }
        let (meaning, runs) = (call & (bits::TIMED | bits::TRIGGERS), self.runs());
        if meaning == runs.last().map_or(bits::RECORD_RETURN, |run| run.bits.load(Relaxed)) {
            return true;
        }
        let Some(run) = self.runs.get(runs.len()) else { return false };
        // The last run has to stand for all deeper frames, so it may not fire anything.
        let fits = runs.len() + 1 < RUNS;
        run.from.store(depth, Relaxed);
        run.since.store(time, Relaxed);
        run.hit.store(0, Relaxed);
        run.bits.store(if fits { meaning } else { meaning & bits::TIMED }, Release);
        self.run_count.store(runs.len() as u32 + 1, Release);
        fits
    }

    /// The run that the innermost frame belongs to, and whether that frame is the run's first.
    pub fn innermost(&self) -> Option<(&Run, bool)> {
        self.runs().last().map(|run| (run, run.from.load(Relaxed) == self.depth.load(Relaxed)))
    }

    /// Closes the innermost frame.
    pub fn leave(&self) {
        if let Some((_, true)) = self.innermost() {
            self.run_count.store(self.runs().len().saturating_sub(1) as u32, Release);
        }
        let depth = self.depth.load(Relaxed);
        for mark in [&self.within, &self.suspect_depth] {
            if mark.load(Relaxed) == depth {
                mark.store(0, Relaxed);
            }
        }
        self.depth.store(depth.saturating_sub(1), Relaxed);
    }

    /// After `enter`: the function whose frames pile up, once there are too many.
    #[inline]
    pub fn culprit(&self, called: FunctionKey, tolerance: Tolerance) -> Option<FunctionKey> {
        let (depth, suspect_depth) = (self.depth.load(Relaxed), self.suspect_depth.load(Relaxed));
        let Tolerance { suspicion, proof } = tolerance;
        if depth < suspicion || (suspect_depth != 0 && depth < suspect_depth + proof) {
            return None;
        }
        if suspect_depth == 0 {
            let words = [called.module, called.name, called.arity.into()];
            self.suspect.iter().zip(words).for_each(|(held, word)| held.store(word, Relaxed));
            self.suspect_depth.store(depth, Relaxed);
            return None;
        }
        self.suspect_depth.store(0, Relaxed);
        let [module, name, arity] = self.suspect.each_ref().map(|word| word.load(Relaxed));
        Some(FunctionKey { module, name, arity: arity as u8 })
    }

    fn is_idle(&self) -> bool {
        self.depth.load(Relaxed) == 0
            && self.level.load(Relaxed) == 0
            && self.collecting.load(Relaxed) == 0
    }

    fn forget_frames(&self) {
        for field in [&self.run_count, &self.depth, &self.within, &self.suspect_depth] {
            field.store(0, Relaxed);
        }
    }

    fn reset(&self) {
        self.forget_frames();
        self.level.store(0, Relaxed);
        self.collecting.store(0, Relaxed);
    }
}

pub struct Processes {
    /// Zero is free.
    keys: Box<[AtomicU64]>,
    entries: Box<[Process]>,
}

impl Processes {
    pub fn new() -> Self {
        let keys = (0..CAPACITY).map(|_| AtomicU64::new(0)).collect();
        Processes { keys, entries: (0..CAPACITY).map(|_| Process::default()).collect() }
    }

    fn places(process: Word) -> impl Iterator<Item = usize> + Clone {
        let home = (process.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize;
        (home..home + WAYS).map(|place| place % CAPACITY)
    }

    #[inline]
    pub fn find(&self, process: Word) -> Option<(usize, &Process)> {
        let place =
            Self::places(process).find(|&place| self.keys[place].load(Acquire) == process)?;
        (process != 0).then(|| (place, &self.entries[place]))
    }

    /// An entry for a process that has none.
    pub fn claim(
        &self,
        process: Word,
        is_alive: impl Fn(Word) -> bool,
    ) -> Option<(usize, &Process)> {
        let take = |place: &usize, may_take: &dyn Fn(Word) -> bool| {
            let change = |holder| may_take(holder).then_some(process);
            self.keys[*place].fetch_update(AcqRel, Acquire, change).is_ok()
        };
        let mut places = Self::places(process).filter(|_| process != 0);
        let place =
            (places.clone().find(|place| take(place, &|holder| holder == 0))).or_else(|| {
                places.find(|place| take(place, &|holder| holder == 0 || !is_alive(holder)))
            })?;
        self.entries[place].reset();
        Some((place, &self.entries[place]))
    }

    /// Frees the entry if it has nothing left to say.
    pub fn tidy(&self, place: usize, process: Word) {
        if self.entries[place].is_idle() {
            self.free(place, process);
        }
    }

    fn free(&self, place: usize, process: Word) {
        let _ = self.keys[place].compare_exchange(process, 0, AcqRel, Relaxed);
    }

    /// It frees the entries of dead processes on the way.
    pub fn count_frames(&self, is_alive: impl Fn(Word) -> bool) -> OpenFrames {
        let mut frames = OpenFrames::default();
        for (_, process) in self.living(is_alive) {
            frames.total += u64::from(process.depth());
            frames.has_pile |= process.depth() >= Tolerance::USUAL.suspicion;
        }
        frames
    }

    /// Call this only while no call or return can come.
    pub fn forget_frames(&self) {
        self.living(|_| true).for_each(|(_, process)| process.forget_frames());
    }

    /// The entries of live processes. It frees those of dead ones on the way.
    pub fn living(
        &self,
        is_alive: impl Fn(Word) -> bool,
    ) -> impl Iterator<Item = (Word, &Process)> {
        let held =
            self.keys.iter().map(|key| key.load(Acquire)).enumerate().filter(|(_, key)| *key != 0);
        held.filter_map(move |(place, process)| {
            if is_alive(process) {
                return Some((process, &self.entries[place]));
            }
            self.free(place, process);
            None
        })
    }
}
