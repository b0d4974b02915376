//! Folds over the events of a trace, in bounded memory. `ferrotrace-views` shows the results.
//!
//! A [`Replay`] rebuilds each process's call stack, by the rules in `stack`, and tells an
//! [`Observer`] of each call's start and end. [`Profile`], [`Paths`], [`Trees`] and [`Calls`] are
//! such observers. It also adds up the samples that it passes, in [`Cpu`] and [`Leaders`].
//! [`Memory`] and [`requests`] need no replay.
//!
//! Missing events leave two things unknown. Without scheduling events, it is whether a process ran:
//! [`Spent::unknown`]. Without calls, it is which function it was in: [`Observer::unattributed`].

#![forbid(unsafe_code)]

mod calls;
mod caveats;
mod cpu;
mod gauge;
mod leaders;
mod lookahead;
mod memory;
pub mod messages;
mod mutes;
mod node;
mod observer;
mod paths;
mod process;
mod profile;
mod replay;
pub mod requests;
mod stack;
mod stack_update;
mod statistics;
mod step;
mod symbols;
mod trace;
mod track;
mod trees;

pub use calls::{Calls, Only, Placement};
pub use caveats::Caveats;
pub use cpu::{Cpu, Entry, Frame, SampledProcess, Weight};
pub use gauge::Gauge;
pub use leaders::{Leader, Leaders, Load, SCHEDULERS};
pub use lookahead::Lookahead;
pub use memory::{Allocator, Memory, ProcessMemory, Series, Table};
pub use node::{Alike, Node, What};
pub use observer::{Call, Done, Observer};
pub use paths::{Group, Leaf, Paths};
pub use process::{Process, Spent};
pub use profile::{By, Key, Profile, Row};
pub use replay::Replay;
pub use statistics::{Statistics, StatsRow};
pub use symbols::{FunctionId, Functions};
pub use trees::Trees;
