//! What a replay tells of calls: a row for each function, and each event's place among the open calls.

mod placement;
mod profile;

pub use placement::{Calls, Only, PlacedEvent, Placement};
pub use profile::{By, Profile, ProfileRow, RowKey};
