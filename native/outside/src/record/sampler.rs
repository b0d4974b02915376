//! The thread that samples one scheduler.
//!
//! It wakes at random intervals, so that work which a timer starts is seen in all of its phases. Each scheduler has
//! its own, because stopping a thread takes as long as that stays in a system call that cannot be interrupted.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use ferrotrace_format::records::SchedulerKind;
use ferrotrace_stacks::{CodeMap, Memory, RawSample, Registers, Thread, WORD, capture};

use crate::os::{self, ForeignMemory, OsThread};
use crate::vm::{Fields, Scheduler};

/// A scheduler that has nothing to do is looked at so many times less often.
const IDLE_FACTOR: u32 = 10;
/// A look that comes this long after it was due has waited for a core.
const LATE: Duration = Duration::from_millis(1);
/// So many looks wait to be taken. After that there are none, and the earlier ones stand for the time.
const MAX_WAITING: usize = 2000;

/// One look at a scheduler.
pub struct Tick {
    pub at: Instant,
    pub is_late: bool,
    /// The process that it ran: its pid, and its reductions as of when it got the scheduler.
    pub running: Option<(u64, u64)>,
    /// Whether its thread slept. If it has a sample then, that is of a native call which waits.
    pub is_asleep: bool,
    pub sample: Option<Box<RawSample>>,
    /// The thread's CPU time, if `running` is as it was at the last look.
    pub cpu_time: Option<u64>,
}

/// What the samplers of one VM have in common.
pub struct Shared {
    pub memory: Arc<ForeignMemory>,
    pub fields: Fields,
    pub code: Mutex<Arc<CodeMap>>,
    /// The mean time between two looks at a busy scheduler.
    pub period: Duration,
}

/// Its thread ends when this is dropped.
pub struct Sampler {
    pub scheduler: Scheduler,
    pub thread: OsThread,
    shared: Arc<Shared>,
    is_idle: AtomicBool,
    ticks: Mutex<Vec<Tick>>,
}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn run(sampler: &Weak<Sampler>) -> Option<()> {
    os::ask_for_prompt_waking();
    let mut last_running = None;
    loop {
        let interval = sampler.upgrade()?.next_interval();
        let due = Instant::now() + interval;
        thread::sleep(interval);
        let sampler = sampler.upgrade()?;
        if locked(&sampler.ticks).len() < MAX_WAITING {
            let mut tick = sampler.look(due)?;
            if std::mem::replace(&mut last_running, tick.running)
                .is_some_and(|last| tick.running == Some(last))
            {
                tick.cpu_time = sampler.thread.cpu_time();
            }
            locked(&sampler.ticks).push(tick);
        }
    }
}

impl Sampler {
    pub fn start(
        scheduler: Scheduler,
        thread: OsThread,
        shared: Arc<Shared>,
    ) -> io::Result<Arc<Self>> {
        let (is_idle, ticks) = Default::default();
        let sampler = Arc::new(Sampler { scheduler, thread, shared, is_idle, ticks });
        let weak = Arc::downgrade(&sampler);
        thread::Builder::new().name("sampler".into()).spawn(move || run(&weak))?;
        Ok(sampler)
    }

    pub fn period(&self) -> Duration {
        self.shared.period
    }

    pub fn set_idle(&self, is_idle: bool) {
        self.is_idle.store(is_idle, Relaxed);
    }

    /// The looks since the last call, the oldest first.
    pub fn take(&self) -> Vec<Tick> {
        std::mem::take(&mut locked(&self.ticks))
    }

    /// From half a period to one and a half.
    fn next_interval(&self) -> Duration {
        let factor = if self.is_idle.load(Relaxed) { IDLE_FACTOR } else { 1 };
        (self.shared.period * factor).mul_f64(0.5 + fastrand::f64())
    }

    fn running(&self) -> Option<(usize, (u64, u64))> {
        let Shared { memory, fields, .. } = &*self.shared;
        let address = self.scheduler.running(&**memory)?;
        let reductions = memory.word(address.wrapping_add(WORD * fields.reductions))?;
        Some((address, (memory.word(address)? as u64, reductions as u64)))
    }

    /// `None` once the scheduler's thread is gone.
    fn look(&self, due: Instant) -> Option<Tick> {
        let (at, state, is_dirty) =
            (Instant::now(), self.thread.state()?, self.scheduler.kind != SchedulerKind::Normal);
        let mut tick = Tick {
            at,
            is_late: at > due + LATE,
            running: None,
            is_asleep: state != 'R',
            sample: None,
            cpu_time: None,
        };
        let (Shared { memory, fields, code, .. }, mut raw) =
            (&*self.shared, Box::<RawSample>::default());
        let code = locked(code).clone();
        let mut take = |registers: Option<Registers>| {
            let (process, running) = self.running().unzip();
            if let Some(registers) = registers {
                capture(
                    Thread { registers, process, is_dirty },
                    &**memory,
                    &fields.layout,
                    &code,
                    &mut raw,
                );
            }
            (running, registers.is_some())
        };
        let is_taken;
        (tick.running, is_taken) = match state {
            // Another program may have the thread for a sample of its own just now.
            'R' => os::with_stopped(&self.thread, memory, &mut take).unwrap_or_else(|_| take(None)),
            'S' | 'D' if !is_dirty && self.running().is_some() => {
                take(self.thread.sleeping_registers())
            }
            'S' | 'D' => take(None),
            _ => (None, false),
        };
        tick.sample = is_taken.then_some(raw);
        Some(tick)
    }
}
