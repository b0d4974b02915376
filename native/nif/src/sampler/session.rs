//! The node's one sampler. It runs while any trace subscribes, at the highest rate that one wants.
//!
//! It has no thread. Whichever trace's drain comes by names the samples, for all subscribers.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ferrotrace_stacks::{CodeMap, Places, Sample, SampleNamer};

use super::own_memory::{self, OwnMemory, address_in_vm};
use super::refusal::Refusal;
use super::signal::{self, Signals};
use super::threads::{self, Others};
use super::vm_layout::VmLayout;
use super::vm_reading;

/// How often the other threads' clocks are read.
const OTHERS_INTERVAL: Duration = Duration::from_secs(1);
/// How often the map of code is read again: at the least, and at the most.
const REMAP_INTERVAL: Duration = Duration::from_secs(10);
const REMAP_PAUSE: Duration = Duration::from_millis(200);
/// What waits for a subscriber whose drain is stuck is bounded. The rest counts as lost.
const MAX_WAITING: usize = 20_000;

static SESSION: Mutex<Option<Session>> = Mutex::new(None);

/// Whose CPU time it is.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Spender {
    /// The scheduler with this number among all that are sampled.
    Scheduler(usize),
    /// The threads of this kind, which are not sampled.
    Threads(Arc<str>),
    /// Schedulers whose samples found no room.
    Lost,
}

#[derive(Clone)]
pub struct Usage {
    pub at: Instant,
    pub named_at: Instant,
    pub nanoseconds: u64,
    pub spender: Spender,
    pub sample: Option<Arc<Sample>>,
}

struct Subscriber {
    id: u64,
    period: Duration,
    waiting: Vec<Usage>,
    lost: u64,
}

struct Session {
    signals: Signals,
    layout: VmLayout,
    code: Arc<CodeMap>,
    mapped_at: Instant,
    is_map_lacking: bool,
    places: Places,
    /// The last purge of code that `places` has been told of.
    purged_at: Option<Instant>,
    others: Others,
    others_read_at: Instant,
    subscribers: Vec<Subscriber>,
}

/// A session whose signal another library has taken ends here. `ferrotrace_cpu` goes on with estimates.
fn session() -> MutexGuard<'static, Option<Session>> {
    let mut session = SESSION.lock().unwrap_or_else(PoisonError::into_inner);
    session.take_if(|_| signal::is_taken());
    session
}

impl Session {
    fn start(layout: VmLayout, code: Arc<CodeMap>) -> Result<Self, Refusal> {
        let schedulers = threads::schedulers();
        if schedulers.is_empty() {
            return Err(Refusal::UnknownVm);
        }
        Ok(Session {
            signals: Signals::start(layout, code.clone(), &schedulers)?,
            layout,
            code,
            mapped_at: Instant::now(),
            is_map_lacking: false,
            places: Places::new(address_in_vm()),
            purged_at: None,
            others: Others::new(schedulers.iter().map(|&(thread, _)| thread).collect()),
            others_read_at: Instant::now(),
            subscribers: Vec::new(),
        })
    }

    fn set_timers(&self) -> bool {
        let shortest = self.subscribers.iter().map(|subscriber| subscriber.period).min();
        self.signals.set_period(shortest.unwrap_or_default())
    }

    fn distribute(&mut self, reads_others: bool) {
        let mut taken = Vec::new();
        let lost = self.signals.collect(&mut taken);
        self.is_map_lacking |= taken.iter().any(|taken| taken.raw.is_off_the_map);
        self.remap_if_due();
        taken.sort_by_key(|taken| taken.at);
        let purged_at = vm_reading::latest().and_then(|reading| reading.purged_at);
        self.places.begin_round(std::mem::replace(&mut self.purged_at, purged_at) != purged_at);
        let mut namer = SampleNamer {
            memory: &OwnMemory,
            places: &mut self.places,
            layout: &self.layout.process,
            code: &self.code,
        };
        let mut usages = Vec::from_iter(taken.iter().map(|taken| {
            let sample = namer.name(&taken.raw, taken.scheduler == threads::Scheduler::Dirty);
            let (spender, sample) = (Spender::Scheduler(taken.slot), Some(Arc::new(sample)));
            Usage {
                at: taken.at,
                named_at: Instant::now(),
                nanoseconds: taken.nanoseconds,
                spender,
                sample,
            }
        }));
        if reads_others || self.others_read_at.elapsed() >= OTHERS_INTERVAL {
            let at = Instant::now();
            self.others_read_at = at;
            usages.extend(self.others.take_used().into_iter().map(|(kind, nanoseconds)| Usage {
                at,
                named_at: at,
                nanoseconds,
                spender: Spender::Threads(kind),
                sample: None,
            }));
        }
        for subscriber in &mut self.subscribers {
            subscriber.lost += lost;
            if subscriber.waiting.len() < MAX_WAITING {
                subscriber.waiting.extend_from_slice(&usages);
            } else {
                subscriber.lost += usages.iter().map(|usage| usage.nanoseconds).sum::<u64>();
            }
        }
    }

    /// The JIT maps more memory, and NIFs come and go.
    fn remap_if_due(&mut self) {
        if self.mapped_at.elapsed() < if self.is_map_lacking { REMAP_PAUSE } else { REMAP_INTERVAL }
        {
            return;
        }
        if let Some(code) = own_memory::code_map(Some(&self.code)) {
            self.code = Arc::new(code);
            self.signals.set_code(self.code.clone());
        }
        (self.mapped_at, self.is_map_lacking) = (Instant::now(), false);
    }
}

/// The sampler stops when the last of these is dropped.
pub struct Subscription(u64);

impl Subscription {
    pub fn new(layout: VmLayout, code: Arc<CodeMap>, period: Duration) -> Result<Self, Refusal> {
        let mut place = session();
        let session = match place.take() {
            Some(running) => place.insert(running),
            None => place.insert(Session::start(layout, code)?),
        };
        session.distribute(true);
        static SUBSCRIBED: AtomicU64 = AtomicU64::new(0);
        let id = SUBSCRIBED.fetch_add(1, Relaxed);
        session.subscribers.push(Subscriber { id, period, waiting: Vec::new(), lost: 0 });
        let has_timers = session.set_timers();
        drop(place);
        Some(Subscription(id)).filter(|_| has_timers).ok_or(Refusal::NoTimers)
    }

    /// All since the last call, oldest first. With `is_urgent`, other threads' time is up to date too.
    pub fn take(&self, is_urgent: bool) -> Vec<Usage> {
        let mut session = session();
        let Some(session) = session.as_mut() else { return Vec::new() };
        session.distribute(is_urgent);
        let own = session.subscribers.iter_mut().find(|subscriber| subscriber.id == self.0);
        let Some(Subscriber { waiting, lost, .. }) = own else { return Vec::new() };
        if *lost > 0 {
            let (at, nanoseconds) = (Instant::now(), std::mem::take(lost));
            waiting.push(Usage {
                at,
                named_at: at,
                nanoseconds,
                spender: Spender::Lost,
                sample: None,
            });
        }
        std::mem::take(waiting)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut place = session();
        if let Some(session) = place.as_mut() {
            session.subscribers.retain(|subscriber| subscriber.id != self.0);
            session.set_timers();
        }
        place.take_if(|session| session.subscribers.is_empty());
    }
}
