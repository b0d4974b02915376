//! Records events where they happen, in fixed memory, and carries them to their destinations.
//!
//! A thread with an event takes a [`Lane`] of the trace's slot, appends to the lane's block, and
//! lets go. Full blocks pass through a pool to the trace's drain thread, which takes the secrets
//! out, compresses them and hands them to a file, a ring and live readers.
//!
//! What a callback can count on:
//! - It never waits. A lane is only ever tried; if another thread has it, the next one is taken.
//! - It never allocates or does I/O. With no free block, the event is dropped and counted.
//! - It cannot outlive its trace. The lane holds all that a callback touches, and a slot is used
//!   again only after each of its lanes was taken and emptied.
//!
//! Each part uses only those listed before it:
//!
//! 1. `host`, `handle`, `status` and their like: the VM, and the few controls that all parts share.
//! 2. `triggers`: which triggers an event fires, and whether it is recorded. And `statistics`,
//!    `spans` and `requests`.
//! 3. `capture`: lanes, blocks, the clock, the limits and the meter. Callbacks run this code and the above.
//! 4. `sink`: the destinations. They know nothing of `triggers` and `capture`.
//! 5. `feed`, `redaction`, `drain`, `recorder` and `registry`, which put these together.

#![forbid(unsafe_code)]

mod capture;
mod config;
mod cpu;
mod drain;
mod feed;
mod gap;
mod handle;
mod host;
mod reason;
mod recorder;
mod redaction;
mod registry;
mod requests;
mod sink;
mod spans;
mod statistics;
mod stats;
mod status;
mod sync;
mod triggers;

pub use capture::{Admission, Detail, Importance, Lane, Rate, Selection, Stopwatch};
pub use config::{Config, OpenError};
pub use feed::{Feed, FeedBlocks};
pub use host::{Host, Notice};
pub use reason::Reason;
pub use recorder::Recorder;
pub use redaction::{CodeFolder, Hint};
pub use registry::Registry;
pub use requests::{Bound, Entrance, Requests, Review, Traffic, Wanted};
pub use sink::{FileConfig, FileError, Rotation, Saved, Snapshot, StreamConfig};
pub use spans::{SPANS, SpanEnd, SpanName};
pub use statistics::{Addend, Counting, Muted, Row};
pub use stats::{Cost, Counted, MeterReading, Stats};
pub use status::Status;
pub use triggers::{
    Condition, FramePlace, Gate, OpenFrames, Trigger, TriggerSet, Verdict, WatchedEvent, bits,
};
