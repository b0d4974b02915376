//! The part of a recorder that runs in the callbacks: lanes, blocks, clock, limits and meter.

mod clock;
mod lane;
mod limits;
mod meter;
mod pool;
mod shared;
mod slot;
mod spare;
mod word_set;

pub use lane::{Admission, Importance, Lane, LaneRole, SweepResult};
pub use limits::{Limits, Rate};
pub use meter::{Meter, Stopwatch};
pub use pool::{Block, Pool};
pub use shared::{Counters, Detail, Selection, Shared};
pub use spare::RecordCopy;
pub use word_set::WordSet;

/// The place of one recorder in the registry.
pub type Slot<H> = slot::Slot<Lane<H>>;
