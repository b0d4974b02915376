//! The header words of the kinds of term that are read straight from the heap.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// No header is all ones, so this matches no term.
pub(super) const NEVER: u64 = u64::MAX;

/// A header, or for binaries and funs its kind, as it is in use and as it was learnt.
pub(super) struct Learnt {
    pub name: &'static str,
    pub in_use: AtomicU64,
    pub learnt: AtomicU64,
}

impl Learnt {
    pub const fn new(name: &'static str) -> Self {
        Learnt { name, in_use: AtomicU64::new(NEVER), learnt: AtomicU64::new(NEVER) }
    }

    #[inline(always)]
    pub fn is(&self, header: u64) -> bool {
        self.in_use.load(Relaxed) == header
    }

    #[inline(always)]
    pub fn is_in_use(&self) -> bool {
        !self.is(NEVER)
    }

    /// Takes the header into use only if `holds` finds that reading by it is right. Callbacks may be
    /// running meanwhile, after a reload.
    pub fn learn(&self, header: Option<u64>, holds: impl FnOnce(u64) -> bool) {
        let header = header.filter(|&header| holds(header)).unwrap_or(NEVER);
        self.learnt.store(header, Relaxed);
        self.in_use.store(header, Relaxed);
    }
}
