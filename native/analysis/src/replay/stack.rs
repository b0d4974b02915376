//! What a call or a `return_to` does to a process's stack.
//!
//! With `call_tree`, a call names the function that it will return to, and `return_to` names the
//! function that goes on. A call that returns to where its predecessor does is a tail call. It
//! stays inside that predecessor, as the source reads, and the whole chain ends at one `return_to`.
//! A chain that comes round to one of its functions is a loop, and does not grow.
//!
//! ```text
//! call a, returns to top      a
//! call b, returns to a        a (b)        a body call
//! call c, returns to a        a (b c)      a tail call
//! call b, returns to a        a (b)        a loop
//! return_to a                 a
//! ```
//!
//! The VM's events leave three things open.
//!
//! - In a function that was called by itself, a tail call looks like a body call, and counts as one.
//! - An exception that an untraced function catches counts as going the shortest way. Like the
//!   first guess, this can leave frames behind, which go when an event names a function below them.
//! - Where an untraced function such as `lists:map/2` runs inside its own fun, the inner fun looks
//!   like a tail call, and counts as one. The outer fun then ends early, and its later events are
//!   known by their names, so that they close no other frame.

use super::process::TimeSplit;
use super::symbols::FunctionId;

/// How far down a call looks for its caller, and how long a chain of tail calls gets.
const NEAR: usize = 48;
const MAX_CHAIN: usize = 256;
/// How far a return looks for its call.
const FAR: usize = 20_000;

/// Where a call returns to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Function(FunctionId),
    /// The VM's `undefined`: the stack has nothing below.
    Bottom,
    Unrecorded,
}

impl Caller {
    fn bit(self) -> u128 {
        if let Caller::Function(id) = self { 1 << (id.0 % u128::BITS) } else { 0 }
    }
}

pub struct CallFrame {
    pub function: FunctionId,
    pub caller: Caller,
    /// It took the place of the frame below.
    pub tail: bool,
    /// A result may still come for it.
    pub pending: bool,
    /// What follows is not known to happen inside it.
    pub tentative: bool,
    /// Calls to itself that have no frames of their own.
    pub repeats: u32,
    /// A bit for each function whose frame has been ended inside it by a guess, and that may still run.
    pub ended_inside: u128,
    /// How many frames the VM has below it.
    pub depth: u32,
    /// The observer's.
    pub token: u32,
    /// The process's clock at the call.
    pub start: TimeSplit,
    pub children: TimeSplit,
}

impl CallFrame {
    fn is(&self, caller: Caller) -> bool {
        caller == Caller::Function(self.function)
    }

    fn may_still_run(&self, caller: Caller) -> bool {
        self.ended_inside & caller.bit() != 0 && !self.is(self.caller)
    }

    /// The depth of what happens inside it.
    pub fn inner(&self) -> u32 {
        self.depth + u32::from(!self.tentative)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum CallKind {
    Body,
    Tail,
    /// The frame that is left on top calls itself and waits for the result.
    Recursion,
    /// The frame that is left on top starts over.
    Loop,
}

/// How many frames a call leaves standing, and how it joins them.
#[inline(always)]
pub fn call(frames: &[CallFrame], function: FunctionId, caller: Caller) -> (usize, CallKind) {
    let body = |length: usize| match frames[..length].last() {
        Some(top) if top.function == function && !top.pending => (length, CallKind::Recursion),
        _ => (length, CallKind::Body),
    };
    if caller == Caller::Unrecorded || frames.last().is_some_and(|top| top.is(caller)) {
        return body(frames.len());
    }
    // Whether every frame passed so far may have been left behind by a guess.
    let mut doubtful = true;
    for (top, frame) in chains(frames).take(NEAR) {
        if frame.is(caller) {
            return body(top + 1);
        } else if frame.caller == caller && doubtful {
            return tail(&frames[..top + 1], function);
        } else if frame.pending || frame.may_still_run(caller) {
            break;
        }
        doubtful &= frame.is(frame.caller);
    }
    match caller {
        // Hibernation has dropped the stack, without an event.
        Caller::Bottom => (0, CallKind::Body),
        _ => (frames.len(), CallKind::Body),
    }
}

fn tail(frames: &[CallFrame], function: FunctionId) -> (usize, CallKind) {
    for (at, frame) in frames.iter().enumerate().rev().take_while(|(_, frame)| !frame.pending) {
        if frame.function == function {
            return (at + 1, CallKind::Loop);
        } else if !frame.tail {
            break;
        } else if frames.len() - at == MAX_CHAIN {
            return (frames.len() - 1, CallKind::Tail);
        }
    }
    (frames.len(), CallKind::Tail)
}

/// Notes that the top frame is taken to make a tail call.
#[inline]
pub fn note_guessed_tail_call(frames: &mut [CallFrame]) {
    let Some(&CallFrame { function, caller, .. }) = frames.last() else { return };
    let start = chain_start(frames, frames.len() - 1);
    if let Some(below) = frames[..start].last_mut().filter(|below| !below.is(caller)) {
        below.ended_inside |= caller.bit() | Caller::Function(function).bit();
    }
}

/// The last frame of each chain of tail calls, from the top. These are the ones that the VM has.
#[inline]
fn chains(frames: &[CallFrame]) -> impl Iterator<Item = (usize, &CallFrame)> {
    let is_last =
        |&(at, _): &(usize, &CallFrame)| frames.get(at + 1).is_none_or(|above| !above.tail);
    frames.iter().enumerate().rev().filter(is_last)
}

/// The first frame of the chain of tail calls that `top` is in.
#[inline]
pub fn chain_start(frames: &[CallFrame], top: usize) -> usize {
    frames[..top + 1].iter().rposition(|frame| !frame.tail).unwrap_or(0)
}

/// How many frames a `return_to` leaves standing. `None` if one of the top frame's repeats ends.
#[inline]
pub fn resume(frames: &[CallFrame], resumed: Caller) -> Option<usize> {
    match frames {
        [.., top] if top.caller == resumed && !top.tail && top.repeats == 0 => {
            Some(frames.len() - 1)
        }
        _ => resume_far(frames, resumed),
    }
}

fn resume_far(frames: &[CallFrame], resumed: Caller) -> Option<usize> {
    // The highest place where an untraced function stands between the frames.
    let mut hole = None;
    for (top, frame) in chains(frames) {
        if frame.is(resumed) && top + 1 < frames.len() {
            return Some(top + 1);
        } else if frame.is(resumed) && frame.repeats > 0 {
            return None;
        }
        let start = chain_start(frames, top);
        if frame.caller == resumed {
            // A call whose result is still to come has made no tail call.
            let waits = frames[start..top]
                .iter()
                .rposition(|frame| frame.pending)
                .filter(|_| !frame.pending);
            return Some(waits.map_or(start, |at| start + at + 1));
        } else if frame.may_still_run(resumed) {
            return Some(top + 1);
        } else if hole.is_some() && frames.len() - top > FAR / 20 {
            break;
        }
        let is_direct = frames[..start].last().is_some_and(|below| below.is(frame.caller));
        if !is_direct && frame.caller != Caller::Unrecorded {
            hole.get_or_insert(start);
        }
    }
    Some(hole.filter(|_| resumed != Caller::Bottom).unwrap_or(0))
}

/// The frame that a result is for.
pub fn awaiting(frames: &[CallFrame], function: FunctionId) -> Option<usize> {
    let is_it = |frame: &CallFrame| frame.pending && frame.function == function;
    frames.iter().rev().take(FAR).position(is_it).map(|above| frames.len() - 1 - above)
}
