//! Reads any address of this OS process. The kernel does the copying, so a bad address gives an
//! error and no fault. A signal handler may use it.

use std::ffi::c_void;

use ferrotrace_stacks::{CodeMap, Memory};

pub struct OwnMemory;

impl Memory for OwnMemory {
    fn read(&self, address: usize, into: &mut [u8]) -> usize {
        let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        let remote = libc::iovec { iov_base: address as *mut c_void, iov_len: into.len() };
        // SAFETY: the kernel writes only to `into`, and checks the other address itself.
        let count = unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) };
        count.try_into().unwrap_or(0)
    }
}

/// Where this OS process has its code. `None` if its memory cannot be read.
pub fn code_map(earlier: Option<&CodeMap>) -> Option<CodeMap> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let code = CodeMap::read(&String::from_utf8_lossy(&maps), "/".as_ref(), &OwnMemory, earlier);
    code.library(address_in_vm()).is_some().then_some(code)
}

/// An address in the VM's executable.
pub fn address_in_vm() -> usize {
    (rustler::sys::enif_alloc_env as *const ()).addr()
}
