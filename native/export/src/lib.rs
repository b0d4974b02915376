//! A trace in the [`FORMATS`] of other tools, and as [`pictures`]. Only the command uses this crate.

#![forbid(unsafe_code)]

mod formats;
mod groups;
mod job;
pub mod pictures;
mod stacks;

pub use formats::FORMATS;
pub use job::{Format, Job, Written};
