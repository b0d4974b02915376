//! The commands that connect to running nodes.

mod controller;
mod cookie;
pub mod detached;
pub mod dump;
mod erl_flags;
pub mod follow;
mod launch;
mod local_vm;
mod message;
mod nodes;
mod options;
mod outside;
mod printing;
mod procs;
pub mod profile;
pub mod record;
mod results;
mod runtime;
mod sampling;
mod session;
pub mod spans;
pub mod stats;

pub use launch::CommandFailed;
pub use local_vm::SeveralVms;
pub use nodes::Nodes;
