//! Has each scheduler take samples of itself, in the handler of the signal that its timers send it.
//!
//! The library is never unloaded, so the handler stays valid. All that it uses is in `SHARED`, which
//! it only ever tries to lock: with no luck, its CPU time goes to the thread's later samples.

use std::ffi::{c_int, c_void};
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};
use std::{mem, ptr};

use ferrotrace_stacks::{CodeMap, Memory, RawSample, Registers, SYSTEM_CALL};
use try_lock::TryLock;

use super::cpu;
use super::own_memory::OwnMemory;
use super::pacing::{Activity, Clock, Now, Pacing};
use super::refusal::Refusal;
use super::threads::{self, Scheduler, ThreadId, this_thread};
use super::timer::{SIGNAL, Timer};
use super::vm_layout::VmLayout;
use crate::vm::host::REGISTRY;
use crate::vm::posix::read_clock;

/// The handler takes about 25 KB. The VM's own stacks for signals can be as small as 8 KB.
const STACK_BYTES: usize = 128 << 10;
const GUARD_BYTES: usize = 64 << 10;
/// The samples that a thread can hold: a quarter of a second at the highest rate.
const QUEUE: usize = 256;
const FLAGS: c_int = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;

static SHARED: RwLock<Option<Shared>> = RwLock::new(None);
static HANDLER_TIME: AtomicU64 = AtomicU64::new(0);
/// Whether this copy of the library has installed its handler.
static IS_INSTALLED: AtomicBool = AtomicBool::new(false);

struct Shared {
    layout: VmLayout,
    code: Arc<CodeMap>,
    slots: Vec<SchedulerState>,
    /// The mean nanoseconds between two samples. At zero no timer runs.
    period: AtomicU64,
}

/// What the handler has for one scheduler.
struct SchedulerState {
    thread: ThreadId,
    scheduler: Scheduler,
    /// One for each [`Clock`]. The value of their signals is twice the slot's number, plus the clock's.
    timers: [Timer; 2],
    /// Whoever holds this lock may use the stack in it. A `Mutex` would not do: it can read
    /// thread-local data, whose first use on a thread allocates.
    inner: TryLock<LockedState>,
}

struct LockedState {
    stack: Stack,
    /// It never grows beyond the capacity that it is made with.
    queue: Vec<Taken>,
    pacing: Pacing,
    /// The CPU time of the samples that found the queue full.
    lost: u64,
}

/// A sample, and the CPU time that it stands for.
pub struct Taken {
    pub at: Instant,
    pub nanoseconds: u64,
    pub slot: usize,
    pub scheduler: Scheduler,
    pub raw: RawSample,
}

/// A mapping whose lowest part is a guard, at which an overflow would stop.
struct Stack(usize);

impl Stack {
    fn new() -> Option<Self> {
        let (size, flags) = (GUARD_BYTES + STACK_BYTES, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: it asks for new memory, at no particular address.
        let start = unsafe { libc::mmap(ptr::null_mut(), size, libc::PROT_NONE, flags, -1, 0) };
        let stack = (start != libc::MAP_FAILED).then(|| Stack(start.expose_provenance()))?;
        let (usable, access) =
            (start.wrapping_byte_add(GUARD_BYTES), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the range is inside the new mapping.
        (unsafe { libc::mprotect(usable, STACK_BYTES, access) } == 0).then_some(stack)
    }

    /// Runs `work` on this stack.
    ///
    /// # Safety
    /// Every signal is blocked. The kernel takes the thread's signal stack for unused meanwhile, and
    /// would put another signal's frame over the caller's.
    unsafe fn run(&mut self, mut work: &mut dyn FnMut()) {
        extern "C" fn enter(work: &mut &mut dyn FnMut()) {
            work();
        }
        // SAFETY: the stack's top is aligned to a page, and `&mut self` makes it ours alone.
        unsafe { cpu::call_on_stack(self.0 + GUARD_BYTES + STACK_BYTES, enter, &mut work) };
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and `run` borrows the stack for as long as it is in use.
        unsafe {
            libc::munmap(ptr::with_exposed_provenance_mut(self.0), GUARD_BYTES + STACK_BYTES)
        };
    }
}

impl SchedulerState {
    fn now(&self) -> Option<Now> {
        let cpu = read_clock(threads::clock(self.thread))?;
        Some(Now { wall: read_clock(libc::CLOCK_MONOTONIC)?, cpu })
    }

    /// Sets the timer of the clock that `pacing` has chosen, and stops that of the `earlier` one. A timer
    /// goes on at the plain period, so that a signal whose handler found a lock taken is not the last.
    fn set_timer(&self, pacing: &mut Pacing, earlier: Clock, wall: u64, period: u64) -> bool {
        let first = Duration::from_nanos(pacing.next_interval(wall, period));
        (earlier == pacing.clock || self.timers[earlier as usize].stop())
            && self.timers[pacing.clock as usize].set(first, Duration::from_nanos(period))
    }

    /// Has an idle thread sampled by the wall clock again, if it has begun to work.
    fn look(&self, pacing: &mut Pacing, period: u64) -> Option<()> {
        let wall = read_clock(libc::CLOCK_MONOTONIC)?;
        if period > 0 && pacing.is_due_for_a_look(wall) {
            pacing.on_look(self.now()?);
            if pacing.clock == Clock::Wall {
                self.set_timer(pacing, Clock::Cpu, wall, period);
            }
        }
        Some(())
    }
}

/// # Safety
/// The kernel calls it, with the signal's details and the interrupted registers, and with every signal
/// blocked, as `set_handler` asks.
unsafe extern "C" fn handler(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the caller's promise. A timer's signal has a value, and `errno` is this thread's.
    unsafe {
        if (*info).si_code != libc::SI_TIMER {
            return;
        }
        let (interrupted, result) = cpu::interrupted(&*context.cast());
        let errno = *libc::__errno_location();
        on_timer((*info).si_value().sival_ptr.addr(), interrupted, result);
        *libc::__errno_location() = errno;
    }
}

/// This part still runs on the thread's own signal stack, so it has few variables.
///
/// # Safety
/// Every signal is blocked.
unsafe fn on_timer(value: usize, interrupted: Registers, result: isize) -> Option<()> {
    let shared = SHARED.try_read().ok()?;
    let (shared, index) = (shared.as_ref()?, value / 2);
    // The signal may be from a timer of an earlier run, or of another library.
    let slot = shared.slots.get(index).filter(|slot| slot.thread == this_thread())?;
    let mut inner = slot.inner.try_lock()?;
    let LockedState { stack, queue, pacing, lost } = &mut *inner;
    let mut sample = || {
        let (at, clock, period) = (Instant::now(), pacing.clock, shared.period.load(Relaxed));
        // It may also have been on its way as its timer was stopped.
        let Some(now) = slot.now().filter(|_| period > 0 && value % 2 == clock as usize) else {
            slot.timers[value % 2].stop();
            return;
        };
        let nanoseconds =
            pacing.on_signal(now, activity(interrupted.pc, result, &shared.layout), period);
        if queue.len() == queue.capacity() {
            *lost += nanoseconds;
        } else if nanoseconds > 0 {
            let (mut raw, is_dirty) = (RawSample::default(), slot.scheduler == Scheduler::Dirty);
            shared.layout.capture(interrupted, is_dirty, &shared.code, &mut raw);
            // What Ferrotrace's own processes do is not the node's work.
            if !REGISTRY.is_hidden(raw.pid as u64) {
                queue.push(Taken { at, nanoseconds, slot: index, scheduler: slot.scheduler, raw });
            }
        }
        slot.set_timer(pacing, clock, now.wall, period);
        let after = read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(now.cpu);
        pacing.skip_to(after);
        HANDLER_TIME.fetch_add(after.saturating_sub(now.cpu), Relaxed);
    };
    // SAFETY: the caller's promise.
    unsafe { stack.run(&mut sample) };
    Some(())
}

/// A thread that the signal has woken is at the instruction for a system call, to make that again, or just
/// after it with `EINTR` as the result.
fn activity(pc: usize, result: isize, layout: &VmLayout) -> Activity {
    let is_syscall = |address| {
        let mut code = SYSTEM_CALL;
        OwnMemory.read(address, &mut code) == code.len() && code == SYSTEM_CALL
    };
    if result == -(libc::EINTR as isize) && is_syscall(pc.wrapping_sub(SYSTEM_CALL.len())) {
        if layout.running_process().is_some() { Activity::Disturbed } else { Activity::Asleep }
    } else if is_syscall(pc) {
        Activity::Asleep
    } else {
        Activity::Running
    }
}

pub fn handler_time() -> u64 {
    HANDLER_TIME.load(Relaxed)
}

fn our_handler() -> libc::sighandler_t {
    handler as *const () as libc::sighandler_t
}

fn present_action() -> libc::sigaction {
    // SAFETY: zeroes are a valid `sigaction`, and with no new action the call changes nothing.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(SIGNAL, ptr::null(), &mut action);
        action
    }
}

/// Whether another library has the signal, or has changed it while we sample. One that borrows it with
/// `signal()` gives our handler back without its flags.
pub fn is_taken() -> bool {
    let action = present_action();
    match action.sa_sigaction {
        libc::SIG_DFL | libc::SIG_IGN => IS_INSTALLED.load(Relaxed),
        other => other != our_handler() || action.sa_flags & FLAGS != FLAGS,
    }
}

/// Whether the samples are still coming. If not, this stops the timers: the session ends only when a
/// drain comes by, and that may be waiting for its file.
pub fn keep_running() -> bool {
    let is_taken = is_taken();
    if is_taken && let Ok(shared) = SHARED.try_read() {
        shared.iter().for_each(|shared| _ = shared.set_period(Duration::ZERO));
    }
    IS_INSTALLED.load(Relaxed) && !is_taken
}

fn set_handler(handler: libc::sighandler_t) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and ones a valid mask, which also has the signals that
    // `sigfillset` leaves to libc. The handler is ours or SIG_DFL. With SA_ONSTACK it never runs on
    // an Erlang stack, as the VM gives a signal stack to each thread that uses those. There it
    // takes some hundred bytes, beside the kernel's frame, before it goes over to a stack of ours.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handler;
        action.sa_flags = FLAGS;
        (&raw mut action.sa_mask).write_bytes(0xff, 1);
        libc::sigaction(SIGNAL, &action, ptr::null_mut()) == 0
    }
}

/// The handler and the timers, for as long as this lives. There may be only one at a time.
pub struct Signals(());

impl Shared {
    /// A slot that is locked is in its handler, and takes up the period there or at its next signal.
    fn set_period(&self, period: Duration) -> bool {
        let nanoseconds = period.as_nanos() as u64;
        self.period.store(nanoseconds, Relaxed);
        let set = |slot: &SchedulerState| match slot.inner.try_lock().zip(slot.now()) {
            Some((mut inner, now)) if nanoseconds > 0 => {
                let clock = inner.pacing.clock;
                slot.set_timer(&mut inner.pacing, clock, now.wall, nanoseconds)
            }
            None if nanoseconds > 0 => true,
            _ => slot.timers.iter().filter(|timer| !timer.stop()).count() == 0,
        };
        self.slots.iter().filter(|slot| !set(slot)).count() == 0
    }
}

fn change_shared<T>(change: impl FnOnce(&mut Option<Shared>) -> T) -> T {
    change(&mut SHARED.write().unwrap_or_else(PoisonError::into_inner))
}

impl Signals {
    /// No signal comes before `set_period`.
    pub fn start(
        layout: VmLayout,
        code: Arc<CodeMap>,
        schedulers: &[(ThreadId, Scheduler)],
    ) -> Result<Self, Refusal> {
        if is_taken() {
            return Err(Refusal::SignalTaken);
        }
        let slot = |(index, &(thread, scheduler)): (usize, &(ThreadId, Scheduler))| {
            let timers = [
                Timer::new(threads::clock(thread), thread, 2 * index + Clock::Cpu as usize)?,
                Timer::new(libc::CLOCK_MONOTONIC, thread, 2 * index + Clock::Wall as usize)?,
            ];
            let now = Now {
                wall: read_clock(libc::CLOCK_MONOTONIC)?,
                cpu: read_clock(threads::clock(thread))?,
            };
            // Waiting in system calls is what dirty NIFs are for.
            let (may_be_woken, seed) =
                (scheduler == Scheduler::Normal, RandomState::new().hash_one(thread));
            let pacing = Pacing::new(now, may_be_woken, seed);
            let inner = LockedState {
                stack: Stack::new()?,
                queue: Vec::with_capacity(QUEUE),
                pacing,
                lost: 0,
            };
            Some(SchedulerState { thread, scheduler, timers, inner: TryLock::new(inner) })
        };
        let slots = schedulers.iter().enumerate().map(slot).collect::<Option<_>>();
        let (slots, period) = (slots.ok_or(Refusal::NoTimers)?, AtomicU64::new(0));
        change_shared(|shared| *shared = Some(Shared { layout, code, slots, period }));
        let signals = Signals(());
        set_handler(our_handler()).then_some(()).ok_or(Refusal::SignalTaken)?;
        IS_INSTALLED.store(true, Relaxed);
        Ok(signals)
    }

    /// Zero stops the timers. False if the kernel refuses.
    pub fn set_period(&self, period: Duration) -> bool {
        let shared = SHARED.read().unwrap_or_else(PoisonError::into_inner);
        shared.as_ref().is_some_and(|shared| shared.set_period(period))
    }

    pub fn set_code(&self, code: Arc<CodeMap>) {
        let _old = change_shared(|shared| Some(mem::replace(&mut shared.as_mut()?.code, code)));
    }

    /// Moves the samples so far to `taken`, and gives the CPU time of those that were lost.
    pub fn collect(&self, taken: &mut Vec<Taken>) -> u64 {
        let shared = SHARED.read().unwrap_or_else(PoisonError::into_inner);
        let period = shared.as_ref().map_or(0, |shared| shared.period.load(Relaxed));
        let from_slot = |slot: &SchedulerState| {
            // The samples of a slot whose handler is at work come next time.
            let Some(mut inner) = slot.inner.try_lock() else { return 0 };
            slot.look(&mut inner.pacing, period);
            taken.append(&mut inner.queue);
            mem::take(&mut inner.lost)
        };
        shared.iter().flat_map(|shared| &shared.slots).map(from_slot).sum()
    }
}

/// Another library, or another copy of this one, can then take the signal.
impl Drop for Signals {
    fn drop(&mut self) {
        drop(change_shared(Option::take));
        IS_INSTALLED.store(false, Relaxed);
        if present_action().sa_sigaction == our_handler() {
            set_handler(libc::SIG_DFL);
        }
    }
}
