//! The bounds on a followed request. The recorder keeps to them, and a reader counts on them.

/// The most messages and spawns.
pub const MAX_HOPS: u32 = 5_000;
/// The most events, not counting the results of calls.
pub const MAX_EVENTS: u32 = 20_000;
/// For how many nanoseconds the entry call is followed.
pub const MAX_RUNNING: i64 = 60_000_000_000;
/// For how many nanoseconds after it the work that goes on is.
pub const MAX_LINGERING: i64 = 5_000_000_000;
/// A request whose entry call has returned is over after so many nanoseconds with no event.
pub const QUIET: i64 = 1_000_000_000;
