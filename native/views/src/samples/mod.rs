//! CPU samples and process samples, as tables.

mod cpu;
mod cpu_table;
#[cfg(feature = "full")]
pub mod json;
mod notes;
mod overview;
mod processes;

pub use cpu::{CpuView, frame_name};
pub use cpu_table::{CpuKey, CpuRow, CpuTable, Grouping};
pub use overview::overview;
pub use processes::{Measure, NO_PROCESSES, ProcessRow, ProcessSamples, ProcessTable, whereabouts};
