//! What a look at a request's process has found.

use ferrotrace_format::records::{CodePlace, Wait};

use crate::driver::Traces;
use crate::samples::{Activity, telling_frames};

/// These behaviours move a process's whole mailbox into a queue of their own, and the VM then knows only the last message.
const OWN_QUEUES: [&str; 3] = ["gen_server2", "p1_server", "p1_fsm"];

/// What a process was doing when it was looked at.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Standing {
    /// Whether it ran, or what it waited for.
    pub activity: Activity,
    /// The frames that tell most, the innermost first.
    pub places: Vec<CodePlace>,
    pub(super) has_own_queue: bool,
}

impl Standing {
    pub(super) fn of(wait: &Wait, traces: &Traces) -> Self {
        Standing {
            activity: Activity::of(wait),
            places: telling_frames(&wait.stack, traces).into_iter().cloned().collect(),
            has_own_queue: wait
                .stack
                .iter()
                .any(|place| OWN_QUEUES.contains(&&*place.function.module)),
        }
    }
}
