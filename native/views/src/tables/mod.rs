//! Results as rows, each both as text and as JSON. Several views can show the same table.

mod calls;
mod changes;
mod findings;
pub mod memory;
mod order;
mod processes;
mod samples;
mod spans;
mod stats;
mod waits;

pub use calls::CallTable;
pub use changes::{change_lines, changes_heading};
pub use findings::finding_lines;
pub use order::{Order, Selection};
pub use processes::{Measure, ProcessTable};
pub use samples::{CpuKey, CpuRow, CpuTable, Grouping};
pub use spans::{
    SpanChangeRow, SpanRow, leading_span_rows, service_text, span_change_lines, span_lines,
    span_notes, span_rows,
};
pub use stats::{StatsOrder, StatsTable};
pub use waits::{Link, WaitRow, wait_lines, wait_notes, wait_rows};
