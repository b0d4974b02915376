//! Makes a trace of a VM.
//!
//! Each scheduler has a thread here that samples it: `sampler`. One more thread does all else, in `session`. It names
//! and weighs those samples in `cpu`, and now and then takes a `census` of the processes, from which `leaders`,
//! `groups` and `waits` make their records.

mod census;
mod cpu;
#[cfg(fuzzing)]
mod fuzzing;
mod groups;
mod holds;
mod leaders;
mod sampler;
mod session;
mod terms;
mod waits;

#[cfg(fuzzing)]
pub use self::fuzzing::read_all;
pub use self::session::{Attached, NewHeader, Options};
