//! The commands that connect to running nodes.

mod controller;
mod cookie;
pub mod detached;
pub mod follow;
mod nodes;
mod options;
mod procs;
pub mod profile;
pub mod record;
mod results;
pub mod stats;

pub use nodes::Nodes;
