//! Shows a trace to people and to programs: as text, as JSON and as a page.
//!
//! The shell and the command both use this crate, so that each thing is worded once. Each of the
//! [`views`] shows a whole source once it is read, mostly as [`tables`]. [`events`] are shown as they are read.

#![forbid(unsafe_code)]

pub mod events;
pub mod json;
pub mod live;
pub mod notes;
pub mod page;
pub mod pprof;
pub mod stacks;
pub mod tables;
mod view;
pub mod views;

pub use view::{FunctionFilter, View};
