//! The table behind a tracer state: a recorder's id names a slot, and which use of it is meant.

use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::SystemTime;

use ferrotrace_format::Word;

use crate::capture::{Lane, Meter, Slot, Stopwatch, WordSet};
use crate::config::{Config, OpenError};
use crate::host::Host;
use crate::reason::Reason;
use crate::recorder::Recorder;
use crate::status::{Status, StatusWord};
use crate::sync::locked;
use crate::triggers::OpenFrames;

const SLOTS: usize = 64;
/// Lanes beyond the VM's threads, for the drain and for threads that nobody expected.
const SPARE_LANES: usize = 8;
/// With more return frames than this on the node, no function may go on piling them up.
const MAX_FRAMES: u64 = 250_000;

const UNNUMBERED: usize = usize::MAX;

thread_local!(static NUMBER: Cell<usize> = const { Cell::new(UNNUMBERED) });

/// Numbers threads from zero, in order of their first event.
#[inline(always)]
fn thread_number() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    NUMBER.with(|number| {
        if number.get() == UNNUMBERED {
            number.set(THREADS.fetch_add(1, Relaxed));
        }
        number.get()
    })
}

/// Every recorder of one VM.
pub struct Registry<H: 'static> {
    slots: [Slot<H>; SLOTS],
    /// For each slot: who is not traced, what it costs, its open return frames, and its recorder.
    hidden: [WordSet<32>; SLOTS],
    meters: [Meter; SLOTS],
    frames: [AtomicU64; SLOTS],
    recorders: [Mutex<Weak<Recorder<H>>>; SLOTS],
    /// A bit for each slot that was ever used.
    used: AtomicU64,
    generation: AtomicU64,
    /// Ferrotrace's own processes.
    ours: WordSet<1024>,
}

impl<H: Host> Registry<H> {
    /// A registry with no recorder, for a static.
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        let slots = [const {
            Slot {
                status: StatusWord(AtomicU64::new(0)),
                taken: AtomicBool::new(false),
                lanes: OnceLock::new(),
                writers: AtomicUsize::new(0),
            }
        }; SLOTS];
        Registry {
            slots,
            hidden: [const { WordSet::new() }; SLOTS],
            meters: [const { Meter::new() }; SLOTS],
            frames: [const { AtomicU64::new(0) }; SLOTS],
            recorders: [const { Mutex::new(Weak::new()) }; SLOTS],
            used: AtomicU64::new(0),
            generation: AtomicU64::new(0),
            ours: WordSet::new(),
        }
    }

    /// Starts a recorder. `threads` is how many can bring events, and the same at every call.
    pub fn open(
        &'static self,
        config: Config,
        threads: usize,
        host: H,
    ) -> Result<Arc<Recorder<H>>, OpenError> {
        let claims = |slot: &Slot<H>| slot.claim(threads + SPARE_LANES);
        let index = self.slots.iter().position(claims).ok_or(OpenError::TooMany)?;
        let slot = &self.slots[index];
        self.hidden[index].update(|_| false, config.hidden.as_deref().unwrap_or_default());
        self.used.fetch_or(1 << index, AcqRel);
        let id = self.next_generation() * SLOTS as u64 + index as u64;
        self.frames[index].store(0, Relaxed);
        let started = Recorder::start(slot, &self.meters[index], id, &config, threads, host);
        let recorder = Arc::new(started.inspect_err(|_| slot.release())?);
        *locked(&self.recorders[index]) = Arc::downgrade(&recorder);
        Ok(recorder)
    }

    /// Rises from the time in milliseconds. So an id differs from any small number that is given
    /// as a state by mistake, and from the ids of the library that an upgrade replaced.
    fn next_generation(&self) -> u64 {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        self.generation.fetch_max(now.max(1 << 32), AcqRel);
        self.generation.fetch_add(1, AcqRel)
    }

    #[inline]
    fn slot(&self, id: u64) -> &Slot<H> {
        &self.slots[id as usize % SLOTS]
    }

    /// `None` if there is no such recorder, or it has ended.
    #[inline]
    pub fn status(&self, id: u64) -> Option<Status> {
        self.slot(id).status.get(id)
    }

    /// Whether recorder `id` wants every event, with nothing to count or look up.
    #[inline(always)]
    pub fn wants_all(&self, id: u64) -> bool {
        let special = Status::SUSPENDED | Status::METERED | Status::HIDING | Status::HELD;
        self.slot(id).status.runs_without(id, special)
    }

    /// A short way for the commonest case of [`Self::wants`]: the recorder has a budget, the tracee is
    /// not hidden, and the callback is only counted. If this gives false, it has counted nothing.
    #[inline(always)]
    pub fn wants_untimed(&self, id: u64, tracee: Word) -> bool {
        let (thread, index) = (NUMBER.get(), id as usize % SLOTS);
        self.slots[index].status.runs_with(id, Status::METERED)
            && !self.ours.contains(tracee)
            && !self.hidden[index].contains(tracee)
            && self.meters[index].own_of_thread(thread).is_some_and(Stopwatch::count_untimed)
    }

    /// Whether recorder `id` looks at events at all.
    #[inline(always)]
    pub fn is_looking(&self, id: u64) -> bool {
        self.slot(id).status.runs_without(id, Status::NULL)
    }

    /// A thread's stopwatch, if recorder `id` has a budget.
    #[inline(always)]
    fn stopwatch(&self, id: u64, status: Status, thread: usize) -> Option<&Stopwatch> {
        let meter = Some(&self.meters[id as usize % SLOTS]).filter(|_| status.has(Status::METERED));
        meter?.of_thread(thread)
    }

    /// Whether recorder `id` wants to see an event of this tracee. `None` once it has ended.
    ///
    /// One with a budget sees even what it will not record, to learn where the time goes. So does any while
    /// `counts_spans`, as it may hold the pattern by which they are counted.
    #[inline(always)]
    pub fn wants(
        &self,
        id: u64,
        tracee: Word,
        is_call: impl FnOnce() -> bool,
        counts_spans: impl FnOnce() -> bool,
    ) -> Option<bool> {
        let status = self.status(id)?;
        let is_hidden = self.is_own(status, tracee)
            || status.has(Status::HIDING) && self.hidden[id as usize % SLOTS].contains(tracee);
        // No mute would save what hidden processes cost, so that is not counted.
        if is_hidden {
            return Some(false);
        }
        let is_open = !status.is_suspended() || status.has(Status::HAS_TRIGGERS);
        match self.stopwatch(id, status, thread_number()) {
            Some(stopwatch) => {
                stopwatch.count::<H>(is_call);
                Some(true)
            }
            None => Some(is_open && !status.has(Status::HELD) || counts_spans() && is_call()),
        }
    }

    /// Whether this is one of Ferrotrace's own processes, and the recorder hides those.
    #[inline]
    pub fn is_own(&self, status: Status, process: Word) -> bool {
        status.has(Status::HIDING) && self.ours.contains(process)
    }

    /// Counts the return frames of recorder `id`, and holds them against the bound for the whole
    /// node. Gives whether they are few enough for functions to have their results traced again.
    pub fn guard_frames(&self, id: u64) -> bool {
        let guard = |lane: &mut Lane<H>| {
            let OpenFrames { total, has_pile } = lane.count_frames();
            self.frames[id as usize % SLOTS].store(total, Relaxed);
            let of_each = self.running().map(|id| self.frames[id as usize % SLOTS].load(Relaxed));
            let on_node: u64 = of_each.sum();
            lane.set_crowded(on_node > MAX_FRAMES);
            !has_pile && on_node < MAX_FRAMES / 2
        };
        self.enter(id, guard).unwrap_or(false)
    }

    /// Runs `work` in a lane of recorder `id`, if that still exists.
    #[inline(always)]
    pub fn enter<T>(&self, id: u64, work: impl FnOnce(&mut Lane<H>) -> T) -> Option<T> {
        self.slot(id).enter(id, thread_number(), work)
    }

    /// The same, with the calling thread's stopwatch if the recorder has a budget.
    #[inline(always)]
    pub fn enter_metered<T>(
        &self,
        id: u64,
        status: Status,
        work: impl FnOnce(&mut Lane<H>, Option<&Stopwatch>) -> T,
    ) -> Option<T> {
        let thread = thread_number();
        let stopwatch = self.stopwatch(id, status, thread);
        self.slot(id).enter(id, thread, |lane| work(lane, stopwatch))
    }

    /// The ids of the recorders that take events. With none ever started, this is one load.
    pub fn running(&self) -> impl Iterator<Item = u64> {
        let used = (u64::BITS - self.used.load(Acquire).leading_zeros()) as usize;
        self.slots[..used].iter().filter_map(|slot| slot.status.running())
    }

    /// Adds one of Ferrotrace's own processes, which no hiding recorder sees.
    pub fn hide(&self, process: Word, is_alive: impl Fn(Word) -> bool) {
        self.ours.update(is_alive, &[process]);
    }

    /// Whether [`Self::hide`] has added the process.
    pub fn is_hidden(&self, process: Word) -> bool {
        self.ours.contains(process)
    }

    /// All that [`Self::hide`] has added, and not yet found dead.
    pub fn hidden_processes(&self) -> impl Iterator<Item = Word> {
        self.ours.members()
    }

    /// Ends every recorder.
    pub fn end_all(&self, reason: Reason) {
        let recorders = self.recorders.iter().filter_map(|recorder| locked(recorder).upgrade());
        recorders.for_each(|recorder| recorder.end(reason));
    }
}
