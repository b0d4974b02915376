//! Time by stack. [`StackTimes`] holds it whatever its source, and every table, flame graph, diff and
//! export reads that.

mod calls;
mod frame;
mod query;
mod samples;
mod times;

pub use calls::{CallStacks, ProcessGroup};
pub use frame::StackFrame;
pub use query::{CallsAndSamples, StackSource};
pub use times::{NodeId, ROOT, SampledProcess, StackEntry, StackTimes, Unit, Weight};
