//! The threads of this OS process, and their CPU clocks.

use std::fs;
use std::sync::Arc;

use ferrotrace_format::records::SchedulerKind;
use ferrotrace_stacks::{scheduler_named, thread_kind};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::vm::posix::read_clock;

pub type ThreadId = libc::pid_t;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scheduler {
    Normal,
    Dirty,
}

pub fn this_thread() -> ThreadId {
    // SAFETY: the call takes no argument, and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as ThreadId }
}

/// The oldest first.
fn all() -> impl Iterator<Item = ThreadId> {
    let entries = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn name(thread: ThreadId) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/self/task/{thread}/comm")).ok()?).into())
}

/// The oldest thread of each scheduler's name.
pub fn schedulers() -> Vec<(ThreadId, Scheduler)> {
    let mut names = FxHashSet::default();
    let as_scheduler = |thread| {
        let name = name(thread)?;
        let scheduler = match scheduler_named(&name)? {
            (SchedulerKind::Normal, _) => Scheduler::Normal,
            _ => Scheduler::Dirty,
        };
        names.insert(name).then_some((thread, scheduler))
    };
    all().filter_map(as_scheduler).collect()
}

/// The id of the thread's CPU clock, as Linux encodes it.
pub fn clock(thread: ThreadId) -> libc::clockid_t {
    !thread << 3 | 6
}

/// Follows the CPU time of the node's threads that are not sampled. Ferrotrace's own are left out.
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
            let before =
                earlier.remove(&thread).or_else(|| Some((thread_kind(&name(thread)?).into(), 0)));
            let Some(((kind, before), now)) = before.zip(read_clock(clock(thread))) else {
                continue;
            };
            if !kind.starts_with("ferrotrace") {
                *used.entry(kind.clone()).or_default() += now.saturating_sub(before);
            }
            self.known.insert(thread, (kind, now));
        }
        used
    }
}
