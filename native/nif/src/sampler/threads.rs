//! The threads of this OS process, and their CPU clocks.

use std::fs;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::posix::read_clock;

pub type ThreadId = libc::pid_t;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scheduler {
    Normal,
    Dirty,
}

pub fn all() -> impl Iterator<Item = ThreadId> {
    let entries = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The thread's name without its number: `erts_poll` for `erts_poll_0`.
pub fn kind(thread: ThreadId) -> Option<Arc<str>> {
    let name = fs::read(format!("/proc/self/task/{thread}/comm")).ok()?;
    let is_numbering = |character: char| character.is_ascii_digit() || "_-\n".contains(character);
    Some(String::from_utf8_lossy(&name).trim_matches(is_numbering).into())
}

/// OTP 25 has the first name of each pair, cut to fit, and later releases the second.
pub fn scheduler(kind: &str) -> Option<Scheduler> {
    match kind {
        "scheduler" | "erts_sched" => Some(Scheduler::Normal),
        _ if kind.starts_with("dirty_cpu_") || kind == "erts_dcpus" => Some(Scheduler::Dirty),
        _ if kind.starts_with("dirty_io_") || kind == "erts_dios" => Some(Scheduler::Dirty),
        _ => None,
    }
}

/// The id of the thread's CPU clock, as Linux encodes it.
pub fn clock(thread: ThreadId) -> libc::clockid_t {
    !thread << 3 | 6
}

/// Follows the CPU time of the threads that are not sampled.
pub struct Others {
    sampled: Vec<ThreadId>,
    /// Each one's kind, and its CPU time at the last look.
    known: FxHashMap<ThreadId, (Arc<str>, u64)>,
}

impl Others {
    pub fn new(sampled: Vec<ThreadId>) -> Self {
        let mut others = Others { sampled, known: FxHashMap::default() };
        others.take_used();
        others
    }

    /// The nanoseconds that each kind of thread has used since the last call.
    pub fn take_used(&mut self) -> FxHashMap<Arc<str>, u64> {
        let (mut earlier, mut used) = (std::mem::take(&mut self.known), FxHashMap::default());
        for thread in all().filter(|thread| !self.sampled.contains(thread)) {
            let before = earlier.remove(&thread).or_else(|| Some((kind(thread)?, 0)));
            let Some(((kind, before), now)) = before.zip(read_clock(clock(thread))) else {
                continue;
            };
            *used.entry(kind.clone()).or_default() += now.saturating_sub(before);
            self.known.insert(thread, (kind, now));
        }
        used
    }
}
