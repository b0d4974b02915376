//! Reads what a scheduler of the VM is running, from its registers and a [`Memory`].
//!
//! A [`CodeMap`] and a [`Layout`] are made beforehand. [`capture`] then copies the addresses of one
//! sample, and is safe to call in a signal handler. A [`SampleNamer`] later turns them into functions.
//! The crate calls neither the VM nor the OS, except to read the symbols in a library's file.

#![forbid(unsafe_code)]

mod code;
#[cfg(test)]
mod fake;
mod layout;
mod memory;
mod naming;
mod places;
mod raw_sample;
mod symbols;
mod tags;
mod x86_64;

pub use code::{CodeMap, Library};
pub use layout::{KnownProcess, Layout, PROCESS_WORDS};
pub use memory::{Memory, WORD};
pub use naming::{Sample, SampleNamer, SampledStack};
pub use places::Places;
pub use raw_sample::RawSample;
pub use tags::atom_index;
pub use x86_64::capture::{Thread, capture};
pub use x86_64::unwind::Registers;
