//! The memory of another process, opened for reading only.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use ferrotrace_stacks::Memory;

/// It stays that process's, also if another gets its id.
pub struct ForeignMemory(File);

impl ForeignMemory {
    /// Linux allows this to whoever may trace the process.
    pub fn open(pid: u32) -> io::Result<Self> {
        File::open(format!("/proc/{pid}/mem")).map(ForeignMemory)
    }
}

impl Memory for ForeignMemory {
    fn read(&self, address: usize, into: &mut [u8]) -> usize {
        self.0.read_at(into, address as u64).unwrap_or(0)
    }
}
