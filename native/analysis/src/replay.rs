//! Plays a trace's events back onto the stacks and clocks of its processes.

use std::collections::HashMap;
use std::sync::Arc;

use ferrotrace_format::{Called, Event, Id, Kind, KindSet, Meta, RecordKind, Term};

use crate::caveats::Caveats;
use crate::cpu::Cpu;
use crate::leaders::Leaders;
use crate::lookahead::Lookahead;
use crate::observer::Observer;
use crate::process::Process;
use crate::stack::{Caller, Frame};
use crate::stack_update::{StackUpdate, Track, caller};
use crate::symbols::{Cache, Functions};

/// Past these, the stack that is being added to is given up, or every process.
const MAX_FRAMES: usize = 400_000;
const MAX_PROCESSES: usize = 200_000;
const MAX_TRACES: usize = 1000;
/// From this many on, processes that are in no call are retired.
const IDLE_PROCESSES: usize = 30_000;
/// Times are kept within this, so that no difference overflows.
const MAX_TIME: i64 = i64::MAX / 2;

struct Trace {
    identity: u64,
    /// Its latest time.
    end: i64,
    /// The slots that have had an event since its last gap.
    active: Vec<usize>,
}

/// The stacks of all processes.
pub struct Replay<O> {
    /// Who hears of them.
    pub observer: O,
    /// The functions so far.
    pub functions: Functions,
    /// What is missing so far.
    pub caveats: Caveats,
    /// The CPU samples so far.
    pub cpu: Cpu,
    /// The process samples so far.
    pub leaders: Leaders,
    /// Which kinds of event there have been.
    seen: KindSet,
    lookahead: Lookahead,
    tracks: Vec<Option<Track>>,
    free: Vec<usize>,
    slots: HashMap<(u64, Arc<Id>), u32>,
    cache: Cache<Id>,
    /// The last event's process, and its slot.
    latest: Option<(Arc<Id>, usize)>,
    /// That event's trace is the last in `traces`, has a spec with `call_tree`, and its calls and
    /// returns are in `seen`.
    is_steady: bool,
    retire_at: usize,
    frames: usize,
    /// The last heard from last.
    traces: Vec<Trace>,
}

impl<O: Observer> Replay<O> {
    /// Before the first event.
    pub fn new(observer: O, lookahead: Lookahead) -> Self {
        let (functions, caveats, tracks, free, slots, cache, latest, traces) = Default::default();
        let (seen, retire_at, frames) = (KindSet::default(), IDLE_PROCESSES, 0);
        Replay {
            observer,
            functions,
            caveats,
            cpu: Cpu::default(),
            leaders: Leaders::default(),
            seen,
            lookahead,
            tracks,
            free,
            slots,
            cache,
            latest,
            is_steady: false,
            retire_at,
            frames,
            traces,
        }
    }

    /// Whether there has been an event of this kind.
    pub fn has_seen(&self, kind: Kind) -> bool {
        self.seen.contains(kind)
    }

    /// Lets an event go by, and learns only that the trace has come this far. Gives its wall time.
    #[inline]
    pub fn pass(&mut self, event: &Event, meta: &Meta) -> i64 {
        let time = wall_time(event, meta);
        self.seen.insert(event.kind);
        if self.traces.last().is_none_or(|trace| trace.identity != meta.identity) {
            self.turn_to(meta.identity, time);
        }
        self.traces.last_mut().into_iter().for_each(|trace| trace.end = time);
        time
    }

    fn turn_to(&mut self, identity: u64, end: i64) {
        let known = self.traces.iter().position(|trace| trace.identity == identity);
        let trace =
            known.map_or(Trace { identity, end, active: Vec::new() }, |at| self.traces.remove(at));
        self.traces.push(trace);
        self.is_steady = false;
        if self.traces.len() > MAX_TRACES {
            self.abandon(0);
            self.traces.remove(0);
        }
    }

    /// Takes the next event.
    #[inline(always)]
    pub fn take(&mut self, event: &Event, meta: &Meta) {
        // Nearly every event of a big trace is a step in the call tree of the same process.
        if self.is_steady
            && matches!(event.kind, Kind::Call | Kind::ReturnTo)
            && let (Some(tracee), Some((latest, slot))) = (event.tracee, &self.latest)
            && Arc::ptr_eq(tracee, latest)
            && self.frames < MAX_FRAMES
            && let (Some(Some(track)), Some(called)) = (self.tracks.get_mut(*slot), event.called())
            && let Some(Trace { end, .. }) = self.traces.last_mut()
        {
            *end = wall_time(event, meta);
            track.process.step(Kind::Call, *end);
            let (before, observer) = (track.frames.len(), &mut self.observer);
            let mut update =
                StackUpdate { track, observer, caveats: &mut self.caveats, tree: true };
            if event.kind == Kind::Call {
                update.call(event, meta, called, &mut self.functions);
            } else {
                update.resume(Caller::Function(self.functions.id(called.function)));
                update.see(event, meta);
            }
            self.frames = self.frames + track.frames.len() - before;
        } else {
            // With a copy, the event itself can stay in registers.
            self.take_any(&event.clone(), meta);
        }
    }

    #[inline(never)]
    fn take_any(&mut self, event: &Event, meta: &Meta) {
        let time = self.pass(event, meta);
        if !meta.managed {
            self.lookahead.learn(event);
        }
        if let Some((kind, data)) = event.record() {
            self.caveats.note(kind, &data);
            match kind {
                RecordKind::Cpu => self.cpu.take(&data, event.time, meta),
                RecordKind::Processes => self.leaders.take(&data, event.time, meta),
                _ if hides_returns(kind, &data) => self.abandon(self.traces.len() - 1),
                _ => {}
            }
            // A sample is no event of its process, whose clock it would move.
            if kind.is_sample() {
                return self.observer.see(None, event, meta, 0);
            }
        }
        let Some(tracee) = event.tracee else { return self.observer.see(None, event, meta, 0) };
        let slot = self.slot(tracee, meta.identity, time);
        self.is_steady = meta.call_tree
            && meta.managed
            && self.has_seen(Kind::Call)
            && self.has_seen(Kind::ReturnTo);
        let tree = meta.call_tree || !meta.managed && self.lookahead.has_return_to;
        let Some(track) = &mut self.tracks[slot] else { return };
        track.process.step(event.kind, time);
        if !track.is_active
            && let Some(trace) = self.traces.last_mut()
        {
            track.is_active = true;
            trace.active.push(slot);
        }
        let (before, observer) = (track.frames.len(), &mut self.observer);
        let mut update = StackUpdate { track, observer, caveats: &mut self.caveats, tree };
        match (event.kind, event.called()) {
            (Kind::Call, Some(mut called)) => {
                called.returns |=
                    !meta.managed && self.lookahead.returning.contains(called.function);
                if self.frames >= MAX_FRAMES && !update.track.frames.is_empty() {
                    update.caveats.overflowed = true;
                    update.unwind(0, false);
                }
                update.call(event, meta, called, &mut self.functions);
            }
            (Kind::ReturnFrom | Kind::ExceptionFrom, Some(Called { function, .. })) => {
                update.result(event, meta, self.functions.id(function));
            }
            (Kind::ReturnTo, named) => {
                update.resume(caller(named.map(|named| named.function), &mut self.functions));
                update.see(event, meta);
            }
            (kind, named) => {
                update.see(event, meta);
                let hibernates = |named: Called| {
                    Some(self.functions.id(named.function)) == self.functions.hibernate
                };
                if kind == Kind::Exit || kind == Kind::Out && named.is_some_and(hibernates) {
                    update.unwind(0, true);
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
                    Some(Track { process, frames: Vec::new(), is_active: false });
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
            .for_each(|trace| trace.active.retain(|&slot| self.tracks[slot].is_some()));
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
        let (time, active) = (self.traces[at].end, std::mem::take(&mut self.traces[at].active));
        self.latest = None;
        for slot in active {
            let Some(track) = &mut self.tracks[slot] else { continue };
            track.is_active = false;
            let is_in_call = |frame: &Frame| shows_exits || frame.pending && !frame.tentative;
            if track.process.out || track.frames.iter().any(is_in_call) {
                track.process.advance(time);
            }
            track.process.forget_state();
            self.frames -= track.frames.len();
            let (observer, caveats) = (&mut self.observer, &mut self.caveats);
            StackUpdate { track, observer, caveats, tree: false }.unwind(0, false);
        }
    }

    /// Counts only from this wall time on, as if the open calls began then.
    pub fn restart(&mut self, time: i64) {
        for Track { process, frames, .. } in self.tracks.iter_mut().flatten() {
            (process.first, process.clock) = (time.clamp(-MAX_TIME, MAX_TIME), Default::default());
            frames.iter_mut().for_each(|frame| (frame.start, frame.children) = Default::default());
        }
        (self.cpu, self.leaders) = Default::default();
        self.caveats.restart();
        self.observer.restart();
    }

    /// Says that the traces go on at least until this wall time, although no more events are taken.
    pub fn reach(&mut self, time: i64) {
        self.traces.iter_mut().for_each(|trace| trace.end = time.clamp(-MAX_TIME, MAX_TIME));
    }

    /// Closes what is open, and retires everyone.
    pub fn finish<'a>(&mut self, metas: impl IntoIterator<Item = &'a Meta>) {
        self.abandon_all();
        self.retire_idle();
        self.caveats.overflowed |= self.functions.overflowed() || self.cpu.overflowed;
        metas.into_iter().for_each(|meta| self.caveats.conclude(meta));
    }
}

/// Whether after this record the end of a call that is open may never come.
fn hides_returns(kind: RecordKind, data: &Term) -> bool {
    match kind {
        RecordKind::Gap | RecordKind::Updated => true,
        RecordKind::Muted | RecordKind::Unmuted => {
            let classes = data.get("events").map_or(&[][..], Term::items);
            classes.iter().any(|class| class.as_atom() == Some("call"))
        }
        _ => false,
    }
}

#[inline(always)]
fn wall_time(event: &Event, meta: &Meta) -> i64 {
    event.time.wrapping_add(meta.first_offset).clamp(-MAX_TIME, MAX_TIME)
}
