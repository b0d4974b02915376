//! Turns bytes into events in time order.
//!
//! A `Source` has a `Series` of files for each trace. That feeds a `Reader`, in which the `Deframer`
//! finds the frames and the `Timeline` merges their blocks.

pub mod block;
pub mod definitions;
mod deframer;
pub mod error;
pub mod event;
pub mod meta;
mod position;
pub mod reader;
pub mod series;
pub mod source;
pub mod symbol;
pub mod term_decoder;
mod timeline;
pub mod window;
