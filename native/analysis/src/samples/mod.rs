//! Adds up the periodic records of processes, waits, levels, memory and statistics.

mod activity;
mod gauge;
mod history;
mod levels;
mod memory;
mod memory_ranking;
mod processes;
mod statistics;
mod waits;

pub use activity::Activity;
pub use gauge::{Gauge, TimeSeries};
pub use history::{History, Rise};
pub use levels::{LevelSamples, Levels};
pub use memory::{Allocator, Memory, MemorySamples, ProcessMemory, TableMemory};
pub use memory_ranking::{MemoryRanking, NamedTable};
pub use processes::{Load, ProcessSamples, TopProcess};
pub use statistics::{Statistics, StatsTotal};
pub use waits::{Crowd, Look, Looks, WaitSamples};
