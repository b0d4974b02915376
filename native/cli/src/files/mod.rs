//! The commands that read trace files. Each has only its flags here, from which it makes a view or a job.

pub mod diff;
pub mod export;
pub mod memory;
pub mod print;
pub mod processes;
pub mod report;
pub mod top;
