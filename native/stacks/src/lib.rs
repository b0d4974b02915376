//! Reads what a scheduler of the VM is running, from its registers and a [`Memory`].
//!
//! A [`CodeMap`] and a [`Layout`] are made beforehand. [`capture`] then copies the addresses of one
//! sample, and is safe to call in a signal handler. A [`SampleNamer`] later turns them into functions.
//! `x86_64` and `aarch64` have the same functions, for what depends on the CPU.
//! The crate calls neither the VM nor the OS, except to read the symbols in a library's file.

#![forbid(unsafe_code)]

// Its tests need no Arm CPU, so they run on any.
#[cfg(any(test, target_arch = "aarch64"))]
#[cfg_attr(not(target_arch = "aarch64"), allow(dead_code, unused_imports))]
mod aarch64;
mod capture;
mod code;
#[cfg(all(test, target_arch = "x86_64"))]
mod fake;
mod layout;
mod lines;
mod memory;
mod modules;
mod naming;
mod places;
mod raw_sample;
mod registers;
mod symbols;
mod tags;
mod threads;
mod unwind;
#[cfg(not(target_arch = "aarch64"))]
mod x86_64;

#[cfg(target_arch = "aarch64")]
use aarch64 as cpu;
pub use capture::{Thread, capture, capture_saved};
pub use code::{CodeMap, Library, Part};
pub use cpu::{SYSTEM_CALL, return_from_first_call};
pub use layout::{KnownProcess, Layout, PROCESS_WORDS};
pub use memory::{Memory, WORD};
pub use modules::{Module, ModuleTable};
pub use naming::{Sample, SampleNamer, SampledStack};
pub use places::Places;
pub use raw_sample::RawSample;
pub use registers::Registers;
pub use tags::{
    NIL, atom_index, boxed_address, function, is_local_pid, list_address, small_integer,
};
pub use threads::{scheduler_named, thread_kind};
#[cfg(not(target_arch = "aarch64"))]
use x86_64 as cpu;
