//! Explains a trace: what is wrong in it, and what has changed since another.
//!
//! [`Evidence`] is the query that reads the events, once and in bounded memory. The rules and the [`diff`]
//! work from that, and `ferrotrace-views` shows what they give.

#![forbid(unsafe_code)]

mod case;
mod commands;
pub mod diff;
pub mod evidence;
mod findings;
mod found;
mod rule;
mod rules;
pub mod scene;

pub use case::Case;
pub use evidence::Evidence;
pub use findings::{Finding, Findings, Unseen};
pub use rule::Doubt;
