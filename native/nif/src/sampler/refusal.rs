//! Why the sampler declines to take stacks.

use rustler::NifUnitEnum;

/// `native/views/src/notes.rs` has a sentence for each.
#[derive(NifUnitEnum, Clone, Copy)]
#[rustler(encode)]
pub enum Refusal {
    MemoryUnreadable,
    UnknownVm,
    SignalTaken,
    NoTimers,
}
