//! Call trees, in which a server's work on a `gen` call stands under its caller.

mod builder;
mod completeness;
mod gen_calls;
mod node;
mod observer;

pub use builder::Trees;
pub use node::{Alike, NodeKind, TreeNode};
