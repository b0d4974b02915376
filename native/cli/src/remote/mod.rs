//! The commands that connect to running nodes.

mod controller;
pub mod cookie;
pub mod detached;
pub mod dump;
mod erl_flags;
pub mod feed;
pub mod follow;
mod launch;
mod local_vm;
mod message;
mod nodes;
pub mod options;
mod outside;
mod printing;
mod procs;
pub mod profile;
mod push;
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
pub use outside::Plan;
pub use sampling::Reach;
pub use session::{Loading, Request};
