//! Explains a trace: what is wrong in it, what changed since another, and one page to share.
//!
//! A [`Survey`] reads the events once, in bounded memory. The rules in [`findings`], the [`page`] and
//! the [`diff`] all work from what it has gathered. The shell and the CLI both use this crate.

#![forbid(unsafe_code)]

mod collections;
mod crashes;
pub mod diff;
pub mod findings;
mod firings;
pub mod flame;
mod followed;
pub mod page;
mod slices;
mod survey;
mod timeline;

pub use survey::{Facts, NOTHING_TO_REPORT, Survey};
