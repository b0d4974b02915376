//! Folds over the events of a trace, in bounded memory. The shell's views and the CLI's share them.

#![forbid(unsafe_code)]

mod calls;

pub use calls::{Calls, Only, Placement};
