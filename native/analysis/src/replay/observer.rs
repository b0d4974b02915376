//! What a view hears from a [`super::Replay`].

use super::caveats::Caveats;
use super::process::{Process, TimeSplit};
use super::symbols::{FunctionId, Functions};
use crate::driver::{Item, Traces};

/// A call as it begins.
pub struct NewCall<'a> {
    /// Who makes it.
    pub process: &'a Process,
    /// What is called.
    pub function: FunctionId,
    /// The call that it happens in, and that one's token.
    pub parent: Option<(FunctionId, u32)>,
    /// The function that it returns to, traced or not.
    pub returns_to: Option<FunctionId>,
    /// How many frames the VM has below it.
    pub depth: u32,
    /// Whether a result may come for it.
    pub pending: bool,
    /// Its event.
    pub item: &'a Item<'a>,
    /// The names of the functions.
    pub functions: &'a Functions,
}

/// A call as it ends.
pub struct EndedCall<'a> {
    /// Who made it.
    pub process: &'a Process,
    /// What [`Observer::enter`] gave.
    pub token: u32,
    /// From its start to now.
    pub total: TimeSplit,
    /// The same, less its children's.
    pub own: TimeSplit,
    /// Whether its end was seen.
    pub finished: bool,
    /// Whether it was in no other call.
    pub is_root: bool,
}

/// Hears of every call. For one process, calls end in the reverse order of their starts.
#[allow(unused_variables)]
pub trait Observer {
    /// Whether a function that calls itself, or loops, stays in one frame.
    const FOLDS: bool = true;
    /// Whether to open a frame for a call of which it is not known yet if a result will come.
    const GUESSES: bool = false;
    /// Whether [`Self::restart`] works.
    const RESTARTS: bool = false;

    /// Forgets all that it has added up. The open frames stay open.
    fn restart(&mut self) {}
    /// A call opens a frame. Gives a token for it.
    fn enter(&mut self, call: &NewCall) -> u32;
    /// A call opens none: it is folded, or the trace does not have its end.
    fn count(&mut self, call: &NewCall) {}
    /// The top frame closes.
    fn leave(&mut self, done: &EndedCall);
    /// Some time is no call's own, as calls are missing. With a token it has passed in that call
    /// or in a muted one right above it, and is part of that call's total.
    fn unattributed(&mut self, process: &Process, token: Option<u32>, time: TimeSplit) {}
    /// From now on it is not known whether the process runs, until an event tells.
    fn forget_state(&mut self, process: &Process) {}
    /// The top frame gets its result, `total` after its start. It closes then or soon after.
    fn result(&mut self, process: &Process, item: &Item, depth: u32, total: TimeSplit) {}
    /// Any other event, at this depth.
    fn see(&mut self, process: Option<&Process>, item: &Item, depth: u32) {}
    /// The process is forgotten, with no frame open. It may come back as a new one.
    fn retire(&mut self, process: &Process) {}
    /// The replay is over, and every process is retired.
    fn finish(&mut self, traces: &Traces, caveats: &mut Caveats) {}
}
