//! Adds up the periodic records of processes, memory and statistics.

mod gauge;
mod memory;
mod memory_ranking;
mod processes;
mod statistics;

pub use gauge::{Gauge, TimeSeries};
pub use memory::{Allocator, Memory, MemorySamples, ProcessMemory, TableMemory};
pub use memory_ranking::{MemoryRanking, NamedTable};
pub use processes::{Load, ProcessSamples, TopProcess};
pub use statistics::{Statistics, StatsTotal};
