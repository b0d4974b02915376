//! The kernel's timers, each of which sends the sampler's signal to one thread.

use std::ffi::c_int;
use std::time::Duration;
use std::{mem, ptr};

use super::threads::ThreadId;

/// The VM does not use it, and by default it is ignored. So a library that resets it does no harm.
pub const SIGNAL: c_int = libc::SIGURG;

/// The kernel's id of a timer. The system calls are made directly, as libc's differ in what they take.
pub struct Timer(c_int);

impl Timer {
    /// Its signals come with `value`. It is stopped at first.
    pub fn new(clock: libc::clockid_t, thread: ThreadId, value: usize) -> Option<Self> {
        let mut id: c_int = 0;
        // SAFETY: zeroes are a valid `sigevent`, and both pointers are to live values.
        let status = unsafe {
            let mut event: libc::sigevent = mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, SIGNAL);
            event.sigev_notify_thread_id = thread;
            event.sigev_value.sival_ptr = ptr::without_provenance_mut(value);
            libc::syscall(libc::SYS_timer_create, clock, &event, &mut id)
        };
        (status == 0).then(|| Timer(id))
    }

    /// It fires after `first`, and then after each `period`. A signal handler may call this.
    pub fn set(&self, first: Duration, period: Duration) -> bool {
        let [it_value, it_interval] = [first, period].map(|time| libc::timespec {
            tv_sec: time.as_secs() as _,
            tv_nsec: time.subsec_nanos().into(),
        });
        let (times, no_old_times) =
            (libc::itimerspec { it_interval, it_value }, ptr::null_mut::<libc::itimerspec>());
        // SAFETY: the timer is ours, and the pointer is to a live value.
        unsafe { libc::syscall(libc::SYS_timer_settime, self.0, 0, &times, no_old_times) == 0 }
    }

    pub fn stop(&self) -> bool {
        self.set(Duration::ZERO, Duration::ZERO)
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: the timer is ours, and is deleted once.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.0) };
    }
}
