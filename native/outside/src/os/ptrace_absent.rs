//! What stands for `ptrace` on a platform where no VM is read from outside.

use std::io;

use ferrotrace_stacks::{Memory, Registers};

pub const IS_SUPPORTED: bool = false;

pub fn with_stopped<T>(
    _: i32,
    _: &impl Memory,
    _: impl FnOnce(Option<Registers>) -> T,
) -> io::Result<T> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn ask_for_prompt_waking() {}
