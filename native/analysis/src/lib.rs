//! Folds over the events of a trace, in bounded memory. `ferrotrace-views` shows the results.
//!
//! Each fold is a [`driver::Query`], which the [`driver::Driver`] runs over a source.

#![forbid(unsafe_code)]

pub mod calls;
pub mod driver;
pub mod messages;
pub mod replay;
pub mod requests;
pub mod samples;
pub mod stacks;
pub mod trees;
