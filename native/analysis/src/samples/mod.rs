//! Adds up the periodic records of processes, waits, levels, memory, spans and statistics.

mod activity;
mod gauge;
mod history;
mod levels;
mod memory;
mod memory_ranking;
mod processes;
mod spans;
mod statistics;
mod telling;
mod waits;

pub use activity::Activity;
pub use gauge::{Gauge, TimeSeries};
pub use history::{History, Rise};
pub use levels::{LevelSamples, Levels};
pub use memory::{Allocator, Memory, MemorySamples, ProcessMemory, TableMemory};
pub use memory_ranking::{MemoryRanking, NamedProcess, NamedTable};
pub use processes::{Load, ProcessSamples, TopProcess};
pub use spans::{SpanKey, SpanTotal, Spans, is_plumbing_library};
pub use statistics::{Statistics, StatsTotal};
pub use telling::telling_frames;
pub use waits::{Crowd, Look, Looks, WaitSamples};
