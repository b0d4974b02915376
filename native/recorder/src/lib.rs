//! Records events where they happen, in fixed memory, and carries them to their destinations.
//!
//! A thread with an event takes a [`Lane`] of the trace's slot, appends to the lane's block, and
//! lets go. Full blocks pass through a pool to the trace's drain thread, which compresses them
//! and hands them to a file, a ring and live readers.
//!
//! What a callback can count on:
//! - It never waits. A lane is only ever tried; if another thread has it, the next one is taken.
//! - It never allocates or does I/O. With no free block, the event is dropped and counted.
//! - It cannot outlive its trace. The lane holds all that a callback touches, and a slot is used
//!   again only after each of its lanes was taken and emptied.
//!
//! The crate knows the VM only through [`Host`].

#![forbid(unsafe_code)]

mod clock;
mod config;
mod drain;
mod file;
mod lane;
mod limits;
mod names;
mod outlet;
mod pool;
mod processes;
mod recorder;
mod registry;
mod ring;
mod ring_file;
mod slot;
mod sync;
mod tap;
mod triggers;
mod watch;
mod word_set;

pub use config::{Config, Detail, FileConfig, OpenError, Rate, Rotation};
pub use lane::{Admission, Lane};
pub use recorder::{Counted, Reason, Recorder, Stats};
pub use registry::{Registry, Status};
pub use ring::Snapshot;
pub use triggers::{Condition, Gate, Trigger};
pub use watch::{Sighting, Verdict, bits};

use ferrotrace_format::{FunctionKey, Namer, Word};

/// The VM, as far as a recorder needs it.
pub trait Host: Namer + Send + Sync + 'static {
    /// The VM's monotonic time in nanoseconds. Asked only on the threads that bring events.
    fn now(&self) -> i64;
    /// A counter that is much cheaper to read than the time, where the machine has one.
    fn ticks(&self) -> Option<u64>;
    /// Whether the word is a pid.
    fn is_process(&self, word: Word) -> bool;
    /// Whether the process or port still exists.
    fn is_alive(&self, word: Word) -> bool;
    /// Tells the trace's process. Called on the drain thread only.
    fn notify(&self, notice: Notice);
}

/// What the trace's process has to know.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Notice {
    /// No more events are taken.
    Ended,
    /// Everything is written, and the recorder's memory and slot are free.
    Finished,
    /// A trigger with actions of its own fired. Triggers count from zero.
    Fired { trigger: usize, tracee: Word, time: i64 },
    /// This function's return frames pile up in one process.
    Frames(FunctionKey),
}

/// For the locks that callbacks never take. What they guard stays usable after a panic.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
