//! Locks and atomics. tests/models.rs gives `pool`, `slot` and `status` loom's instead.

pub use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use try_lock::TryLock;

/// Lets the holder of a lock get on, after so many attempts at it.
pub fn pause(attempts: u32) {
    if attempts < 200 {
        std::hint::spin_loop()
    } else {
        std::thread::sleep(Duration::from_micros(50))
    }
}

/// For the locks that callbacks never take. What they guard stays usable after a panic.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
