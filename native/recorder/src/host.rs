//! What a recorder asks of the VM, and what it tells the process that runs the trace.

use std::time::Duration;

use ferrotrace_format::{FunctionKey, Namer, Word};

/// The VM, as far as a recorder needs it.
pub trait Host: Namer + Send + Sync + 'static {
    /// The VM's monotonic time in nanoseconds. Asked only on the threads that bring events.
    fn now(&self) -> i64;
    /// A counter that is much cheaper to read than the time, where the machine has one.
    fn ticks(&self) -> Option<u64>;
    /// The CPU time that the calling thread has used, where the OS tells.
    fn thread_time() -> Option<Duration> {
        None
    }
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
