//! Events that are missing at one place of a trace.

/// Events dropped in a row.
#[derive(Clone, Copy)]
pub struct Gap {
    /// When the first of them happened.
    pub time: i64,
    pub count: u64,
    pub cause: GapCause,
}

/// Why events were dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GapCause {
    Buffer,
    MaxRate,
    MaxBytes,
    WriteError,
    SlowReader,
    /// Writing the event panicked.
    InternalError,
}

impl GapCause {
    /// As a gap record has it.
    pub fn name(self) -> &'static str {
        match self {
            GapCause::Buffer => "buffer",
            GapCause::MaxRate => "max_rate",
            GapCause::MaxBytes => "max_bytes",
            GapCause::WriteError => "write_error",
            GapCause::SlowReader => "slow_reader",
            GapCause::InternalError => "internal_error",
        }
    }
}
