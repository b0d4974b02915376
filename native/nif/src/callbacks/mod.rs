//! What runs in a traced process.
//!
//! Events enter at `entries`. They leave through `forward`, or through `record` into a recorder: by the short way
//! of `plain_call`, or taken apart as a `parsed_event`.

mod dirty;
pub mod entries;
pub mod following;
mod forward;
pub mod own_records;
mod parsed_event;
mod plain_call;
mod protected;
mod raw_event;
mod record;
pub mod reported;
pub mod tags;
