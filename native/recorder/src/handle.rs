//! The little that lanes, triggers and sinks may do to their trace: end it, work its gate, and
//! wake its drain thread. None of it waits.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::thread::{self, Thread};

use crate::reason::Reason;
use crate::status::{Status, StatusWord};

pub struct Handle {
    id: u64,
    status: &'static StatusWord,
    /// The code of the reason why the trace ended, or zero while it runs.
    reason: AtomicI64,
    drain: OnceLock<Thread>,
    sweep_wanted: AtomicBool,
    /// Whether no lane has begun a block since the drain last asked.
    is_quiet: AtomicBool,
    untracked: AtomicU64,
}

impl Handle {
    pub fn new(id: u64, status: &'static StatusWord) -> Self {
        Handle {
            id,
            status,
            reason: AtomicI64::new(0),
            drain: OnceLock::new(),
            sweep_wanted: AtomicBool::new(false),
            is_quiet: AtomicBool::new(false),
            untracked: AtomicU64::new(0),
        }
    }

    /// The handle of a running trace that no registry knows.
    #[cfg(test)]
    pub fn detached() -> Self {
        let status = Box::leak(Box::new(StatusWord::default()));
        status.publish(1, 0);
        Handle::new(1, status)
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    /// Takes no more events, and has the drain finish. The first reason stands.
    pub fn end(&self, reason: Reason) {
        let _ = self.reason.compare_exchange(0, reason.code(), AcqRel, Acquire);
        self.status.retract(self.id);
        self.wake();
    }

    /// As `end`, but a failure to write outranks whatever ended the trace before.
    pub fn fail(&self, error: &std::io::Error) {
        let reason = Reason::WriteError(error.raw_os_error().unwrap_or(libc::EIO));
        let _ =
            self.reason.fetch_update(AcqRel, Acquire, |code| (code >= 0).then_some(reason.code()));
        self.end(reason);
    }

    /// `None` while the trace runs.
    pub fn reason(&self) -> Option<Reason> {
        Reason::from_code(self.reason.load(Acquire))
    }

    #[inline]
    pub fn is_suspended(&self) -> bool {
        self.status.get(self.id).is_none_or(Status::is_suspended)
    }

    pub fn is_held(&self) -> bool {
        self.status.get(self.id).is_some_and(|status| status.has(Status::HELD))
    }

    /// Opens or closes the gate, given whether it was closed.
    pub fn set_suspended(&self, change: impl Fn(bool) -> bool) {
        self.status.change_flag(self.id, Status::SUSPENDED, change);
    }

    pub fn set_flag(&self, flag: u64, on: bool) {
        self.status.change_flag(self.id, flag, |_| on);
    }

    /// Makes the calling thread the one that [`Self::wake`] wakes.
    pub fn become_drain(&self) {
        let _ = self.drain.set(thread::current());
    }

    pub fn wake(&self) {
        if let Some(drain) = self.drain.get() {
            drain.unpark();
        }
    }

    /// Says that a lane has begun a block, which wakes a drain that has found all quiet.
    #[inline]
    pub fn end_quiet(&self) {
        if self.is_quiet.load(Relaxed) && self.is_quiet.swap(false, AcqRel) {
            self.wake();
        }
    }

    /// Whether it has been quiet since the last call of this.
    pub fn expect_quiet(&self) -> bool {
        self.is_quiet.swap(true, AcqRel)
    }

    pub fn is_quiet(&self) -> bool {
        self.is_quiet.load(Acquire)
    }

    /// Asks the drain to collect what the lanes hold now, and not at its next round.
    pub fn request_sweep(&self) {
        if !self.sweep_wanted.swap(true, AcqRel) {
            self.wake();
        }
    }

    pub fn is_sweep_wanted(&self) -> bool {
        self.sweep_wanted.load(Acquire)
    }

    /// Gives whether there was one.
    pub fn take_sweep_request(&self) -> bool {
        self.sweep_wanted.swap(false, AcqRel)
    }

    /// Counts one thing that did not fit its table.
    pub fn count_untracked(&self) {
        self.untracked.fetch_add(1, Relaxed);
    }

    pub fn untracked(&self) -> u64 {
        self.untracked.load(Relaxed)
    }
}
