//! The one word that a callback reads to learn whether a recorder wants its event.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use crate::sync::AtomicU64;

/// A running recorder's flags.
#[derive(Clone, Copy)]
pub struct Status(u64);

impl Status {
    /// The gate is closed.
    pub(crate) const SUSPENDED: u64 = 1;
    /// Nothing is kept, counted or even looked at.
    pub(crate) const NULL: u64 = 2;
    /// The trace has a budget, so its cost is measured.
    pub(crate) const METERED: u64 = 4;
    /// Some processes are never traced.
    pub(crate) const HIDING: u64 = 8;
    /// Triggers have to see events even while the gate is closed.
    pub(crate) const HAS_TRIGGERS: u64 = 16;
    /// Nothing is recorded or shown to triggers: the trace's process is setting up or clearing up.
    pub(crate) const HELD: u64 = 32;
    /// Nothing is kept or counted, but costs are measured and return frames followed.
    pub(crate) const DISCARDING: u64 = 64;
    const RUNNING: u64 = 128;

    /// Whether any of these flags is set.
    #[inline(always)]
    pub(crate) fn has(self, flags: u64) -> bool {
        self.0 & flags != 0
    }

    /// Whether events are neither recorded nor shown to triggers, whatever the gate says.
    #[inline]
    pub fn ignores_events(self) -> bool {
        self.has(Self::HELD | Self::NULL | Self::DISCARDING)
    }

    /// Whether Ferrotrace's own records are kept.
    pub fn keeps_records(self) -> bool {
        !self.has(Self::NULL | Self::DISCARDING)
    }

    /// Whether the gate is closed.
    #[inline]
    pub fn is_suspended(self) -> bool {
        self.has(Self::SUSPENDED)
    }
}

/// A recorder's id above eight bits of flags. It is zero while no recorder takes events.
///
/// One recorder after another uses the same word, so every operation names the one that it means.
#[derive(Default)]
pub struct StatusWord(pub AtomicU64);

impl StatusWord {
    /// Makes recorder `id` take events.
    pub fn publish(&self, id: u64, flags: u64) {
        self.0.store(id << 8 | Status::RUNNING | flags, Release);
    }

    /// Makes recorder `id` take no more events.
    pub fn retract(&self, id: u64) {
        self.update(id, |_| 0);
    }

    /// Sets or clears a flag, given whether it was set.
    pub fn change_flag(&self, id: u64, flag: u64, change: impl Fn(bool) -> bool) {
        self.update(id, |old| if change(old & flag != 0) { old | flag } else { old & !flag });
    }

    fn update(&self, id: u64, change: impl Fn(u64) -> u64) {
        let _ = self.0.fetch_update(AcqRel, Acquire, |old| (old >> 8 == id).then(|| change(old)));
    }

    /// `None` unless recorder `id` takes events.
    #[inline]
    pub fn get(&self, id: u64) -> Option<Status> {
        let word = self.0.load(Acquire);
        (word >> 8 == id && word != 0).then_some(Status(word))
    }

    /// Whether recorder `id` takes events, and has none of these flags. It is one comparison, and
    /// does not look at the top eight bits of `id`.
    #[inline(always)]
    pub fn runs_without(&self, id: u64, flags: u64) -> bool {
        self.0.load(Acquire) & (!0 << 8 | Status::RUNNING | flags) == id << 8 | Status::RUNNING
    }

    /// The same for one that has all of these flags.
    #[inline(always)]
    pub fn runs_with(&self, id: u64, flags: u64) -> bool {
        let wanted = Status::RUNNING | flags;
        self.0.load(Acquire) & (!0 << 8 | wanted) == id << 8 | wanted
    }

    /// The id of the recorder that takes events, if there is one.
    pub fn running(&self) -> Option<u64> {
        Some(self.0.load(Acquire) >> 8).filter(|&id| id != 0)
    }
}
