//! Rebuilds each process's call stack, by the rules in `stack`, and tells an [`Observer`] of each call's
//! start and end.
//!
//! Missing events leave two things unknown. Without scheduling events, it is whether a process ran:
//! [`TimeSplit::unknown`]. Without calls, it is which function it was in: [`Observer::unattributed`].

mod caveats;
mod lookahead;
mod mutes;
mod observer;
mod player;
mod process;
mod stack;
mod stack_update;
mod step;
mod symbols;
mod trace;
mod track;

pub use caveats::Caveats;
pub(crate) use mutes::Mutes;
pub use observer::{EndedCall, NewCall, Observer};
pub use player::Replay;
pub use process::{Process, TimeSplit};
pub(crate) use symbols::entry;
pub use symbols::{FunctionId, Functions};
