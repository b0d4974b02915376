//! All that is gathered from the events for the rules, the page and a diff.

mod collections;
mod crashes;
mod firings;
mod followed;
mod lines;
mod natives;
mod query;
mod reports;
mod slices;
mod timeline;

pub use collections::Collections;
pub use crashes::{Crash, CrashSource, Crashes};
pub use firings::Firings;
pub use followed::{Followed, STEP_ROOM, Share};
pub use lines::HotLines;
pub use natives::{Hold, Natives};
pub use query::Evidence;
pub use reports::Reason;
pub use slices::Slices;
pub use timeline::{Readings, Timeline};
