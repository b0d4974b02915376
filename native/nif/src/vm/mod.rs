//! What all parts of the library need of the VM and the OS.

pub mod atoms;
pub mod exit_reasons;
pub mod host;
pub mod node;
pub mod posix;
pub mod resource;
pub mod term_builder;
