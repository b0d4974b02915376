//! Reads a running VM from another OS process, and writes the records that a trace inside it would.
//! docs/architecture.md has the method.
//!
//! Nothing is written to the VM's memory, and nothing runs in it. That memory changes while it is read, and may be
//! anything. So every address is read through [`ferrotrace_stacks::Memory`], and every walk has a bound.
//!
//! - `os` has what Linux gives: the memory, the threads, and their registers.
//! - `vm` finds the VM's tables in that memory, and reads one process.
//! - `record` samples the schedulers, looks at all processes, and writes the trace.

mod os;
mod record;
mod refusal;
mod vm;

pub use os::between_samples;
#[cfg(fuzzing)]
pub use record::read_all;
pub use record::{Attached, NewHeader, Options};
pub use refusal::Refusal;
#[cfg(fuzzing)]
pub use vm::Vm;
