//! The threads of another process, as `/proc` has them. None of this disturbs them.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use ferrotrace_stacks::Registers;

/// The unit of the times in `stat`.
const TICK_NANOSECONDS: u64 = 10_000_000;

/// One thread.
pub struct OsThread {
    /// As this process's namespace numbers it.
    pub id: i32,
    pub name: String,
    folder: PathBuf,
    /// It stays this thread's, also if another gets its id.
    stat: File,
}

impl OsThread {
    /// The ids of a process's threads, the oldest first.
    pub fn ids(pid: u32) -> Vec<i32> {
        let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    pub fn open(pid: u32, id: i32) -> Option<Self> {
        let folder = PathBuf::from(format!("/proc/{pid}/task/{id}"));
        let name = String::from_utf8_lossy(&fs::read(folder.join("comm")).ok()?).trim_end().into();
        Some(OsThread { id, name, stat: File::open(folder.join("stat")).ok()?, folder })
    }

    /// The fields of `stat` that follow the name, which may have any character.
    fn with_stat<T>(&self, read: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let mut buffer = [0; 512];
        let count = self.stat.read_at(&mut buffer, 0).ok()?;
        read(
            str::from_utf8(buffer[..count].rsplit(|&byte| byte == b')').next()?).ok()?.trim_start(),
        )
    }

    /// `R` if it runs or waits for a core, `S` or `D` if it sleeps, and `T` if it is stopped. `None` once it is gone.
    pub fn state(&self) -> Option<char> {
        self.with_stat(|fields| fields.chars().next())
    }

    /// In nanoseconds. A kernel without `CONFIG_SCHED_INFO` counts it only in ticks.
    pub fn cpu_time(&self) -> Option<u64> {
        let exact = fs::read_to_string(self.folder.join("schedstat")).ok();
        exact.and_then(|text| text.split(' ').next()?.parse().ok()).or_else(|| {
            let user_and_system = |fields: &str| {
                fields
                    .split(' ')
                    .skip(11)
                    .take(2)
                    .map(|ticks| ticks.parse::<u64>().ok())
                    .sum::<Option<u64>>()
            };
            Some(self.with_stat(user_and_system)? * TICK_NANOSECONDS)
        })
    }

    /// The two that Linux tells of a thread that sleeps. To ask for the others would wake it.
    pub fn sleeping_registers(&self) -> Option<Registers> {
        let text = fs::read_to_string(self.folder.join("syscall")).ok()?;
        let mut last = text
            .split_whitespace()
            .rev()
            .map(|word| usize::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        Some(Registers { pc: last.next()??, sp: last.next()??, ..Registers::default() })
    }
}
