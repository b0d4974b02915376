//! Tries the sampler's system calls in a child process first, where a seccomp filter could kill for them.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fs, io, mem, ptr};

use ferrotrace_stacks::Memory;

use super::own_memory::OwnMemory;
use super::refusal::Refusal;
use super::threads;
use super::timer::Timer;

const STACK_BYTES: usize = 64 << 10;
/// Before this release of Linux, a process that is killed so takes all that share its memory along.
const SHARING_SINCE: [u32; 2] = [5, 16];
/// At a limit of one byte Linux writes no core dump, not even to a pipe.
const NO_DUMP: libc::rlimit = libc::rlimit { rlim_cur: 1, rlim_max: 1 };

/// A filter cannot be lifted, and a child inherits it, so a trial that has passed holds for good.
pub fn check() -> Result<(), Refusal> {
    static HAS_PASSED: AtomicBool = AtomicBool::new(false);
    let status = fs::read_to_string("/proc/self/status").or(Err(Refusal::MemoryUnreadable))?;
    let mode = status.lines().find_map(|line| line.strip_prefix("Seccomp:"));
    if HAS_PASSED.load(Relaxed) || mode.is_none_or(|mode| mode.trim() == "0") {
        return Ok(());
    }
    survives(read_memory).then_some(()).ok_or(Refusal::MemoryUnreadable)?;
    survives(use_timer).then_some(()).ok_or(Refusal::NoTimers)?;
    HAS_PASSED.store(true, Relaxed);
    Ok(())
}

fn read_memory() {
    let word = 0usize;
    OwnMemory.word((&raw const word).addr());
}

fn use_timer() {
    if let Some(timer) = Timer::new(libc::CLOCK_MONOTONIC, threads::this_thread(), 0) {
        timer.set(Duration::from_secs(60), Duration::ZERO);
    }
}

/// What a child is to try.
struct Trial {
    work: fn(),
    shares_memory: bool,
}

/// Copying the page tables of a big VM holds it up, so the child shares its memory where that is safe. It
/// then needs [`NO_DUMP`], as the other way to prevent a core dump would hold for the VM too.
fn can_share_memory() -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let numbers = release.split(['.', '-']).map(|number| number.parse::<u32>().unwrap_or(0));
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live value.
    unsafe { libc::getrlimit(libc::RLIMIT_CORE, &mut limit) };
    numbers.take(2).ge(SHARING_SINCE) && limit.rlim_max >= NO_DUMP.rlim_max
}

/// A core dump of the child would have all of the VM's memory.
///
/// # Safety
/// `trial` points at a [`Trial`] whose work is as safe in a child as in a signal handler.
unsafe extern "C" fn child(trial: *mut c_void) -> c_int {
    // SAFETY: the caller's promise. The limit is a live value, and both settings are this process's own.
    unsafe {
        let Trial { work, shares_memory } = *trial.cast::<Trial>();
        let status = match shares_memory {
            true => libc::setrlimit(libc::RLIMIT_CORE, &NO_DUMP),
            false => libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong),
        };
        if status == 0 {
            work();
        }
        status
    }
}

/// Whether a child comes through `work` alive. That neither allocates, locks nor panics.
fn survives(work: fn()) -> bool {
    let mut trial = Trial { work, shares_memory: can_share_memory() };
    let mut stack = vec![0u128; STACK_BYTES / size_of::<u128>()];
    let flags = libc::CLONE_VFORK | if trial.shares_memory { libc::CLONE_VM } else { 0 };
    // SAFETY: zeroes are a valid set of signals. With all signals blocked, the child runs none of the VM's
    // handlers. It has its own aligned stack, and this thread stands still until it has ended, so the stack
    // and `trial` outlive it. Its end sends no signal, which is why waiting needs `__WCLONE`.
    unsafe {
        let [mut all, mut before] = mem::zeroed::<[libc::sigset_t; 2]>();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let entry = mem::transmute::<unsafe extern "C" fn(_) -> _, extern "C" fn(_) -> _>(child);
        let top = stack.as_mut_ptr_range().end.cast();
        let (pid, mut status) = (libc::clone(entry, top, flags, (&raw mut trial).cast()), -1);
        while pid > 0
            && libc::waitpid(pid, &mut status, libc::__WCLONE) < 0
            && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
        {}
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        status == 0
    }
}
