//! What the lanes of one trace have in common.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use ferrotrace_format::KindSet;

use super::limits::Limits;
use super::pool::Pool;
use crate::handle::Handle;
use crate::triggers::Watch;

/// How much of an event is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Detail {
    /// With its terms.
    #[default]
    Full,
    /// Without terms.
    Minimal,
    /// Totals only.
    Count,
    /// Nothing, not even a count.
    Null,
}

/// The settings that follow from what a trace selects, and so can change while it runs.
#[derive(Debug, Default, Clone, Copy)]
pub struct Selection {
    /// Whether the trace has a budget, for which its cost is measured.
    pub metered: bool,
    /// Whether calls can come with [`crate::bits`] that ask for return frames to be followed.
    pub frames: bool,
    /// The kinds of event that come only for the triggers to see.
    pub unrecorded: KindSet,
}

/// It is freed when the trace ends.
pub struct Shared<H> {
    pub handle: Arc<Handle>,
    pub host: Arc<H>,
    pub pool: Pool,
    pub detail: Detail,
    /// `None` for a trace with no limit on its events.
    pub limits: Option<Limits>,
    /// Whether there is a ring, which keeps a second copy of rare events.
    pub keeps_rare: bool,
    pub watch: Watch,
}

/// One lane's counts. They are written under the lane's lock, and read at any time.
#[derive(Default)]
#[repr(align(128))]
pub struct Counters {
    pub accepted: AtomicU64,
    pub refused: AtomicU64,
}
