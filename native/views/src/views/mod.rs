//! Each command that shows a whole source is one file here, with a struct of options that is a [`crate::View`].

pub mod diff;
pub mod dump;
pub mod info;
pub mod memory;
pub mod overview;
pub mod processes;
pub mod report;
pub mod spans;
pub mod stats;
pub mod top;
