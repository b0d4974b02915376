//! What a replay knows of one trace: how far it has come, and what its events can tell just now.

use ferrotrace_format::{Class, Kind, Meta};

use super::mutes::Mutes;

pub struct TraceState {
    pub identity: u64,
    /// Its latest time.
    pub end: i64,
    /// The slots that have had an event since its last gap.
    pub active: Vec<usize>,
    pub mutes: Mutes,
    /// Whether it records a process only inside certain calls.
    pub has_within: bool,
    /// Whether it has had a scheduling event.
    pub has_scheduling: bool,
    /// Whether it has had a spawn or an exit, and whether it may have missed one.
    has_procs: bool,
    has_missed_procs: bool,
}

impl TraceState {
    pub fn new(meta: &Meta, end: i64) -> Self {
        TraceState {
            identity: meta.identity,
            end,
            active: Vec::new(),
            mutes: Mutes::default(),
            has_within: meta.header.contains_key("within"),
            has_scheduling: false,
            has_procs: false,
            has_missed_procs: false,
        }
    }

    /// Notes that there has been an event of this kind, whether it is replayed or not.
    #[inline]
    pub fn notice(&mut self, kind: Kind) {
        self.has_scheduling |= matches!(kind, Kind::In | Kind::Out);
        self.has_procs |= matches!(kind, Kind::Spawn | Kind::Exit);
        self.has_missed_procs |= self.lacks(Class::Procs);
    }

    /// Whether a process that has not been seen to exit is alive.
    pub fn shows_exits(&self) -> bool {
        self.has_procs && !self.has_missed_procs
    }

    /// Whether the events that tell running from waiting have stopped coming.
    #[inline]
    pub fn has_lost_scheduling(&self) -> bool {
        self.mutes.has(Class::Running) || self.has_scheduling && self.lacks(Class::Running)
    }

    /// Whether the events of this class are not recorded just now, although they may have been.
    #[inline]
    pub fn lacks(&self, class: Class) -> bool {
        self.mutes.has(class) || self.mutes.leaves_out(class)
    }

    /// Whether every call is recorded, and all the time between two events belongs to the stack.
    #[inline]
    pub fn has_whole_stacks(&self) -> bool {
        !self.has_within && !self.mutes.all_calls && !self.mutes.hides_calls()
    }
}
