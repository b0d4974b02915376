//! Plays a trace's events back onto the stacks and clocks of its processes.

use std::collections::HashMap;
use std::sync::Arc;

use ferrotrace_format::{Called, Event, Function, Id, Kind, Meta};

use crate::caveats::Caveats;
use crate::process::{Process, Spent};
use crate::stack::{self, Caller, Entry, Frame};
use crate::survey::Survey;
use crate::symbols::{Cache, FunctionId, Functions};

/// Past these, the stack that is being added to is given up, or every process.
const MAX_FRAMES: usize = 400_000;
const MAX_PROCESSES: usize = 200_000;
const MAX_TRACES: usize = 1000;
/// From this many on, processes that are in no call are retired.
const IDLE_PROCESSES: usize = 30_000;
/// Times are kept within this, so that no difference overflows.
const MAX_TIME: i64 = i64::MAX / 2;

/// A call as it begins.
pub struct Call<'a> {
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
    pub event: &'a Event<'a>,
    /// Its trace.
    pub meta: &'a Meta,
    /// The names of the functions.
    pub functions: &'a Functions,
}

/// A call as it ends.
pub struct Done<'a> {
    /// Who made it.
    pub process: &'a Process,
    /// What [`Observer::enter`] gave.
    pub token: u32,
    /// From its start to now.
    pub total: Spent,
    /// The same, less its children's.
    pub own: Spent,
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

    /// A call opens a frame. Gives a token for it.
    fn enter(&mut self, call: &Call) -> u32;
    /// A call opens none: it is folded, or the trace does not have its end.
    fn count(&mut self, call: &Call) {}
    /// The top frame closes.
    fn leave(&mut self, done: &Done);
    /// The top frame gets its result, `total` after its start. It closes then or soon after.
    fn result(&mut self, process: &Process, event: &Event, meta: &Meta, depth: u32, total: Spent) {}
    /// Any other event, at this depth.
    fn see(&mut self, process: Option<&Process>, event: &Event, meta: &Meta, depth: u32) {}
    /// The process is forgotten, with no frame open. It may come back as a new one.
    fn retire(&mut self, process: &Process) {}
}

struct Track {
    process: Process,
    frames: Vec<Frame>,
    /// Whether its trace's `stirred` has it.
    stirred: bool,
}

struct Trace {
    identity: u64,
    /// Its latest time.
    end: i64,
    /// The slots that have had an event since its last gap.
    stirred: Vec<usize>,
}

/// The stacks of all processes.
pub struct Replay<O> {
    /// Who hears of them.
    pub observer: O,
    /// The functions so far.
    pub functions: Functions,
    /// What is missing so far.
    pub caveats: Caveats,
    /// Which kinds of event there have been, as bits.
    seen: u64,
    survey: Survey,
    tracks: Vec<Option<Track>>,
    free: Vec<usize>,
    slots: HashMap<(u64, Arc<Id>), u32>,
    cache: Cache<Id>,
    /// The last event's process, and its slot.
    latest: Option<(Arc<Id>, usize)>,
    retire_at: usize,
    frames: usize,
    /// The last heard from last.
    traces: Vec<Trace>,
}

impl<O: Observer> Replay<O> {
    /// Before the first event.
    pub fn new(observer: O, survey: Survey) -> Self {
        let (functions, caveats, tracks, free, slots, cache, latest, traces) = Default::default();
        let (seen, retire_at, frames) = (0, IDLE_PROCESSES, 0);
        Replay {
            observer,
            functions,
            caveats,
            seen,
            survey,
            tracks,
            free,
            slots,
            cache,
            latest,
            retire_at,
            frames,
            traces,
        }
    }

    /// Whether there has been an event of this kind.
    pub fn has_seen(&self, kind: Kind) -> bool {
        self.seen >> kind as u8 & 1 == 1
    }

    /// Lets an event go by, and learns only that the trace has come this far. Gives its wall time.
    #[inline]
    pub fn pass(&mut self, event: &Event, meta: &Meta) -> i64 {
        let time = wall_time(event, meta);
        self.seen |= 1 << event.kind as u8;
        if self.traces.last().is_none_or(|trace| trace.identity != meta.identity) {
            self.turn_to(meta.identity, time);
        }
        self.traces.last_mut().into_iter().for_each(|trace| trace.end = time);
        time
    }

    fn turn_to(&mut self, identity: u64, end: i64) {
        let known = self.traces.iter().position(|trace| trace.identity == identity);
        let trace =
            known.map_or(Trace { identity, end, stirred: Vec::new() }, |at| self.traces.remove(at));
        self.traces.push(trace);
        if self.traces.len() > MAX_TRACES {
            self.abandon(0);
            self.traces.remove(0);
        }
    }

    /// Takes the next event.
    #[inline(always)]
    pub fn take(&mut self, event: &Event, meta: &Meta) {
        // Nearly every event of a big trace is a step in the call tree of the same process.
        if let (Kind::Call | Kind::ReturnTo, Some(tracee), Some((latest, slot))) =
            (event.kind, event.tracee, &self.latest)
            && Arc::ptr_eq(tracee, latest)
            && meta.call_tree
            && meta.managed
            && self.frames < MAX_FRAMES
            && let (Some(Some(track)), Some(called)) = (self.tracks.get_mut(*slot), event.called())
            && let Some(Trace { end, .. }) =
                self.traces.last_mut().filter(|trace| trace.identity == meta.identity)
        {
            *end = wall_time(event, meta);
            self.seen |= 1 << event.kind as u8;
            track.process.step(Kind::Call, *end);
            let (before, observer) = (track.frames.len(), &mut self.observer);
            let mut turn = Turn { track, observer, caveats: &mut self.caveats, tree: true };
            if event.kind == Kind::Call {
                turn.call(event, meta, called, &mut self.functions);
            } else {
                turn.resume(Caller::Function(self.functions.id(called.function)));
                turn.see(event, meta);
            }
            self.frames = self.frames + track.frames.len() - before;
        } else {
            self.take_any(event, meta);
        }
    }

    #[inline(never)]
    fn take_any(&mut self, event: &Event, meta: &Meta) {
        let time = self.pass(event, meta);
        if !meta.managed {
            self.survey.learn(event);
        }
        if let Some((kind, data)) = event.record() {
            self.caveats.note(&kind, &data);
            if &*kind == "gap" {
                self.abandon(self.traces.len() - 1);
            }
        }
        let Some(tracee) = event.tracee else { return self.observer.see(None, event, meta, 0) };
        let slot = self.slot(tracee, meta.identity, time);
        let tree = meta.call_tree || !meta.managed && self.survey.has_return_to;
        let Some(track) = &mut self.tracks[slot] else { return };
        track.process.step(event.kind, time);
        if let (false, Some(trace)) =
            (std::mem::replace(&mut track.stirred, true), self.traces.last_mut())
        {
            trace.stirred.push(slot);
        }
        let (before, observer) = (track.frames.len(), &mut self.observer);
        let mut turn = Turn { track, observer, caveats: &mut self.caveats, tree };
        match (event.kind, event.called()) {
            (Kind::Call, Some(mut called)) => {
                called.returns |= !meta.managed && self.survey.returning.contains(called.function);
                if self.frames >= MAX_FRAMES && !turn.track.frames.is_empty() {
                    turn.caveats.overflowed = true;
                    turn.unwind(0, false);
                }
                turn.call(event, meta, called, &mut self.functions);
            }
            (Kind::ReturnFrom | Kind::ExceptionFrom, Some(Called { function, .. })) => {
                turn.result(event, meta, self.functions.id(function));
            }
            (Kind::ReturnTo, named) => {
                turn.resume(caller(named.map(|named| named.function), &mut self.functions));
                turn.see(event, meta);
            }
            (kind, named) => {
                turn.see(event, meta);
                let hibernates = |named: Called| {
                    Some(self.functions.id(named.function)) == self.functions.hibernate
                };
                if kind == Kind::Exit || kind == Kind::Out && named.is_some_and(hibernates) {
                    turn.unwind(0, true);
                }
            }
        }
        self.frames = self.frames + track.frames.len() - before;
    }

    #[inline]
    fn slot(&mut self, id: &Arc<Id>, trace: u64, time: i64) -> usize {
        if let Some((_, slot)) = self.latest.as_ref().filter(|(latest, _)| Arc::ptr_eq(latest, id))
        {
            return *slot;
        }
        self.latest = Some((id.clone(), self.look_up(id, trace, time)));
        self.latest.as_ref().map_or(0, |(_, slot)| *slot)
    }

    fn look_up(&mut self, id: &Arc<Id>, trace: u64, time: i64) -> usize {
        if self.slots.len() >= self.retire_at {
            self.make_room();
        }
        let make = || {
            *self.slots.entry((trace, id.clone())).or_insert_with(|| {
                let slot = self.free.pop().unwrap_or(self.tracks.len());
                let process = Process::new(slot, id.clone(), trace, time);
                *crate::symbols::entry(&mut self.tracks, slot) =
                    Some(Track { process, frames: Vec::new(), stirred: false });
                slot as u32
            })
        };
        self.cache.get_or(id, make) as usize
    }

    #[cold]
    fn make_room(&mut self) {
        if self.slots.len() >= MAX_PROCESSES {
            self.caveats.overflowed = true;
            self.abandon_all();
        }
        self.retire_idle();
        self.retire_at = (self.slots.len() + IDLE_PROCESSES).min(MAX_PROCESSES);
    }

    fn retire_idle(&mut self) {
        for place in &mut self.tracks {
            if let Some(Track { process, .. }) = place.take_if(|track| track.frames.is_empty()) {
                self.observer.retire(&process);
                self.free.push(process.slot);
                self.slots.remove(&(process.trace, process.id));
            }
        }
        (self.cache, self.latest) = Default::default();
        self.traces
            .iter_mut()
            .for_each(|trace| trace.stirred.retain(|&slot| self.tracks[slot].is_some()));
    }

    pub(crate) fn abandon_all(&mut self) {
        (0..self.traces.len()).for_each(|at| self.abandon(at));
    }

    /// Closes every frame of one of `traces`.
    ///
    /// A call lasts until now if its process is known to be still in it. Else it lasts until the
    /// process's last event, since a death need not show in the trace.
    fn abandon(&mut self, at: usize) {
        let shows_exits = self.has_seen(Kind::Exit) || self.has_seen(Kind::Spawn);
        let (time, stirred) = (self.traces[at].end, std::mem::take(&mut self.traces[at].stirred));
        self.latest = None;
        for slot in stirred {
            let Some(track) = &mut self.tracks[slot] else { continue };
            track.stirred = false;
            let is_in_call = |frame: &Frame| shows_exits || frame.pending && !frame.tentative;
            if track.process.out || track.frames.iter().any(is_in_call) {
                track.process.advance(time);
            }
            track.process.forget_state();
            self.frames -= track.frames.len();
            let (observer, caveats) = (&mut self.observer, &mut self.caveats);
            Turn { track, observer, caveats, tree: false }.unwind(0, false);
        }
    }

    /// Closes what is open, and retires everyone.
    pub fn finish<'a>(&mut self, metas: impl IntoIterator<Item = &'a Meta>) {
        self.abandon_all();
        self.retire_idle();
        self.caveats.overflowed |= self.functions.overflowed();
        metas.into_iter().for_each(|meta| self.caveats.conclude(meta));
    }
}

#[inline(always)]
fn wall_time(event: &Event, meta: &Meta) -> i64 {
    event.time.wrapping_add(meta.first_offset).clamp(-MAX_TIME, MAX_TIME)
}

#[inline(always)]
fn caller(function: Option<&Arc<Function>>, functions: &mut Functions) -> Caller {
    if let Some(function) = function {
        Caller::Function(functions.id(function))
    } else {
        Caller::Bottom
    }
}

/// One event's work on one process.
struct Turn<'a, O> {
    track: &'a mut Track,
    observer: &'a mut O,
    caveats: &'a mut Caveats,
    /// Whether the trace has `return_to` events.
    tree: bool,
}

impl<O: Observer> Turn<'_, O> {
    #[inline(always)]
    fn call(&mut self, event: &Event, meta: &Meta, called: Called, functions: &mut Functions) {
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
    fn result(&mut self, event: &Event, meta: &Meta, function: FunctionId) {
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
    fn resume(&mut self, resumed: Caller) {
        match (stack::resume(&self.track.frames, resumed), self.track.frames.last_mut()) {
            (None, Some(top)) => top.repeats -= 1,
            (kept, _) => self.unwind(kept.unwrap_or(0), true),
        }
    }

    #[inline]
    fn see(&mut self, event: &Event, meta: &Meta) {
        let depth = self.track.frames.last().map_or(0, Frame::inner);
        self.observer.see(Some(&self.track.process), event, meta, depth);
    }

    #[inline(always)]
    fn unwind(&mut self, length: usize, finished: bool) {
        if self.track.frames.len() > length {
            self.pop_to(length, finished);
        }
    }

    fn pop_to(&mut self, length: usize, finished: bool) {
        let Track { process, frames, .. } = &mut *self.track;
        while frames.len() > length
            && let Some(Frame { token, start, children, .. }) = frames.pop()
        {
            let total = process.clock - start;
            if let Some(parent) = frames.last_mut() {
                parent.children = total + parent.children;
            }
            self.caveats.unfinished += u64::from(!finished);
            let (own, is_root) = (total - children, frames.is_empty());
            self.observer.leave(&Done { process, token, total, own, finished, is_root });
        }
        if frames.capacity() > 8 * frames.len() + 64 {
            frames.shrink_to(2 * frames.len());
        }
    }
}
