//! Folds over the events of a trace, in bounded memory. The shell's views and the CLI's share them.
//!
//! A [`Replay`] rebuilds each process's call stack, by the rules in `stack`, and tells an
//! [`Observer`] of each call's start and end. [`Profile`], [`Paths`], [`Trees`] and [`Calls`] are
//! such observers. [`Memory`] needs no stacks.

#![forbid(unsafe_code)]

mod calls;
mod caveats;
mod label;
mod memory;
pub mod messages;
mod node;
mod observer;
mod paths;
mod process;
mod profile;
mod replay;
mod spelling;
mod stack;
mod survey;
mod symbols;
mod table;
pub mod text;
mod trees;
mod turn;

pub use calls::{Calls, Only, Placement};
pub use caveats::Caveats;
pub use label::Label;
pub use memory::{Allocator, Gauge, Memory, Series, Table};
pub use node::{Node, What};
pub use observer::{Call, Done, Observer};
pub use paths::{Leaf, Paths};
pub use process::{Process, Spent};
pub use profile::{By, Key, Profile, Row};
pub use replay::Replay;
pub use spelling::{Spelling, Syntax, elixir_alias};
pub use survey::Survey;
pub use symbols::{FunctionId, Functions};
pub use table::{Order, Top};
pub use trees::Trees;
