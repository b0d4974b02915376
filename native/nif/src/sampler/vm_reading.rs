//! What a scheduler last told of the VM, which the drain threads cannot ask themselves.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use ferrotrace_format::FunctionKey;
use ferrotrace_stacks::atom_index;

static LATEST: Mutex<Option<VmReading>> = Mutex::new(None);

#[derive(Clone, Copy)]
pub struct VmReading {
    pub at: Instant,
    vm_time: i64,
    atom_count: u64,
    purges: u64,
    /// When a purge of code was last noticed.
    pub purged_at: Option<Instant>,
}

/// Several traces tell, so a count may be older than the last. Neither ever falls.
pub fn take(vm_time: i64, atom_count: u64, purges: u64) {
    let mut new = VmReading { at: Instant::now(), vm_time, atom_count, purges, purged_at: None };
    let mut latest = LATEST.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(old) = *latest {
        (new.atom_count, new.purges) = (old.atom_count.max(atom_count), old.purges.max(purges));
        new.purged_at = if purges > old.purges { Some(new.at) } else { old.purged_at };
    }
    *latest = Some(new);
}

pub fn latest() -> Option<VmReading> {
    *LATEST.lock().unwrap_or_else(PoisonError::into_inner)
}

impl VmReading {
    pub fn vm_time(&self, at: Instant) -> i64 {
        let nanoseconds = |duration: Duration| duration.as_nanos() as i64;
        self.vm_time + nanoseconds(at.duration_since(self.at))
            - nanoseconds(self.at.duration_since(at))
    }

    /// Atoms are numbered from zero, and are never freed. So one below the count exists.
    pub fn knows(&self, function: FunctionKey) -> bool {
        let exists = |word| atom_index(word).is_some_and(|index| index < self.atom_count);
        exists(function.module) && exists(function.name)
    }
}
