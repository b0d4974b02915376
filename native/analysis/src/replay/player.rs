//! Plays a trace's events back onto the stacks and clocks of its processes.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;

use ferrotrace_format::{Class, Event, Events, FileError, Id, Kind, KindSet, Meta, Record, Source};

use super::caveats::Caveats;
use super::lookahead::Lookahead;
use super::observer::Observer;
use super::process::{Process, TimeSplit};
use super::stack::Caller;
use super::stack_update::StackUpdate;
use super::step::{catch_up, change_stack, reconsider};
use super::symbols::{Cache, Functions, entry};
use super::trace::TraceState;
use super::track::Track;
use crate::driver::{Item, Outside, Query, QueryError, Traces, bounded};

/// Past these, the stack that is being added to is given up, or every process.
const MAX_FRAMES: usize = 400_000;
const MAX_PROCESSES: usize = 200_000;
const MAX_TRACES: usize = 1000;
/// From this many on, processes that are in no call are retired.
const IDLE_PROCESSES: usize = 30_000;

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
    /// How many processes were left when the idle ones were last retired.
    kept_processes: usize,
    /// Whether it has replayed events before the scope, whose times it has yet to forget.
    is_early: bool,
    frames: usize,
    /// The last heard from last.
    traces: Vec<TraceState>,
    /// The processes that were spawned in the trace, and have not been seen to exit.
    children: HashSet<Arc<Id>>,
}

#[inline(always)]
fn is_step(event: &Event) -> bool {
    matches!(event.kind, Kind::Call | Kind::ReturnTo) && event.called().is_some()
}

impl<O: Observer> Query for Replay<O> {
    fn prepare(&mut self, source: &mut Source) -> Result<(), FileError> {
        Lookahead::of(source).map(|lookahead| self.lookahead = lookahead)
    }

    #[inline(always)]
    fn take(&mut self, item: &Item) -> Result<(), QueryError> {
        self.play(item);
        Ok(())
    }

    #[inline(never)]
    fn take_many(&mut self, events: &mut Events, meta: &Meta, traces: &Traces) {
        let Some(first) = events.peek().filter(|first| self.can_step(first)) else { return };
        let steps =
            events.clone().take_while(|event| is_step(event) && event.has_tracee_of(&first));
        if let Some(last) = self.play_steps(steps, meta, traces).checked_sub(1) {
            events.nth(last);
        }
    }

    fn skip(&mut self, item: &Item, why: Outside) -> Result<(), QueryError> {
        match why {
            // Calls that are open at the start count too, for an observer that can forget the others.
            Outside::Before if O::RESTARTS => {
                self.is_early = true;
                self.play_any(item);
            }
            Outside::Before | Outside::OtherProcess => _ = self.pass(item),
            Outside::After => {
                self.restart_if_due(item);
                // The traces go on at least until then, although no more events are taken.
                let until = bounded(*item.traces.times.end());
                self.traces.iter_mut().for_each(|trace| trace.end = until);
            }
        }
        Ok(())
    }

    /// Closes what is open, and retires everyone.
    fn finish(&mut self, traces: &Traces) -> io::Result<()> {
        if self.is_early {
            // The traces have ended before the scope began.
            self.restart(bounded(i64::MAX));
        }
        self.abandon_all();
        self.report_cut_off_calls();
        self.retire_idle();
        self.caveats.surviving_children = self.children.len() as u64;
        self.caveats.overflowed |= self.functions.overflowed();
        self.observer.finish(traces, &mut self.caveats);
        Ok(())
    }
}

impl<O: Observer> Replay<O> {
    /// Before the first event.
    pub fn new(observer: O) -> Self {
        let (functions, caveats, seen, lookahead, tracks, free, slots, cache) = Default::default();
        let (latest, is_steady, kept_processes, is_early, frames, traces, children) =
            Default::default();
        Replay {
            observer,
            functions,
            caveats,
            seen,
            lookahead,
            tracks,
            free,
            slots,
            cache,
            latest,
            is_steady,
            kept_processes,
            is_early,
            frames,
            traces,
            children,
        }
    }

    /// Whether there has been an event of this kind.
    pub fn has_seen(&self, kind: Kind) -> bool {
        self.seen.contains(kind)
    }

    /// Lets an event go by, and learns only that the trace has come this far. Gives its wall time.
    #[inline]
    fn pass(&mut self, item: &Item) -> i64 {
        self.restart_if_due(item);
        let (Item { event, meta, .. }, time) = (item, item.steady_time());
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
        let trace = known.map_or_else(|| TraceState::new(meta, end), |at| self.traces.remove(at));
        self.traces.push(trace);
        self.is_steady = false;
        if self.traces.len() > MAX_TRACES {
            self.abandon(0, Ending::Limit);
            self.traces.remove(0);
        }
    }

    /// Takes the next event.
    #[inline(always)]
    pub(crate) fn play(&mut self, item: &Item) {
        if is_step(&item.event) && self.can_step(&item.event) {
            self.play_steps([item.event], item.meta, item.traces);
        } else {
            // With a copy, the event itself can stay in registers.
            self.play_any(&item.clone());
        }
    }

    /// Whether the event is of the process that had the one before, and nothing is in doubt about that.
    #[inline(always)]
    fn can_step(&self, event: &Event) -> bool {
        let is_latest = |(tracee, (latest, _)): (_, &(_, _))| Arc::ptr_eq(tracee, latest);
        self.is_steady
            && self.frames < MAX_FRAMES
            && event.tracee.zip(self.latest.as_ref()).is_some_and(is_latest)
    }

    /// Takes calls and returns of that process, which is what nearly all of a big trace is, and says how many.
    #[inline(always)]
    fn play_steps<'a>(
        &mut self,
        steps: impl IntoIterator<Item = Event<'a>>,
        meta: &'a Meta,
        traces: &'a Traces<'a>,
    ) -> usize {
        let track = self.latest.as_ref().and_then(|&(_, slot)| self.tracks[slot].as_mut());
        let Some((track, trace)) = track.zip(self.traces.last_mut()) else { return 0 };
        let (before, observer) = (track.frames.len(), &mut self.observer);
        let (caveats, functions) = (&mut self.caveats, &mut self.functions);
        let mut update = StackUpdate { track, observer, caveats, functions, tree: true };
        let mut count = 0;
        for (event, called) in steps.into_iter().map_while(|event| Some((event, event.called()?))) {
            count += 1;
            let item = &Item { event, record: None, meta, traces };
            trace.end = item.steady_time();
            update.track.process.run_until(trace.end);
            if event.kind == Kind::Call {
                update.call(item, called);
            } else {
                let resumed = update.functions.id(called.function);
                update.resume(Caller::Function(resumed));
                update.see(item);
            }
        }
        self.frames = self.frames + track.frames.len() - before;
        count
    }

    #[inline(never)]
    fn play_any(&mut self, item: &Item) {
        let (Item { event, meta, .. }, time) = (item, self.pass(item));
        if !meta.managed {
            self.lookahead.learn(event);
        }
        if let Some(
            record @ (Record::Gap(_) | Record::Muted(_) | Record::Unmuted(_) | Record::Updated(_)),
        ) = item.record
        {
            self.take_loss(record, meta);
        } else if item.is_sample() {
            // A sample is no event of its process, whose clock it would move.
            return self.observer.see(None, item, 0);
        }
        let Some(tracee) = event.tracee else { return self.observer.see(None, item, 0) };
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
            called.returns |= self.lookahead.returning.contains(called.function.get());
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
        change_stack(&mut update, item, called, trace);
        reconsider(&mut update, event.kind, called, trace);
        self.is_steady = meta.call_tree
            && meta.managed
            && has_tree_steps
            && !self.is_early
            && trace.has_whole_stacks()
            && track.is_plainly_running();
        self.frames = self.frames + track.frames.len() - before;
    }

    /// Takes a record that says that events are missing, or are no longer.
    fn take_loss(&mut self, record: &Record, meta: &Meta) {
        let Some(trace) = self.traces.last_mut() else { return };
        let (had_lost_scheduling, hid_calls) =
            (trace.has_lost_scheduling(), trace.mutes.hides_calls());
        let lacked_gc = trace.lacks(Class::Gc);
        trace.mutes.take(record, meta.call_tree);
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
        if let Record::Muted(mute) = record {
            self.caveats.muted.add(mute);
        }
        let ending = match record {
            Record::Gap(_) => Ending::Gap,
            Record::Updated(_) => Ending::Limit,
            Record::Muted(mute) | Record::Unmuted(mute) if mute.has_events("call") => {
                Ending::CallsMuted
            }
            _ => return,
        };
        self.abandon(self.traces.len() - 1, ending);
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
        if self.slots.len() >= (self.kept_processes + IDLE_PROCESSES).min(MAX_PROCESSES) {
            self.make_room();
        }
        let make = || {
            *self.slots.entry((trace, id.clone())).or_insert_with(|| {
                let slot = self.free.pop().unwrap_or(self.tracks.len());
                let process = Process::new(slot, id.clone(), trace, time);
                *entry(&mut self.tracks, slot) = Some(Track::new(process));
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
        self.kept_processes = self.slots.len();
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
                .report_unattributed(
                    None,
                    TimeSplit { wall: rest, unknown: rest, ..TimeSplit::default() },
                );
        }
    }

    #[inline]
    fn restart_if_due(&mut self, item: &Item) {
        if self.is_early && item.wall_time() >= *item.traces.times.start() {
            self.restart(bounded(*item.traces.times.start()));
        }
    }

    /// Counts only from this wall time on, as if the open calls began then.
    fn restart(&mut self, time: i64) {
        self.tracks.iter_mut().flatten().for_each(|track| track.restart(time));
        self.is_early = false;
        self.caveats.restart();
        self.observer.restart();
    }
}
