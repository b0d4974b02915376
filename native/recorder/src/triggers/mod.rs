//! Triggers, `within` and return frames: all that decides an event's fate beside the limits.

pub mod bits;
mod processes;
#[cfg(test)]
mod tests;
mod trigger;
mod watch;

pub use bits::TriggerSet;
pub use processes::CAPACITY as PROCESS_PLACES;
pub use processes::OpenFrames;
pub use trigger::{Condition, Gate, Trigger};
pub use watch::FramePlace;
pub use watch::{Context, Verdict, Watch, WatchedEvent};
