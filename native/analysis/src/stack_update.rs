//! Opens and closes one process's frames, as `stack` decides, and tells the observer.

use std::sync::Arc;

use ferrotrace_format::{Called, Event, Function, Meta};

use crate::caveats::Caveats;
use crate::observer::{Call, Done, Observer};
use crate::process::{Process, Spent};
use crate::stack::{self, Caller, Entry, Frame};
use crate::symbols::{FunctionId, Functions};

/// A process, and the calls that it is in.
pub struct Track {
    pub process: Process,
    pub frames: Vec<Frame>,
    /// Whether it has had an event since the last gap in its trace.
    pub is_active: bool,
}

#[inline(always)]
pub fn caller(function: Option<&Arc<Function>>, functions: &mut Functions) -> Caller {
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
    /// Whether the trace has `return_to` events.
    pub tree: bool,
}

impl<O: Observer> StackUpdate<'_, O> {
    #[inline(always)]
    pub fn call(&mut self, event: &Event, meta: &Meta, called: Called, functions: &mut Functions) {
        let Called { function: called, caller: from, returns } = called;
        let function = functions.id(called);
        let caller =
            if let Some(from) = from { caller(from, functions) } else { Caller::Unrecorded };
        let frames = &self.track.frames;
        let (kept, entry) = match self.tree.then(|| stack::call(frames, function, caller)) {
            // It is the bottom of the stack of a `proc_lib` process that has hibernated.
            Some((_, Entry::Body)) if functions.wake_up.map(Caller::Function) == Some(caller) => {
                (0, Entry::Body)
            }
            planned => planned.unwrap_or((frames.len(), Entry::Body)),
        };
        if matches!(entry, Entry::Tail | Entry::Loop) {
            stack::doubt(&mut self.track.frames);
        }
        self.unwind(kept, true);
        let folded = O::FOLDS && !returns && matches!(entry, Entry::Recursion | Entry::Loop);
        let (mut tail, mut depth) = (false, 0);
        if let Some(top) = self.track.frames.last_mut() {
            (tail, depth) = match entry {
                Entry::Body | Entry::Recursion => (false, top.inner()),
                Entry::Tail => (true, top.depth),
                Entry::Loop => (top.tail, top.depth),
            };
            match entry {
                Entry::Body => {}
                Entry::Recursion => top.repeats = top.repeats.saturating_add(folded.into()),
                Entry::Tail | Entry::Loop => top.repeats = 0,
            }
        }
        if entry == Entry::Loop && !folded {
            self.unwind(kept - 1, true);
        }
        let tentative = !self.tree && !returns;
        let Track { process, frames, .. } = &mut *self.track;
        let pending = returns || tentative;
        let call = Call {
            process,
            function,
            parent: frames.last().map(|top| (top.function, top.token)),
            returns_to: if let Caller::Function(id) = caller { Some(id) } else { None },
            depth,
            pending,
            event,
            meta,
            functions,
        };
        if folded || tentative && (meta.managed || !O::GUESSES) {
            self.caveats.untimed += u64::from(tentative);
            return self.observer.count(&call);
        }
        let (token, start, children) =
            (self.observer.enter(&call), process.clock, Spent::default());
        frames.push(Frame {
            function,
            caller,
            tail,
            pending,
            tentative,
            repeats: 0,
            ghosts: 0,
            depth,
            token,
            start,
            children,
        });
        if functions.hibernate == Some(function) {
            self.unwind(0, true);
        }
    }

    /// In a call tree the frame stays for the `return_to` that follows.
    pub fn result(&mut self, event: &Event, meta: &Meta, function: FunctionId) {
        let Some(at) = stack::awaiting(&self.track.frames, function) else {
            return self.see(event, meta);
        };
        self.unwind(at + 1, true);
        let Track { process, frames, .. } = &mut *self.track;
        frames[at].pending = false;
        self.observer.result(
            process,
            event,
            meta,
            frames[at].depth,
            process.clock - frames[at].start,
        );
        self.unwind(at + usize::from(self.tree), true);
    }

    #[inline(always)]
    pub fn resume(&mut self, resumed: Caller) {
        match (stack::resume(&self.track.frames, resumed), self.track.frames.last_mut()) {
            (None, Some(top)) => top.repeats -= 1,
            (kept, _) => self.unwind(kept.unwrap_or(0), true),
        }
    }

    #[inline]
    pub fn see(&mut self, event: &Event, meta: &Meta) {
        let depth = self.track.frames.last().map_or(0, Frame::inner);
        self.observer.see(Some(&self.track.process), event, meta, depth);
    }

    #[inline(always)]
    pub fn unwind(&mut self, length: usize, finished: bool) {
        let Track { process, frames, .. } = &mut *self.track;
        if frames.len() <= length {
            return;
        }
        if !finished {
            self.caveats.unfinished += (frames.len() - length) as u64;
        }
        // A call's time is added to its parent's `children` only for the parent that stays.
        let mut child = Spent::default();
        for (at, frame) in frames.iter().enumerate().skip(length).rev() {
            let (token, total) = (frame.token, process.clock - frame.start);
            let own = total - frame.children - child;
            self.observer.leave(&Done { process, token, total, own, finished, is_root: at == 0 });
            child = total;
        }
        frames.truncate(length);
        if let Some(parent) = frames.last_mut() {
            parent.children = child + parent.children;
        }
        if frames.capacity() > 8 * length + 64 {
            frames.shrink_to(2 * length);
        }
    }
}
