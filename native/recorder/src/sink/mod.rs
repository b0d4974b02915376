//! The destinations of a trace. Each is a [`Sink`], and [`Sinks`] hands every block to all of them.

mod background;
mod block;
mod definitions;
mod file;
mod live_queue;
mod metadata;
mod names;
mod receipt;
mod ring;
mod ring_file;
mod set;
mod snapshot;
mod stream;
mod traits;

pub use background::Background;
pub use block::EncodedBlock;
pub use file::{FileConfig, FileCounts, FileError, FileSink, Rotation};
pub use live_queue::LiveQueue;
pub use metadata::Metadata;
pub use receipt::Deliveries;
pub use ring::Ring;
pub use ring_file::RingFile;
pub use set::Sinks;
pub use snapshot::{Saved, Snapshot};
pub use stream::{Stream, StreamConfig};
pub use traits::{Ending, Sink};
