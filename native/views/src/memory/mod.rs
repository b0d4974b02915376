//! What grew: memory by kind, allocator, table and process.

#[cfg(feature = "full")]
mod as_json;
mod as_text;
mod report;
mod traces;

#[cfg(feature = "full")]
pub use as_json::as_json;
pub use as_text::as_text;
pub use report::Report;
pub use traces::{Memories, NOTHING};
