//! What `pool` and `slot` synchronise with. tests/models.rs gives them loom's instead.

pub use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

pub use try_lock::{Locked, TryLock};

/// Lets the holder of a lock get on, after so many attempts at it.
pub fn pause(attempts: u32) {
    if attempts < 200 {
        std::hint::spin_loop()
    } else {
        std::thread::sleep(Duration::from_micros(50))
    }
}
