//! Opens and closes one process's frames, as `stack` decides, and tells the observer.

use ferrotrace_format::{Called, FunctionSymbol};

use super::caveats::Caveats;
use super::observer::{EndedCall, NewCall, Observer};
use super::process::TimeSplit;
use super::stack::{self, CallFrame, CallKind, Caller};
use super::symbols::{FunctionId, Functions};
use super::track::Track;
use crate::driver::Item;

#[inline(always)]
pub fn caller(function: Option<FunctionSymbol>, functions: &mut Functions) -> Caller {
    if let Some(function) = function {
        Caller::Function(functions.id(function))
    } else {
        Caller::Bottom
    }
}

/// Applies one event to one process's stack.
pub struct StackUpdate<'a, O> {
    pub track: &'a mut Track,
    pub observer: &'a mut O,
    pub caveats: &'a mut Caveats,
    pub functions: &'a mut Functions,
    /// Whether the trace has `return_to` events.
    pub tree: bool,
}

impl<O: Observer> StackUpdate<'_, O> {
    #[inline(always)]
    pub fn call(&mut self, item: &Item, called: Called) {
        let Called { function: called, caller: from, returns } = called;
        let function = self.functions.id(called);
        let caller =
            if let Some(from) = from { caller(from, self.functions) } else { Caller::Unrecorded };
        let frames = &self.track.frames;
        let (kept, entry) = match self.tree.then(|| stack::call(frames, function, caller)) {
            // It is the bottom of the stack of a `proc_lib` process that has hibernated.
            Some((_, CallKind::Body))
                if self.functions.wake_up.map(Caller::Function) == Some(caller) =>
            {
                (0, CallKind::Body)
            }
            planned => planned.unwrap_or((frames.len(), CallKind::Body)),
        };
        if matches!(entry, CallKind::Tail | CallKind::Loop) {
            stack::note_guessed_tail_call(&mut self.track.frames);
        }
        self.unwind(kept, true);
        let folded = O::FOLDS && !returns && matches!(entry, CallKind::Recursion | CallKind::Loop);
        let (mut tail, mut depth) = (false, 0);
        if let Some(top) = self.track.frames.last_mut() {
            (tail, depth) = match entry {
                CallKind::Body | CallKind::Recursion => (false, top.inner()),
                CallKind::Tail => (true, top.depth),
                CallKind::Loop => (top.tail, top.depth),
            };
            match entry {
                CallKind::Body => {}
                CallKind::Recursion => top.repeats = top.repeats.saturating_add(folded.into()),
                CallKind::Tail | CallKind::Loop => top.repeats = 0,
            }
        }
        if entry == CallKind::Loop && !folded {
            self.unwind(kept - 1, true);
        }
        let tentative = !self.tree && !returns;
        let Track { process, frames, .. } = &mut *self.track;
        let pending = returns || tentative;
        let call = NewCall {
            process,
            function,
            parent: frames.last().map(|top| (top.function, top.token)),
            returns_to: if let Caller::Function(id) = caller { Some(id) } else { None },
            depth,
            pending,
            item,
            functions: self.functions,
        };
        if folded || tentative && (item.meta.managed || !O::GUESSES) {
            self.caveats.untimed += u64::from(tentative);
            return self.observer.count(&call);
        }
        let (token, start, children) =
            (self.observer.enter(&call), process.clock, TimeSplit::default());
        frames.push(CallFrame {
            function,
            caller,
            tail,
            pending,
            tentative,
            repeats: 0,
            ended_inside: 0,
            depth,
            token,
            start,
            children,
        });
        if self.functions.hibernate == Some(function) {
            self.unwind(0, true);
        }
    }

    /// Counts a call whose end may never come, as all calls are about to be muted.
    pub fn count(&mut self, item: &Item, called: Called) {
        let function = self.functions.id(called.function);
        let returns_to = called.caller.flatten().map(|caller| self.functions.id(caller));
        self.observer.count(&NewCall {
            process: &self.track.process,
            function,
            parent: None,
            returns_to,
            depth: 0,
            pending: false,
            item,
            functions: self.functions,
        });
    }

    /// In a call tree the frame stays for the `return_to` that follows.
    pub fn result(&mut self, item: &Item, function: FunctionId) {
        let Some(at) = stack::awaiting(&self.track.frames, function) else {
            return self.see(item);
        };
        self.unwind(at + 1, true);
        if let Some(time) = self.track.unattributed.get_mut(at).map(std::mem::take) {
            self.report_unattributed(Some(self.track.frames[at].token), time);
        }
        let Track { process, frames, .. } = &mut *self.track;
        frames[at].pending = false;
        self.observer.result(process, item, frames[at].depth, process.clock - frames[at].start);
        self.unwind(at + usize::from(self.tree), true);
    }

    /// The same in a call tree that has `within`. The result of the outermost such call is the
    /// process's last event, with no `return_to` after it, and is recorded even if no rule asks for it.
    pub fn result_within(&mut self, item: &Item, function: FunctionId) {
        let awaiting = stack::awaiting(&self.track.frames, function);
        if awaiting.is_some() {
            self.result(item, function);
        }
        if awaiting.is_none_or(|at| at == 0) {
            self.unwind(0, true);
        }
    }

    #[inline(always)]
    pub fn resume(&mut self, resumed: Caller) {
        match (stack::resume(&self.track.frames, resumed), self.track.frames.last_mut()) {
            (None, Some(top)) => top.repeats -= 1,
            (kept, _) => self.unwind(kept.unwrap_or(0), true),
        }
    }

    #[inline]
    pub fn see(&mut self, item: &Item) {
        let depth = self.track.frames.last().map_or(0, CallFrame::inner);
        self.observer.see(Some(&self.track.process), item, depth);
    }

    /// Moves the process's clock.
    #[inline]
    pub fn advance(&mut self, time: i64) {
        let outside = self.track.advance(time, self.observer);
        self.report_unattributed(None, outside);
    }

    #[inline]
    pub fn report_unattributed(&mut self, token: Option<u32>, time: TimeSplit) {
        if time.wall > 0 {
            self.caveats.unattributed = self.caveats.unattributed.saturating_add(time.wall);
            self.observer.unattributed(&self.track.process, token, time);
        }
    }

    /// Closes frames until `length` are left. `finished` says whether their end was seen.
    #[inline(always)]
    pub fn unwind(&mut self, length: usize, finished: bool) {
        if self.track.unattributed.len() > length {
            self.unwind_doubted(length, finished);
        } else {
            self.close(length, finished);
        }
    }

    /// A frame that may have ended unseen does not keep the unattributed time in its total.
    #[cold]
    fn unwind_doubted(&mut self, length: usize, finished: bool) {
        self.track.trust_frames_from(length);
        for at in (length..self.track.unattributed.len()).rev() {
            self.close(at + 1, finished);
            let time = self.track.unattributed.pop().unwrap_or_default();
            if time.wall == 0 || !self.may_have_ended_unseen(at, finished) {
                self.report_unattributed(Some(self.track.frames[at].token), time);
                self.close(at, finished);
                continue;
            }
            let frame = &mut self.track.frames[at];
            (frame.start, frame.children) = (frame.start + time, frame.children - time);
            self.close(at, false);
            match at.checked_sub(1) {
                Some(below) => self.track.withhold(below, time),
                None => self.report_unattributed(None, time),
            }
        }
    }

    /// True of a muted function that was not seen to return, and of a tail call from one: the
    /// next round of their loop would have ended it.
    fn may_have_ended_unseen(&self, at: usize, finished: bool) -> bool {
        let frames = &self.track.frames;
        let is_muted = |frame: &CallFrame| self.caveats.muted.has(&self.functions[frame.function]);
        let earlier_in_chain = &frames[stack::chain_start(frames, at)..at];
        !frames[at].pending
            && (!finished && is_muted(&frames[at]) || earlier_in_chain.iter().any(is_muted))
    }

    #[inline(always)]
    fn close(&mut self, length: usize, finished: bool) {
        let Track { process, frames, .. } = &mut *self.track;
        if frames.len() <= length {
            return;
        }
        if !finished {
            self.caveats.unfinished += (frames.len() - length) as u64;
        }
        // A call's time is added to its parent's `children` only for the parent that stays.
        let mut child = TimeSplit::default();
        for (at, frame) in frames.iter().enumerate().skip(length).rev() {
            let (token, total) = (frame.token, process.clock - frame.start);
            let own = total - frame.children - child;
            self.observer.leave(&EndedCall {
                process,
                token,
                total,
                own,
                finished,
                is_root: at == 0,
            });
            child = total;
        }
        frames.truncate(length);
        if let Some(parent) = frames.last_mut() {
            parent.children = child + parent.children;
        } else {
            self.caveats.unknown_state = self.caveats.unknown_state.saturating_add(child.unknown);
        }
        if frames.capacity() > 8 * length + 64 {
            frames.shrink_to(2 * length);
        }
    }
}
