//! All that is gathered from the events for the rules, the page and a diff.

mod collections;
mod crashes;
mod firings;
mod followed;
mod query;
mod slices;
mod timeline;

pub use collections::Collections;
pub use crashes::{Crash, CrashSource, Crashes};
pub use firings::Firings;
pub use followed::{Followed, STEP_ROOM};
pub use query::Evidence;
pub use slices::Slices;
pub use timeline::{Readings, Timeline};
