//! Plays a trace's events back onto the stacks and clocks of its processes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ferrotrace_format::{Class, Event, Id, Kind, KindSet, Meta, RecordKind, Term};

use crate::caveats::Caveats;
use crate::cpu::Cpu;
use crate::leaders::Leaders;
use crate::lookahead::Lookahead;
use crate::mutes::names;
use crate::observer::Observer;
use crate::process::{Process, Spent};
use crate::stack::Caller;
use crate::stack_update::StackUpdate;
use crate::step::{catch_up, change_stack, reconsider};
use crate::symbols::{Cache, Functions};
use crate::trace::Trace;
use crate::track::Track;

/// Past these, the stack that is being added to is given up, or every process.
const MAX_FRAMES: usize = 400_000;
const MAX_PROCESSES: usize = 200_000;
const MAX_TRACES: usize = 1000;
/// From this many on, processes that are in no call are retired.
const IDLE_PROCESSES: usize = 30_000;
/// Times are kept within this, so that no difference overflows.
const MAX_TIME: i64 = i64::MAX / 2;

/// Why the open calls are given up.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    /// Any events may be missing.
    Gap,
    /// All calls and returns are missing from here on, or have been.
    CallsMuted,
    /// The trace ends, records something else from here on, or is too much for the replay.
    Limit,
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
    /// returns are in `seen`. The process is running, and none of its time is in doubt.
    is_steady: bool,
    retire_at: usize,
    frames: usize,
    /// The last heard from last.
    traces: Vec<Trace>,
    /// The processes that were spawned in the trace, and have not been seen to exit.
    children: HashSet<Arc<Id>>,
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
            children: HashSet::new(),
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
            self.turn_to(meta, time);
        }
        if let Some(trace) = self.traces.last_mut() {
            trace.end = time;
            trace.notice(event.kind);
        }
        time
    }

    fn turn_to(&mut self, meta: &Meta, end: i64) {
        let known = self.traces.iter().position(|trace| trace.identity == meta.identity);
        let trace = known.map_or_else(|| Trace::new(meta, end), |at| self.traces.remove(at));
        self.traces.push(trace);
        self.is_steady = false;
        if self.traces.len() > MAX_TRACES {
            self.abandon(0, Ending::Limit);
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
            track.process.run_until(*end);
            let (before, observer) = (track.frames.len(), &mut self.observer);
            let (caveats, functions) = (&mut self.caveats, &mut self.functions);
            let mut update = StackUpdate { track, observer, caveats, functions, tree: true };
            if event.kind == Kind::Call {
                update.call(event, meta, called);
            } else {
                let resumed = update.functions.id(called.function);
                update.resume(Caller::Function(resumed));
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
                RecordKind::Gap | RecordKind::Muted | RecordKind::Unmuted | RecordKind::Updated => {
                    self.take_loss(kind, &data, meta);
                }
                _ => {}
            }
            // A sample is no event of its process, whose clock it would move.
            if kind.is_sample() {
                return self.observer.see(None, event, meta, 0);
            }
        }
        let Some(tracee) = event.tracee else { return self.observer.see(None, event, meta, 0) };
        self.count_children(event.kind, tracee);
        let slot = self.slot(tracee, meta.identity, time);
        let has_tree_steps = self.has_seen(Kind::Call) && self.has_seen(Kind::ReturnTo);
        let tree = meta.call_tree || !meta.managed && self.lookahead.has_return_to;
        let (Some(track), Some(trace)) = (&mut self.tracks[slot], self.traces.last_mut()) else {
            return;
        };
        if !track.is_active {
            track.is_active = true;
            trace.active.push(slot);
        }
        let mut called = event.called();
        if let (Kind::Call, Some(called), false) = (event.kind, &mut called, meta.managed) {
            called.returns |= self.lookahead.returning.contains(called.function);
        }
        let (before, observer) = (track.frames.len(), &mut self.observer);
        let (caveats, functions) = (&mut self.caveats, &mut self.functions);
        let mut update = StackUpdate { track, observer, caveats, functions, tree };
        update.track.process.look_back(event.kind);
        update.advance(time);
        update.track.process.follow(event);
        if event.kind == Kind::Call && self.frames >= MAX_FRAMES && before > 0 {
            update.caveats.overflowed = true;
            update.unwind(0, false);
        }
        change_stack(&mut update, event, meta, called, trace);
        reconsider(&mut update, event.kind, called, trace);
        self.is_steady = meta.call_tree
            && meta.managed
            && has_tree_steps
            && trace.has_whole_stacks()
            && track.is_plainly_running();
        self.frames = self.frames + track.frames.len() - before;
    }

    /// Takes a record that says that events are missing, or are no longer.
    fn take_loss(&mut self, kind: RecordKind, data: &Term, meta: &Meta) {
        let Some(trace) = self.traces.last_mut() else { return };
        let (had_lost_scheduling, hid_calls) =
            (trace.has_lost_scheduling(), trace.mutes.hides_calls());
        let lacked_gc = trace.lacks(Class::Gc);
        trace.mutes.take(kind, data, meta.call_tree);
        self.is_steady = false;
        let loses_scheduling = trace.has_lost_scheduling() && !had_lost_scheduling;
        let loses_gc = trace.lacks(Class::Gc) && !lacked_gc;
        let loses_calls = trace.mutes.hides_calls() && !hid_calls;
        if loses_scheduling || loses_gc || loses_calls {
            for &slot in &trace.active {
                let Some(track) = &mut self.tracks[slot] else { continue };
                if loses_scheduling || loses_gc && track.process.is_collecting {
                    track.lose_state_at(trace.end);
                }
                if loses_calls {
                    track.hide_calls_at(trace.end);
                }
            }
        }
        let is_of_calls = data.get("events").is_some_and(|events| names(events, "call"));
        match kind {
            RecordKind::Gap => self.abandon(self.traces.len() - 1, Ending::Gap),
            RecordKind::Updated => self.abandon(self.traces.len() - 1, Ending::Limit),
            _ if is_of_calls => self.abandon(self.traces.len() - 1, Ending::CallsMuted),
            _ => {}
        }
    }

    #[inline]
    fn count_children(&mut self, kind: Kind, process: &Arc<Id>) {
        match kind {
            Kind::Spawned if self.children.len() < MAX_PROCESSES => {
                self.children.insert(process.clone());
            }
            Kind::Exit => _ = self.children.remove(process),
            _ => {}
        }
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
                *crate::symbols::entry(&mut self.tracks, slot) = Some(Track::new(process));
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
        (0..self.traces.len()).for_each(|at| self.abandon(at, Ending::Limit));
    }

    /// Closes every frame of one of `traces`.
    fn abandon(&mut self, at: usize, ending: Ending) {
        let active = std::mem::take(&mut self.traces[at].active);
        let trace = &mut self.traces[at];
        self.latest = None;
        for slot in active {
            let Some(track) = &mut self.tracks[slot] else { continue };
            let had_frames = !track.frames.is_empty();
            self.frames -= track.frames.len();
            let (observer, caveats) = (&mut self.observer, &mut self.caveats);
            let functions = &mut self.functions;
            let mut update = StackUpdate { track, observer, caveats, functions, tree: false };
            catch_up(&mut update, trace);
            update.unwind(0, false);
            track.is_cut_off |= had_frames && ending != Ending::Limit;
            if ending == Ending::CallsMuted {
                trace.active.push(slot);
            } else {
                track.is_active = false;
                track.lose_state_at(trace.end);
            }
        }
    }

    /// Where calls are muted to the end, the rest of the calls that this cut off is unattributed.
    fn report_cut_off_calls(&mut self) {
        for track in self.tracks.iter_mut().flatten().filter(|track| track.is_cut_off) {
            let trace = self.traces.iter().find(|trace| trace.identity == track.process.trace);
            let Some(trace) = trace.filter(|trace| trace.mutes.all_calls) else { continue };
            let rest = trace.end - track.process.now();
            let (observer, caveats) = (&mut self.observer, &mut self.caveats);
            StackUpdate { track, observer, caveats, functions: &mut self.functions, tree: false }
                .report_unattributed(None, Spent { wall: rest, unknown: rest, ..Spent::default() });
        }
    }

    /// Counts only from this wall time on, as if the open calls began then.
    pub fn restart(&mut self, time: i64) {
        for track in self.tracks.iter_mut().flatten() {
            track.restart(time.clamp(-MAX_TIME, MAX_TIME));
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
        self.report_cut_off_calls();
        self.retire_idle();
        self.caveats.surviving_children = self.children.len() as u64;
        self.caveats.overflowed |= self.functions.overflowed() || self.cpu.overflowed;
        metas.into_iter().for_each(|meta| self.caveats.conclude(meta));
    }
}

#[inline(always)]
fn wall_time(event: &Event, meta: &Meta) -> i64 {
    event.time.wrapping_add(meta.first_offset).clamp(-MAX_TIME, MAX_TIME)
}
