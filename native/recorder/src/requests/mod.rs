//! The requests that a trace is following, in a table of fixed size, and the bounds on each.
//!
//! A request is known by its entry process, whose pid is the label of its `seq_trace` token. When
//! that process begins another, the new one takes the place of the old.
//!
//! ```text
//! begin          entry call returns       quiet, or a bound is reached
//!   └── Running ──────┴──────── Returned ─────────┴── Over
//! ```
//!
//! Callbacks only count here, and read no clock for it. The trace's process calls
//! [`Requests::review`] at every tick, which applies the bounds on time.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicI64, AtomicU32, AtomicU64};
use std::sync::{PoisonError, RwLock};

use ferrotrace_format::{Word, follow};
use rustc_hash::FxHashSet;

const CAPACITY: usize = 4096;
/// The places where one request can be.
const WAYS: usize = 8;

/// So many of the processes that have last worked for a request are remembered.
const WORKERS: usize = 4;
/// After an entry call has raised, so many events of its process are taken, as they tend to have the stack.
const AFTERWORDS: i32 = 3;
/// A request that is younger than this is not worth a look at its stacks.
const YOUNG: i64 = 2_000_000;

/// The low bits of [`Request::state`].
const OVER: u64 = 0;
const RUNNING: u64 = 1;
const RETURNED: u64 = 2;
const PHASE: u64 = 3;

/// Which requests count towards the number that a trace is to follow.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs)]
pub enum Wanted {
    All,
    SlowerThan(i64),
    Exceptions,
}

/// Why a request is followed no further.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Bound {
    Hops,
    Events,
    Time,
    /// Its entry process was killed.
    Exit,
    /// The program has a `seq_trace` label of its own in it, so its messages do not carry ours.
    Label,
}

impl Bound {
    /// The `cause` of a `request_cut` record.
    pub fn name(self) -> &'static str {
        ["hops", "events", "time", "exit", "label"][self as usize]
    }
}

/// What an event does to the messages that are under way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Traffic {
    /// A message is sent that this node should see being received.
    Sent,
    /// Such a message is received.
    Received,
    /// A message is sent whose receipt may never be seen: an exit signal, or one to another node.
    Dispatched,
    /// Such a message is received.
    Arrived,
    /// The event is no message.
    None,
}

impl Traffic {
    /// Whether a message is sent.
    pub fn is_outgoing(self) -> bool {
        matches!(self, Traffic::Sent | Traffic::Dispatched)
    }
}

/// Whether an event is part of a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Entrance {
    /// It is.
    Admitted,
    /// It is not, or its request has been cut.
    Refused,
    /// It is the first that goes beyond a bound of this process's request. Zero stands for all
    /// the requests of other nodes.
    Cut(Word, Bound),
}

/// What has become of the requests.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Review {
    /// How many have begun since the start.
    pub begun: u64,
    /// How many of them were wanted, as far as that is known yet.
    pub wanted: u64,
    /// Whether one that was wanted is not over yet.
    pub is_waiting: bool,
    /// The entry processes of those that are over since the last review, and what cut each short.
    pub ended: Vec<(Word, Option<Bound>)>,
    /// Entry processes that no longer need their `send` flag.
    pub released: Vec<Word>,
}

#[derive(Default)]
struct Request {
    process: AtomicU64,
    /// The request's number above its phase. A review that is overtaken by a new request in the
    /// same place therefore changes nothing.
    state: AtomicU64,
    /// When the phase began.
    since: AtomicI64,
    events: AtomicU32,
    hops: AtomicU32,
    under_way: AtomicI32,
    /// The other processes that have last taken its messages, and the very last one to take any.
    workers: [AtomicU64; WORKERS],
    receiver: AtomicU64,
    afterwords: AtomicI32,
    is_cut: AtomicBool,
    has_other_label: AtomicBool,
    is_wanted: AtomicBool,
    is_flagged: AtomicBool,
    /// Set by each event, and cleared by each review.
    has_stirred: AtomicBool,
    stirred_at: AtomicI64,
}

impl Request {
    fn phase(&self) -> u64 {
        self.state.load(Acquire) & PHASE
    }

    fn change_phase(&self, from: u64, phase: u64) -> bool {
        self.state.compare_exchange(from, from & !PHASE | phase, AcqRel, Relaxed).is_ok()
    }

    /// Whether this may be the receipt of a message that was sent for the request.
    fn awaits(&self, traffic: Traffic) -> bool {
        traffic == Traffic::Arrived
            || traffic == Traffic::Received && self.under_way.load(Relaxed) > 0
    }

    fn note_receiver(&self, process: Word) {
        self.receiver.store(process, Relaxed);
        let is_known = self.workers.iter().any(|worker| worker.load(Relaxed) == process);
        if !is_known && process != self.process.load(Relaxed) {
            self.workers.iter().fold(process, |later, worker| worker.swap(later, Relaxed));
        }
    }

    fn count(&self, traffic: Traffic) -> Entrance {
        self.has_stirred.store(true, Relaxed);
        match traffic {
            Traffic::Sent => _ = self.under_way.fetch_add(1, Relaxed),
            Traffic::Received => _ = self.under_way.fetch_sub(1, Relaxed),
            _ => {}
        }
        let bound = if traffic.is_outgoing() && self.hops.fetch_add(1, Relaxed) >= follow::MAX_HOPS
        {
            Bound::Hops
        } else if self.events.fetch_add(1, Relaxed) >= follow::MAX_EVENTS {
            Bound::Events
        } else {
            return Entrance::Admitted;
        };
        match self.is_cut.swap(true, Relaxed) {
            true => Entrance::Refused,
            false => Entrance::Cut(self.process.load(Relaxed), bound),
        }
    }
}

/// All the requests of one trace.
pub struct Requests {
    table: Box<[Request]>,
    filter: Wanted,
    begun: AtomicU64,
    wanted: AtomicU64,
    /// The events of other nodes' requests since the last review.
    foreign_events: AtomicU32,
    /// The processes in which requests may begin, unless they may in all.
    entries: RwLock<Option<FxHashSet<Word>>>,
    has_entries: AtomicBool,
}

impl Requests {
    /// With no request.
    pub fn new(filter: Wanted) -> Self {
        let table = (0..CAPACITY).map(|_| Request::default()).collect();
        let (begun, wanted, foreign_events, entries, has_entries) = Default::default();
        Requests { table, filter, begun, wanted, foreign_events, entries, has_entries }
    }

    /// From now on, requests begin only in these processes.
    pub fn choose_entries(&self, processes: FxHashSet<Word>) {
        let earlier =
            self.entries.write().unwrap_or_else(PoisonError::into_inner).replace(processes);
        self.has_entries.store(true, Release);
        // Freeing it takes a while, in which no request could begin if the lock were still held.
        drop(earlier);
    }

    /// Whether a request may begin in this process. None does in the moment in which they are chosen anew.
    pub fn may_begin_in(&self, process: Word) -> bool {
        let is_chosen = |all: &FxHashSet<Word>| all.contains(&process);
        !self.has_entries.load(Acquire)
            || self.entries.try_read().is_ok_and(|all| all.as_ref().is_some_and(is_chosen))
    }

    fn places(&self, process: Word) -> impl Iterator<Item = &Request> + Clone {
        let home = (process.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize;
        (home..home + WAYS).map(|place| &self.table[place % CAPACITY])
    }

    fn find(&self, process: Word) -> Option<&Request> {
        self.places(process).find(|request| request.process.load(Acquire) == process)
    }

    /// Whether the process is inside an entry call that is being followed.
    pub fn is_running(&self, process: Word) -> bool {
        self.find(process).is_some_and(|request| request.phase() == RUNNING)
    }

    /// Takes a place whose request is over, or else the one whose entry call returned first.
    fn claim(&self, process: Word) -> Option<&Request> {
        let places = self.places(process).map(|request| (request.process.load(Acquire), request));
        let (holder, request) = places
            .filter(|(_, request)| request.phase() != RUNNING)
            .min_by_key(|(_, request)| (request.phase(), request.since.load(Relaxed)))?;
        request.process.compare_exchange(holder, process, AcqRel, Relaxed).ok().map(|_| request)
    }

    /// Only the process itself calls this. False if there is no room.
    pub fn begin(&self, process: Word, time: i64) -> bool {
        let Some(request) = self.find(process).or_else(|| self.claim(process)) else {
            return false;
        };
        request.since.store(time, Relaxed);
        request.events.store(0, Relaxed);
        request.hops.store(0, Relaxed);
        request.under_way.store(0, Relaxed);
        request.workers.iter().chain([&request.receiver]).for_each(|one| one.store(0, Relaxed));
        request.is_cut.store(false, Relaxed);
        request.has_other_label.store(false, Relaxed);
        request.is_wanted.store(false, Relaxed);
        let number = self.begun.fetch_add(1, Relaxed) + 1;
        request.state.store(number << 2 | RUNNING, Release);
        request.is_flagged.store(true, Release);
        true
    }

    /// The process has a label of the program's own. True the first time in an entry call of its.
    pub fn note_other_label(&self, process: Word) -> bool {
        let own = self.find(process).filter(|request| request.phase() == RUNNING);
        own.is_some_and(|request| !request.has_other_label.swap(true, Relaxed))
    }

    /// The process's entry call has returned or raised. Only the process itself calls this.
    pub fn finish(&self, process: Word, time: i64, has_raised: bool) {
        let Some(request) = self.find(process) else { return };
        let state = request.state.load(Acquire);
        if state & PHASE == RUNNING {
            let took = time - request.since.swap(time, Relaxed);
            request.has_stirred.store(true, Relaxed);
            request.afterwords.store(if has_raised { AFTERWORDS } else { 0 }, Relaxed);
            if request.change_phase(state, RETURNED) {
                self.judge(request, took, has_raised);
            }
        }
    }

    fn judge(&self, request: &Request, took: i64, has_failed: bool) {
        let is_wanted = match self.filter {
            Wanted::All => true,
            Wanted::SlowerThan(limit) => took > limit,
            Wanted::Exceptions => has_failed,
        };
        request.is_wanted.store(is_wanted, Relaxed);
        self.wanted.fetch_add(is_wanted.into(), Release);
    }

    /// Counts an event of `process`. `label` is the local pid in its token, if there is one.
    ///
    /// Whatever an entry process does inside its entry call is part of its request, even if it has
    /// lost its token. After that call it keeps the token, but what it begins is not.
    pub fn admit(&self, process: Word, label: Option<Word>, traffic: Traffic) -> Entrance {
        let own = self.find(process).filter(|request| match request.phase() {
            RETURNED if traffic == Traffic::None && request.afterwords.load(Relaxed) > 0 => {
                request.afterwords.fetch_sub(1, Relaxed) > 0
            }
            phase => phase == RUNNING,
        });
        let labelled = || {
            let request = self.find(label?).filter(|request| request.phase() != OVER)?;
            (label != Some(process) || request.awaits(traffic)).then_some(request)
        };
        match own.or_else(labelled) {
            Some(request) if !request.is_cut.load(Relaxed) => {
                if matches!(traffic, Traffic::Received | Traffic::Arrived) {
                    request.note_receiver(process);
                }
                request.count(traffic)
            }
            _ => Entrance::Refused,
        }
    }

    /// Counts an event of a request that began on another node. This node does not hear when those
    /// are over, so they share one allowance, which each review renews.
    pub fn admit_foreign(&self) -> Entrance {
        match self.foreign_events.fetch_add(1, Relaxed).cmp(&follow::MAX_EVENTS) {
            std::cmp::Ordering::Less => Entrance::Admitted,
            std::cmp::Ordering::Equal => Entrance::Cut(0, Bound::Events),
            std::cmp::Ordering::Greater => Entrance::Refused,
        }
    }

    /// The processes whose stacks are worth a look now: those at work on a request that goes on, and once after its
    /// reply those that have worked on it.
    pub fn processes(&self, now: i64) -> FxHashSet<Word> {
        let mut all = FxHashSet::default();
        for request in &self.table {
            match request.phase() {
                RUNNING if now - request.since.load(Relaxed) >= YOUNG => {
                    all.extend([&request.process, &request.receiver].map(|one| one.load(Relaxed)))
                }
                RETURNED if request.is_wanted.load(Relaxed) => {
                    all.extend(request.workers.iter().map(|one| one.swap(0, Relaxed)))
                }
                _ => {}
            }
        }
        all.remove(&0);
        all
    }

    /// Ends the requests whose time is up. One thread at a time calls this.
    pub fn review(&self, now: i64, is_alive: impl Fn(Word) -> bool) -> Review {
        self.foreign_events.store(0, Relaxed);
        let (begun, wanted) = (self.begun.load(Relaxed), self.wanted.load(Acquire));
        let mut review = Review { begun, wanted, ..Review::default() };
        for request in self.table.iter().filter(|request| request.phase() != OVER) {
            let (state, process) = (request.state.load(Acquire), request.process.load(Acquire));
            if request.has_stirred.swap(false, Relaxed) {
                request.stirred_at.store(now, Relaxed);
            }
            let elapsed = now - request.since.load(Relaxed);
            let is_quiet = now - request.stirred_at.load(Relaxed) >= follow::QUIET;
            let (is_over, bound) = match state & PHASE {
                RUNNING if !is_alive(process) => (true, Some(Bound::Exit)),
                RUNNING => (elapsed >= follow::MAX_RUNNING, Some(Bound::Time)),
                _ if elapsed >= follow::MAX_LINGERING => (true, (!is_quiet).then_some(Bound::Time)),
                _ => (is_quiet && request.under_way.load(Relaxed) <= 0, None),
            };
            if is_over && request.change_phase(state, OVER) {
                if state & PHASE == RUNNING {
                    self.judge(request, elapsed, bound == Some(Bound::Exit));
                }
                review.ended.push((process, bound));
            }
            let phase = request.phase();
            review.is_waiting |= phase == RETURNED && request.is_wanted.load(Relaxed);
            if phase != RUNNING && request.is_flagged.swap(false, AcqRel) && is_alive(process) {
                review.released.push(process);
            }
        }
        review
    }
}

#[cfg(test)]
mod tests;
