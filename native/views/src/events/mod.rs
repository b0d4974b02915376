//! `print`: events as lines, calls as trees, and followed requests.
//!
//! A [`Listing`] is the query that chooses and arranges them, and a [`Layout`] writes each [`Entry`] that it gives.

mod branch;
mod describe;
mod entry;
mod filter;
mod json;
mod layout;
mod listing;
mod paint;
mod records;
mod request;
mod tree;

pub use describe::describe;
pub use entry::Entry;
pub use filter::{Filter, Tag, pattern};
pub use json::event_json;
pub use layout::Layout;
pub use listing::{Listing, ListingOptions};
pub use paint::{Colour, Painter};
pub use records::{record_text, total_text};
pub use request::request_json;
