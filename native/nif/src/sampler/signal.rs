//! Has each scheduler take samples of itself: a timer on its CPU clock sends it SIGPROF.
//!
//! The library is never unloaded, so the handler stays valid. All that it uses is in `SHARED`, which
//! it only ever tries to lock: with no luck, its CPU time goes to the thread's next sample.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};
use std::{mem, ptr};

use try_lock::TryLock;

use super::Refusal;
use super::capture::{RawSample, capture};
use super::code::CodeMap;
use super::layout::Layout;
use super::threads::{self, Scheduler, ThreadId};
use super::unwind::Registers;
use crate::posix::read_clock;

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
    layout: Layout,
    code: Arc<CodeMap>,
    seats: Vec<Seat>,
    timers: Vec<Timer>,
}

/// What the handler has for one scheduler.
struct Seat {
    thread: ThreadId,
    scheduler: Scheduler,
    /// Whoever holds this lock may use the stack in it. A `Mutex` would not do: it can read
    /// thread-local data, whose first use on a thread allocates.
    inner: TryLock<SeatInner>,
}

struct SeatInner {
    stack: Stack,
    /// It never grows beyond the capacity that it is made with.
    queue: Vec<Taken>,
    /// The thread's CPU time at its last sample.
    clock: u64,
    /// The CPU time of the samples that found the queue full.
    lost: u64,
}

/// A sample, and the CPU time that it stands for.
pub struct Taken {
    pub at: Instant,
    pub nanoseconds: u64,
    pub seat: usize,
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
        // SAFETY: the stack's top is aligned to a page, and `&mut self` makes it ours alone. `enter`
        // preserves r12, and cannot unwind, so `rsp` is restored.
        unsafe {
            std::arch::asm!("mov r12, rsp", "mov rsp, {top}", "call {enter}", "mov rsp, r12",
                top = in(reg) self.0 + GUARD_BYTES + STACK_BYTES, enter = sym enter,
                in("rdi") &raw mut work, out("r12") _, clobber_abi("C"));
        }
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

fn this_thread() -> ThreadId {
    // SAFETY: the call takes no argument, and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as ThreadId }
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
        let saved = &(*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs;
        let [pc, rsp, rbp, r13] = [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP, libc::REG_R13]
            .map(|name| saved[name as usize] as usize);
        let errno = *libc::__errno_location();
        on_timer((*info).si_value().sival_ptr.addr(), Registers { pc, rsp, rbp, r13 });
        *libc::__errno_location() = errno;
    }
}

/// This part still runs on the thread's own signal stack, so it has few variables.
///
/// # Safety
/// Every signal is blocked.
unsafe fn on_timer(index: usize, interrupted: Registers) -> Option<()> {
    let shared = SHARED.try_read().ok()?;
    let shared = shared.as_ref()?;
    // The signal may be from a timer of an earlier run, or of another library.
    let seat = shared.seats.get(index).filter(|seat| seat.thread == this_thread())?;
    let mut inner = seat.inner.try_lock()?;
    let SeatInner { stack, queue, clock, lost } = &mut *inner;
    let mut sample = || {
        let at = Instant::now();
        let now = read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(*clock);
        let nanoseconds = now.saturating_sub(mem::replace(clock, now));
        if queue.len() == queue.capacity() {
            *lost += nanoseconds;
            return;
        }
        let (mut raw, is_dirty) = (RawSample::default(), seat.scheduler == Scheduler::Dirty);
        capture(interrupted, is_dirty, &shared.layout, &shared.code, &mut raw);
        queue.push(Taken { at, nanoseconds, seat: index, scheduler: seat.scheduler, raw });
        let after = read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(now);
        HANDLER_TIME.fetch_add(after.saturating_sub(now), Relaxed);
    };
    // SAFETY: the caller's promise.
    unsafe { stack.run(&mut sample) };
    Some(())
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
        libc::sigaction(libc::SIGPROF, ptr::null(), &mut action);
        action
    }
}

/// Whether another library has SIGPROF, or has changed it while we sample. One that borrows it with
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
    // `sigfillset` leaves to libc. The handler is ours or SIG_IGN. With SA_ONSTACK it never runs on
    // an Erlang stack, as the VM gives a signal stack to each thread that uses those. There it
    // takes some hundred bytes, beside the kernel's frame, before it goes over to a stack of ours.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handler;
        action.sa_flags = FLAGS;
        (&raw mut action.sa_mask).write_bytes(0xff, 1);
        libc::sigaction(libc::SIGPROF, &action, ptr::null_mut()) == 0
    }
}

/// The kernel's id of a timer. The system calls are made directly, as libc's differ in what they take.
struct Timer(c_int);

impl Timer {
    fn new(thread: ThreadId, seat: usize) -> Option<Self> {
        let mut id: c_int = 0;
        // SAFETY: zeroes are a valid `sigevent`, and both pointers are to live values.
        let status = unsafe {
            let mut event: libc::sigevent = mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, libc::SIGPROF);
            event.sigev_notify_thread_id = thread;
            event.sigev_value.sival_ptr = ptr::without_provenance_mut(seat);
            libc::syscall(libc::SYS_timer_create, threads::clock(thread), &event, &mut id)
        };
        (status == 0).then(|| Timer(id))
    }

    fn set(&self, period: Duration) -> bool {
        let period =
            libc::timespec { tv_sec: period.as_secs() as _, tv_nsec: period.subsec_nanos().into() };
        let times = libc::itimerspec { it_interval: period, it_value: period };
        let no_old_times = ptr::null_mut::<libc::itimerspec>();
        // SAFETY: the timer is ours, and the pointer is to a live value.
        unsafe { libc::syscall(libc::SYS_timer_settime, self.0, 0, &times, no_old_times) == 0 }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: the timer is ours, and is deleted once.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.0) };
    }
}

/// The handler and the timers, for as long as this lives. There may be only one at a time.
pub struct Signals(());

impl Shared {
    fn set_period(&self, period: Duration) -> bool {
        self.timers.iter().filter(|timer| !timer.set(period)).count() == 0
    }
}

fn change_shared<T>(change: impl FnOnce(&mut Option<Shared>) -> T) -> T {
    change(&mut SHARED.write().unwrap_or_else(PoisonError::into_inner))
}

impl Signals {
    /// No signal comes before `set_period`.
    pub fn start(
        layout: Layout,
        code: Arc<CodeMap>,
        schedulers: &[(ThreadId, Scheduler)],
    ) -> Result<Self, Refusal> {
        if is_taken() {
            return Err(Refusal::SignalTaken);
        }
        let seat = |&(thread, scheduler): &(ThreadId, Scheduler)| {
            let clock = read_clock(threads::clock(thread))?;
            let inner = SeatInner {
                stack: Stack::new()?,
                queue: Vec::with_capacity(QUEUE),
                clock,
                lost: 0,
            };
            Some(Seat { thread, scheduler, inner: TryLock::new(inner) })
        };
        let timer = |(index, &(thread, _))| Timer::new(thread, index);
        let seats = schedulers.iter().map(seat).collect::<Option<_>>().ok_or(Refusal::NoTimers)?;
        let timers = schedulers.iter().enumerate().map(timer).collect::<Option<_>>();
        let timers = timers.ok_or(Refusal::NoTimers)?;
        change_shared(|shared| *shared = Some(Shared { layout, code, seats, timers }));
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
        let from_seat = |seat: &Seat| {
            // The samples of a seat whose handler is at work come next time.
            let Some(mut inner) = seat.inner.try_lock() else { return 0 };
            taken.append(&mut inner.queue);
            mem::take(&mut inner.lost)
        };
        shared.iter().flat_map(|shared| &shared.seats).map(from_seat).sum()
    }
}

/// A signal can still be on its way, and by default SIGPROF kills. So it is left ignored, which
/// also lets another library, or another copy of this one, take it.
impl Drop for Signals {
    fn drop(&mut self) {
        drop(change_shared(Option::take));
        IS_INSTALLED.store(false, Relaxed);
        if present_action().sa_sigaction == our_handler() {
            set_handler(libc::SIG_IGN);
        }
    }
}
