//! The instructions and registers that differ between CPUs.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::{call_on_stack, here, interrupted};
#[cfg(target_arch = "x86_64")]
pub use x86_64::{call_on_stack, here, interrupted};
