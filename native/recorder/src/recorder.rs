//! One trace, as its owner sees it: controls and counts. It outlives the recording.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::thread::Thread;
use std::time::Duration;

use ferrotrace_format::{FunctionKey, Keyed, Kind, Word};

use crate::config::Config;
use crate::lane::Counters;
use crate::names::Book;
use crate::registry::{Slot, Status};
use crate::ring::Ring;
use crate::tap::Tap;
use crate::{Host, locked};

/// Why a trace ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Reason {
    Stopped,
    MaxEvents,
    MaxTime,
    MaxBytes,
    MaxRate,
    Budget,
    OwnerDown,
    Cleared,
    /// The trace's process died, or the drain thread panicked.
    Crashed,
    /// The library was unloaded, or replaced by another.
    Unloaded,
    /// With the OS's error number.
    WriteError(i32),
}

impl Reason {
    const NAMED: [(Reason, &str); 10] = [
        (Reason::Stopped, "stopped"),
        (Reason::MaxEvents, "max_events"),
        (Reason::MaxTime, "max_time"),
        (Reason::MaxBytes, "max_bytes"),
        (Reason::MaxRate, "max_rate"),
        (Reason::Budget, "budget"),
        (Reason::OwnerDown, "owner_down"),
        (Reason::Cleared, "cleared"),
        (Reason::Crashed, "crashed"),
        (Reason::Unloaded, "unloaded"),
    ];

    /// As in a summary and in a file's end.
    pub fn name(self) -> &'static str {
        Self::NAMED
            .iter()
            .find(|(reason, _)| *reason == self)
            .map_or("write_error", |(_, name)| name)
    }

    /// The reverse of [`Self::name`].
    pub fn from_name(name: &str) -> Option<Self> {
        Self::NAMED.iter().find(|(_, known)| *known == name).map(|(reason, _)| *reason)
    }

    /// Never zero.
    fn code(self) -> i64 {
        match self {
            Reason::WriteError(number) => -i64::from(number.max(1)),
            _ => 1 + Self::NAMED.iter().take_while(|(reason, _)| *reason != self).count() as i64,
        }
    }

    fn from_code(code: i64) -> Option<Self> {
        match code {
            ..0 => Some(Reason::WriteError(-code as i32)),
            0 => None,
            _ => Some(Self::NAMED[code as usize - 1].0),
        }
    }
}

/// A trace's counts so far.
#[derive(Debug, Clone, Default)]
pub struct Stats {
    /// Events that were put in a block.
    pub accepted: u64,
    /// Events that a callback had to drop.
    pub refused: u64,
    /// Accepted events that have reached a destination.
    pub kept: u64,
    /// Accepted events that no destination took.
    pub lost: u64,
    /// Kept events that a rotation or the ring has given up since.
    pub overwritten: u64,
    /// Bytes written to files, or else held by the ring.
    pub bytes: u64,
    /// The files that exist, oldest first.
    pub files: Vec<PathBuf>,
    /// The nanoseconds that the ring spans.
    pub ring_span: Option<u64>,
    /// The times that per-process state or a trigger's action did not fit its table.
    pub untracked: u64,
    /// For the budget: calls of `enabled`, from an arbitrary start.
    pub callbacks: u64,
    /// For the budget: the bytes of events before compression.
    pub raw_bytes: u64,
    /// `None` while it runs.
    pub reason: Option<Reason>,
}

/// What a total is a count of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Counted {
    Function(FunctionKey),
    Tag(Kind),
}

/// A trace's recorder.
pub struct Recorder<H: 'static> {
    id: u64,
    pub(crate) slot: &'static Slot<H>,
    /// The VM's side of the trace.
    pub host: H,
    pub(crate) header: Keyed,
    pub(crate) clock: Mutex<[i64; 2]>,
    pub(crate) counters: Box<[Arc<Counters>]>,
    pub(crate) untracked: AtomicU64,
    /// The drain's part of the stats.
    pub(crate) drained: Mutex<Stats>,
    pub(crate) totals: Mutex<HashMap<Counted, u64>>,
    pub(crate) heat: Mutex<HashMap<Counted, u64>>,
    pub(crate) book: Mutex<Book>,
    pub(crate) ring: Option<Mutex<Ring>>,
    pub(crate) taps: Box<[Tap]>,
    pub(crate) thread: OnceLock<Thread>,
    reason: AtomicI64,
    sweep_wanted: AtomicBool,
    /// How many sweeps have begun and how many are done. The last leaves `u64::MAX` done.
    pub(crate) sweeps: Mutex<(u64, u64)>,
    pub(crate) swept: Condvar,
}

impl<H> Recorder<H> {
    pub(crate) fn new(slot: &'static Slot<H>, id: u64, config: &Config, host: H) -> Self {
        Recorder {
            id,
            slot,
            host,
            header: config.header.clone(),
            clock: Mutex::new(config.clock),
            counters: slot.lanes().iter().map(|_| Arc::default()).collect(),
            untracked: AtomicU64::new(0),
            drained: Mutex::default(),
            totals: Mutex::default(),
            heat: Mutex::default(),
            book: Mutex::default(),
            ring: config.ring.map(|bytes| Mutex::new(Ring::new(bytes, config.clock[0]))),
            taps: config.taps.iter().map(|&bytes| Tap::new(bytes)).collect(),
            thread: OnceLock::new(),
            reason: AtomicI64::new(0),
            sweep_wanted: AtomicBool::new(false),
            sweeps: Mutex::default(),
            swept: Condvar::new(),
        }
    }

    /// The tracer state that leads to this recorder.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Takes no more events, and has the drain finish. The first reason stands. Never waits.
    pub fn end(&self, reason: Reason) {
        let _ = self.reason.compare_exchange(0, reason.code(), AcqRel, Acquire);
        self.slot.update(self.id, |_| 0);
        self.wake();
    }

    /// As `end`, but a failure to write outranks whatever ended the trace before.
    pub(crate) fn fail(&self, error: &std::io::Error) {
        let reason = Reason::WriteError(error.raw_os_error().unwrap_or(libc::EIO));
        let _ =
            self.reason.fetch_update(AcqRel, Acquire, |code| (code >= 0).then_some(reason.code()));
        self.end(reason);
    }

    pub(crate) fn reason(&self) -> Option<Reason> {
        Reason::from_code(self.reason.load(Acquire))
    }

    #[inline]
    pub(crate) fn is_suspended(&self) -> bool {
        self.slot.flags(self.id).map(Status).is_none_or(Status::is_suspended)
    }

    /// Opens or closes the gate, given whether it was closed.
    pub fn set_suspended(&self, change: impl Fn(bool) -> bool) {
        let flag =
            |status: u64| u64::from(change(status & Status::SUSPENDED != 0)) * Status::SUSPENDED;
        self.slot.update(self.id, |status| status & !Status::SUSPENDED | flag(status));
    }

    /// While held, a recorder ignores every event, whatever its gate and triggers say.
    pub fn set_held(&self, held: bool) {
        self.slot.update(self.id, |status| {
            if held { status | Status::HELD } else { status & !Status::HELD }
        });
    }

    pub(crate) fn wake(&self) {
        self.thread.get().inspect(|thread| thread.unpark());
    }

    pub(crate) fn request_sweep(&self) {
        if !self.sweep_wanted.swap(true, AcqRel) {
            self.wake();
        }
    }

    pub(crate) fn is_sweep_wanted(&self) -> bool {
        self.sweep_wanted.load(Acquire)
    }

    /// Gives the sweep's number.
    pub(crate) fn begin_sweep(&self) -> u64 {
        let mut sweeps = locked(&self.sweeps);
        self.sweep_wanted.swap(false, AcqRel);
        sweeps.0 += 1;
        sweeps.0
    }

    pub(crate) fn finish_sweep(&self, number: u64) {
        locked(&self.sweeps).1 = number;
        self.swept.notify_all();
    }

    /// Waits until the destinations have every event from before this call, and of a trace that has
    /// ended, its end too. False on a timeout.
    pub fn flush(&self, timeout: Duration) -> bool {
        let sweeps = locked(&self.sweeps);
        // The drain reports the greatest number once it has finished.
        let begun = if self.reason().is_some() { u64::MAX - 1 } else { sweeps.0 };
        self.request_sweep();
        let waited = self.swept.wait_timeout_while(sweeps, timeout, |(_, done)| *done <= begun);
        waited.is_ok_and(|(_, result)| !result.timed_out())
    }

    /// The counts so far.
    pub fn stats(&self) -> Stats {
        // The drain's part first: it never runs ahead of the lanes' counts that are read after it.
        let drained = locked(&self.drained).clone();
        let sum = |part: fn(&Counters) -> &AtomicU64| {
            self.counters.iter().map(|c| part(c).load(Relaxed)).sum()
        };
        Stats {
            accepted: sum(|counters| &counters.accepted),
            refused: sum(|counters| &counters.refused),
            untracked: self.untracked.load(Relaxed),
            callbacks: self.slot.lanes().iter().map(|cell| cell.callbacks.load(Relaxed)).sum(),
            reason: self.reason(),
            ..drained
        }
    }

    /// Under `Detail::Count`, the totals up to the last sweep.
    pub fn totals(&self) -> Vec<(Counted, u64)> {
        locked(&self.totals).iter().map(|(&counted, &total)| (counted, total)).collect()
    }

    /// For a metered trace, the same for all that it has seen since this was last asked.
    pub fn take_heat(&self) -> Vec<(Counted, u64)> {
        locked(&self.heat).drain().collect()
    }

    /// Says what wall time a monotonic time was, after the VM's offset has changed.
    pub fn set_clock(&self, clock: [i64; 2]) {
        *locked(&self.clock) = clock;
    }

    /// Adds to what is known of a process.
    pub fn describe(&self, process: Word, known: Keyed) {
        locked(&self.book).describe(process, known);
    }

    /// The next bytes for a live reader, which are an ordinary trace.
    pub fn pull(&self, tap: usize) -> Option<Vec<u8>> {
        self.taps.get(tap)?.pull()
    }

    /// Frees what an ended trace still holds for its readers.
    pub fn release(&self) {
        self.taps.iter().for_each(|tap| while tap.pull().is_some() {});
        self.ring.as_ref().inspect(|ring| locked(ring).clear());
        *locked(&self.book) = Book::default();
    }
}

impl<H: Host> Recorder<H> {
    /// Up to `most` living processes that have come up in events and are not yet described.
    pub fn strangers(&self, most: usize) -> Vec<Word> {
        locked(&self.book).strangers(most, |process| self.host.is_alive(process))
    }

    /// The word's text, if it is an atom.
    pub(crate) fn text(&self, word: Word) -> String {
        let mut bytes = Vec::new();
        self.host.name(word, &mut bytes);
        let term = ferrotrace_format::external::parse(&bytes);
        term.ok().and_then(|term| term.as_atom().map(String::from)).unwrap_or_default()
    }
}
