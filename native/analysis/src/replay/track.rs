//! A process with the calls that it is in, and the time that none of them can be given.
//!
//! While a function is muted, any open call may be in it, so nobody gains own time. That time is
//! *unattributed*. It stays in the totals, as the starts and ends of the open calls are still known.
//!
//! ```text
//! really      a ── b ── a ── b ── a ── b ──────── a ── c
//! recorded    a ── b ── a ─ muted b ────── unmuted b ─ c
//! own time    a    b    a  └────── unattributed ──────┘
//! ```
//!
//! It goes on after the mute, for a call to `b` may still be open, until an event shows that `a`
//! itself is running. A process that waits right in `a` is known to be there all along.

use super::observer::Observer;
use super::process::{Process, State, TimeSplit};
use super::stack::CallFrame;

pub struct Track {
    pub process: Process,
    pub frames: Vec<CallFrame>,
    /// Whether it has had an event since the last gap in its trace.
    pub is_active: bool,
    /// Whether a loss of events has ended its calls, and it has made none since.
    pub is_cut_off: bool,
    /// Whether it was scheduled out with no muted call above its top frame.
    pub waits_in_top: bool,
    /// The unattributed time of the lowest frames, each while it was on top.
    pub unattributed: Vec<TimeSplit>,
    /// So many of those frames may have a muted call open right above them.
    doubted: usize,
    /// When scheduling events and calls began to be missing, if the clock has not got there yet.
    /// It moves only for a process that is known to be alive.
    state_lost_at: Option<i64>,
    calls_hidden_at: Option<i64>,
}

impl Track {
    pub fn new(process: Process) -> Self {
        Track {
            process,
            frames: Vec::new(),
            is_active: false,
            is_cut_off: false,
            waits_in_top: false,
            unattributed: Vec::new(),
            doubted: 0,
            state_lost_at: None,
            calls_hidden_at: None,
        }
    }

    /// Whether the time until its next event is simply running time of its top frame.
    pub fn is_plainly_running(&self) -> bool {
        self.process.state == State::Running
            && !self.process.is_collecting
            && !self.is_cut_off
            && self.doubted == 0
    }

    /// Whether the time that passes now may be a muted function's.
    pub fn is_top_doubted(&self) -> bool {
        self.doubted > 0 && self.doubted == self.frames.len()
    }

    /// From this wall time on, it is not known whether the process runs.
    pub fn lose_state_at(&mut self, time: i64) {
        self.state_lost_at.get_or_insert(time);
    }

    /// The time that was last given to [`Self::lose_state_at`], if the clock has not got there.
    pub fn state_lost_at(&self) -> Option<i64> {
        self.state_lost_at
    }

    /// From this wall time on, the process may be in a call that is not recorded.
    pub fn hide_calls_at(&mut self, time: i64) {
        self.calls_hidden_at = Some(self.calls_hidden_at.map_or(time, |earlier| earlier.min(time)));
    }

    /// Any of the open frames may make a call that is not recorded.
    pub fn doubt_frames(&mut self) {
        self.doubted = self.frames.len();
        self.unattributed.resize(self.doubted, TimeSplit::default());
    }

    /// The frames from this one up have no muted call open right above them.
    pub fn trust_frames_from(&mut self, index: usize) {
        self.doubted = self.doubted.min(index);
    }

    pub fn forget_state(&mut self, observer: &mut impl Observer) {
        (self.process.state, self.process.is_collecting) = (State::Unknown, false);
        observer.forget_state(&self.process);
    }

    /// Moves the clock. Gives the unattributed time that has passed outside any frame.
    #[inline]
    pub fn advance(&mut self, time: i64, observer: &mut impl Observer) -> TimeSplit {
        let mut outside = TimeSplit::default();
        while let Some(change) = self.next_change().filter(|&change| change <= time) {
            outside += self.spend(change);
            if self.state_lost_at.take_if(|at| *at == change).is_some() {
                self.forget_state(observer);
            } else {
                self.calls_hidden_at = None;
                self.doubt_frames();
            }
        }
        outside + self.spend(time)
    }

    #[inline]
    fn next_change(&self) -> Option<i64> {
        self.state_lost_at.into_iter().chain(self.calls_hidden_at).min()
    }

    #[inline]
    fn spend(&mut self, time: i64) -> TimeSplit {
        let elapsed = self.process.advance(time);
        let is_waiting_in_top = self.waits_in_top && self.process.state == State::Out;
        if self.is_top_doubted() && !is_waiting_in_top {
            self.withhold(self.frames.len() - 1, elapsed);
        }
        if self.is_cut_off { elapsed } else { TimeSplit::default() }
    }

    /// Takes time out of a frame's own time, as a child's would be.
    pub fn withhold(&mut self, index: usize, time: TimeSplit) {
        self.frames[index].children += time;
        self.unattributed[index] += time;
    }

    /// Counts only from this wall time on.
    pub fn restart(&mut self, time: i64) {
        (self.process.first, self.process.clock) = (time, TimeSplit::default());
        for frame in &mut self.frames {
            (frame.start, frame.children) = Default::default();
        }
        self.unattributed.fill(TimeSplit::default());
    }
}
