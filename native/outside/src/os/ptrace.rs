//! Has one thread of another process stand still for a moment, and reads its registers.
//!
//! The thread is attached only for that moment. If this process is killed meanwhile, Linux detaches it, and it runs
//! on. A signal that it was about to take is never collected from the kernel, so it gets that in either case.

use std::ffi::{c_int, c_long};
use std::{io, mem, ptr};

use ferrotrace_stacks::{Memory, Registers, SYSTEM_CALL};

pub const IS_SUPPORTED: bool = true;

/// The system calls in which the VM's schedulers sleep.
const SLEEPING_CALLS: &[c_long] = &[
    libc::SYS_futex,
    libc::SYS_epoll_pwait,
    libc::SYS_ppoll,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_epoll_wait,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_poll,
];
/// The shortest time slice that Linux lets a thread ask for, in nanoseconds.
const SHORTEST_SLICE: u64 = 100_000;

/// A thread that stands still until this is dropped.
struct Stopped {
    thread: libc::pid_t,
    /// The signal that it has stopped to take, or zero.
    signal: c_int,
}

/// For the requests that take no address.
fn request(request: c_long, thread: libc::pid_t, data: c_int) -> io::Result<()> {
    // SAFETY: none of the requests that are made reads or writes this process's memory.
    let status = unsafe {
        libc::syscall(libc::SYS_ptrace, request, c_long::from(thread), 0, c_long::from(data))
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Gives the code and the status of what has happened to the thread.
fn wait(thread: libc::pid_t, flags: c_int) -> io::Result<(c_int, c_int)> {
    loop {
        // SAFETY: zeroes are a valid `siginfo_t`, and one that `waitid` has filled has a status.
        unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            if libc::waitid(libc::P_PID, thread as libc::id_t, &mut info, flags | libc::__WALL) == 0
            {
                return Ok((info.si_code, info.si_status()));
            }
        }
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
}

impl Stopped {
    /// It takes as long as the thread stays in a system call that cannot be interrupted.
    fn new(thread: libc::pid_t) -> io::Result<Self> {
        request(libc::PTRACE_SEIZE.into(), thread, 0)?;
        let mut stopped = Stopped { thread, signal: 0 };
        request(libc::PTRACE_INTERRUPT.into(), thread, 0)?;
        match wait(thread, libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT)? {
            // Any stop that is not for a signal has the number of an event above the lowest byte.
            (libc::CLD_TRAPPED, signal @ ..=0xff) => stopped.signal = signal,
            (libc::CLD_TRAPPED, _) => {}
            _ => return Err(io::Error::from_raw_os_error(libc::ESRCH)),
        }
        Ok(stopped)
    }

    fn saved_registers(&self) -> io::Result<libc::user_regs_struct> {
        // SAFETY: zeroes are valid registers, and the kernel writes no more of them than the length that it is given.
        unsafe {
            let mut saved: libc::user_regs_struct = mem::zeroed();
            let mut place =
                libc::iovec { iov_base: (&raw mut saved).cast(), iov_len: size_of_val(&saved) };
            let set = ptr::without_provenance_mut::<libc::c_void>(libc::NT_PRSTATUS as usize);
            match libc::ptrace(libc::PTRACE_GETREGSET, self.thread, set, &raw mut place) {
                0 => Ok(saved),
                _ => Err(io::Error::last_os_error()),
            }
        }
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        // Only a thread that is ending cannot be detached. Its process cannot end before it has been waited for.
        if request(libc::PTRACE_DETACH.into(), self.thread, self.signal).is_err() {
            let _ = wait(self.thread, libc::WEXITED);
        }
    }
}

/// Also the number of the system call, if the thread is at one.
#[cfg(target_arch = "x86_64")]
fn registers(saved: &libc::user_regs_struct) -> (Registers, c_long) {
    let [pc, sp, frame, process] =
        [saved.rip, saved.rsp, saved.rbp, saved.r13].map(|word| word as usize);
    (Registers { pc, sp, frame, process, ..Registers::default() }, saved.orig_rax as c_long)
}

#[cfg(target_arch = "aarch64")]
fn registers(saved: &libc::user_regs_struct) -> (Registers, c_long) {
    let [erlang_stack, process, frame, link] =
        [20, 21, 29, 30].map(|number| saved.regs[number] as usize);
    let (pc, sp) = (saved.pc as usize, saved.sp as usize);
    (Registers { pc, sp, frame, process, erlang_stack, link }, saved.regs[8] as c_long)
}

pub fn with_stopped<T>(
    thread: libc::pid_t,
    memory: &impl Memory,
    work: impl FnOnce(Option<Registers>) -> T,
) -> io::Result<T> {
    let stopped = Stopped::new(thread)?;
    let (registers, call) = registers(&stopped.saved_registers()?);
    let is_call =
        |address| memory.bytes(address, SYSTEM_CALL.len()).is_some_and(|code| code == SYSTEM_CALL);
    // It is just after the instruction, or at it to make the call again.
    let is_waking = SLEEPING_CALLS.contains(&call)
        && (is_call(registers.pc.wrapping_sub(SYSTEM_CALL.len())) || is_call(registers.pc));
    Ok(work((!is_waking).then_some(registers)))
}

/// From Linux 6.12 on, a thread with a short time slice gets a busy core as soon as it wakes. Otherwise it may wait
/// until the VM's thread has done its work, and then never sees that work. Earlier kernels ignore the slice.
pub fn ask_for_prompt_waking() {
    // SAFETY: zeroes are a valid `sched_attr`, and both calls keep within the size that they are given.
    unsafe {
        let (mut settings, size) =
            (mem::zeroed::<libc::sched_attr>(), size_of::<libc::sched_attr>());
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut settings, size, 0) == 0 {
            settings.sched_runtime = SHORTEST_SLICE;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const settings, 0);
        }
    }
}
