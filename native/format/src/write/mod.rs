//! Turns events into blocks, and blocks into files.

pub mod block_writer;
pub mod rewriter;
pub mod synthetic;
mod term_writer;
pub mod trace_writer;
