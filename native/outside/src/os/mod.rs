//! What Linux gives of another process.

mod memory;
mod permission;
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod ptrace;
#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
#[path = "ptrace_absent.rs"]
mod ptrace;
mod threads;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};

pub use self::memory::ForeignMemory;
pub use self::permission::explain_denial;
pub use self::ptrace::{IS_SUPPORTED, ask_for_prompt_waking};
pub use self::threads::OsThread;

/// Whoever has a thread of the VM stand still holds this for reading.
static STANDING_STILL: RwLock<()> = RwLock::new(());

/// Runs `work` while no thread of a VM stands still for a sample. A program that is told to stop, as by Ctrl-Z,
/// does so in here, or that thread would stand still with it.
pub fn between_samples<T>(work: impl FnOnce() -> T) -> T {
    let _alone = STANDING_STILL.write().unwrap_or_else(PoisonError::into_inner);
    work()
}

/// Has the thread stand still while `work` runs. That gets its registers, or `None` if it was asleep or just waking.
pub fn with_stopped<T>(
    thread: &OsThread,
    memory: &ForeignMemory,
    work: impl FnOnce(Option<ferrotrace_stacks::Registers>) -> T,
) -> std::io::Result<T> {
    let _shared = STANDING_STILL.read().unwrap_or_else(PoisonError::into_inner);
    ptrace::with_stopped(thread.id, memory, work)
}

pub fn folder_of(pid: u32) -> PathBuf {
    Path::new("/proc").join(pid.to_string())
}

/// The text of the process's `maps`, in which a path need not be UTF-8.
pub fn maps(pid: u32) -> String {
    String::from_utf8_lossy(&fs::read(folder_of(pid).join("maps")).unwrap_or_default()).into()
}

/// How many files it has open, and how many it may.
pub fn descriptors(pid: u32) -> Option<(usize, usize)> {
    let limits = fs::read_to_string(folder_of(pid).join("limits")).ok()?;
    let limit = limits.lines().find_map(|line| line.strip_prefix("Max open files"))?;
    let open = fs::read_dir(folder_of(pid).join("fd")).ok()?.count();
    Some((open, limit.split_whitespace().next()?.parse().ok()?))
}
