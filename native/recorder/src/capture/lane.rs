//! One thread's way into a trace: the gates, its open block, and what it had to drop.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ferrotrace_format::{BlockWriter, Kind, RARE_STREAM, Word};

use super::clock::Clock;
use super::pool::Block;
use super::shared::{Counters, Detail, Selection, Shared};
use super::spare::{RecordCopy, Spares};
use crate::gap::{Gap, GapCause};
use crate::host::{Host, Notice};
use crate::reason::Reason;
use crate::statistics::Counting;
use crate::triggers::{Context, OpenFrames, TriggerSet, Verdict, WatchedEvent};

/// The notices that one lane can hold between two sweeps.
const MAX_NOTICES: usize = 1024;

#[inline(always)]
fn count(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed) + 1, Relaxed);
}

/// Whether a lane may hold blocks. With a small buffer, there are not enough for all lanes.
#[derive(Clone, Copy)]
pub enum LaneRole {
    /// It fills blocks, which carry this number.
    Writer { stream: u32 },
    /// It only counts the events that it has to drop.
    Overflow,
}

/// What to do with an event that the limits let through.
pub enum Admission<'a, H> {
    /// Write it to this block.
    Write(&'a mut BlockWriter, &'a H),
    /// It is counted by its tag. Count a call by its function too, in this block.
    Count(&'a mut BlockWriter),
}

/// How well a lane guards one of Ferrotrace's own records against being lost.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Importance {
    /// There are so many of its kind that they would crowd the rare ones out of a ring.
    Routine,
    /// A ring keeps a second copy, which busy events cannot push out.
    Rare,
    /// Without it the trace would be misread. It goes to a spare block, which neither a full buffer nor a
    /// stalled destination loses. That may allocate, so callbacks write no such record.
    Essential,
}

/// Held by one thread at a time, for one event.
pub struct Lane<H: 'static> {
    shared: Arc<Shared<H>>,
    /// These three are copies from `shared`. Every event needs them, and each pointer that it has to
    /// follow shows in its cost.
    host: Arc<H>,
    detail: Detail,
    is_limited: bool,
    counters: Arc<Counters>,
    role: LaneRole,
    selection: Selection,
    is_watched: bool,
    clock: Clock,
    block: Option<Box<Block>>,
    /// The ring's second copy of rare events.
    rare: Option<Box<Block>>,
    spares: Spares,
    /// Two causes are told apart. The next event that finds room writes them.
    gaps: [Option<Gap>; 2],
    tags: [u64; Kind::ALL.len()],
    notices: Vec<Notice>,
    counting: Option<Box<Counting>>,
}

/// What a sweep takes out of the lanes, beside their blocks.
pub struct SweepResult {
    pub gaps: Vec<Gap>,
    /// How many events of each kind there were.
    pub tags: [u64; Kind::ALL.len()],
    pub notices: Vec<Notice>,
    pub spares: Vec<(RecordCopy, BlockWriter)>,
}

impl Default for SweepResult {
    fn default() -> Self {
        let (gaps, notices, spares) = Default::default();
        SweepResult { gaps, tags: [0; Kind::ALL.len()], notices, spares }
    }
}

impl<H: Host> Lane<H> {
    pub(crate) fn new(
        shared: Arc<Shared<H>>,
        counters: Arc<Counters>,
        role: LaneRole,
        counting: Option<Box<Counting>>,
        start: i64,
    ) -> Self {
        Lane {
            host: shared.host.clone(),
            detail: shared.detail,
            is_limited: shared.limits.is_some(),
            shared,
            counters,
            role,
            selection: Selection::default(),
            is_watched: false,
            clock: Clock::new(start),
            block: None,
            rare: None,
            spares: Spares::default(),
            gaps: [None; 2],
            tags: [0; Kind::ALL.len()],
            notices: Vec::new(),
            counting,
        }
    }

    /// Applies a new selection. This allocates, so callbacks do not call it.
    pub(crate) fn select(&mut self, selection: Selection) {
        self.selection = selection;
        if selection.frames {
            self.shared.watch.track_processes();
        }
        // Frames that are open still have to be followed, so a watched lane stays so.
        self.is_watched |= selection.frames || self.shared.watch.has_triggers();
        if self.is_watched {
            self.notices.reserve(MAX_NOTICES - self.notices.len());
        }
    }

    /// The VM's side of the trace.
    #[inline]
    pub fn host(&self) -> &H {
        &self.host
    }

    /// For a trace that keeps statistics.
    #[inline]
    pub fn counting(&mut self) -> Option<(&mut Counting, &H)> {
        Some((self.counting.as_deref_mut()?, &self.host))
    }

    /// Counts one thing that did not fit its table.
    pub fn count_untracked(&self) {
        self.shared.handle.count_untracked();
    }

    /// The time of an event that is happening now.
    #[inline(always)]
    pub fn now(&mut self, tracee: Word) -> i64 {
        self.clock.read(&*self.host, tracee)
    }

    /// Whether events have to go through [`Self::watch`].
    #[inline]
    pub fn is_watched(&self) -> bool {
        self.is_watched
    }

    /// Whether every call is written to a block, with no trigger, frame or count to look after.
    #[inline]
    pub fn writes_all_calls(&self) -> bool {
        !self.is_watched
            && !self.selection.unrecorded.contains(Kind::Call)
            && self.detail != Detail::Count
    }

    /// Whether the event is of no use: it is not recorded, and means nothing to any trigger.
    #[inline]
    pub fn passes_over(&self, kind: Kind, approved: impl FnOnce(&H) -> TriggerSet) -> bool {
        self.selection.unrecorded.contains(kind)
            && self.shared.watch.is_deaf_to(kind, || approved(self.host()))
    }

    /// Keeps count of return frames through an event that is neither recorded nor shown to triggers.
    pub fn follow_frames(&mut self, watched: &WatchedEvent) {
        self.shared.watch.follow_frames(context(&self.shared, &mut self.notices), watched);
    }

    /// How many return frames the process has open.
    pub fn depth(&self, tracee: Word) -> u32 {
        self.shared.watch.depth(tracee)
    }

    /// Counts the return frames of all processes, and forgets dead ones.
    pub(crate) fn count_frames(&self) -> OpenFrames {
        self.shared.watch.count_frames(&*self.host)
    }

    /// Says whether the node has too many return frames, so that small piles count as too big.
    pub(crate) fn set_crowded(&self, is_crowded: bool) {
        self.shared.watch.set_crowded(is_crowded);
    }

    /// Takes the open frames for closed, after a time in which returns were not seen.
    pub fn forget_frames(&self) {
        self.shared.watch.forget_frames();
    }

    /// Follows return frames, fires triggers and applies the gates that they work.
    #[inline]
    pub fn watch(&mut self, watched: &WatchedEvent) -> Verdict {
        let is_recorded = !self.selection.unrecorded.contains(watched.kind);
        self.shared.watch.see(context(&self.shared, &mut self.notices), watched, is_recorded)
    }

    /// Looks for calls that are slow and still running. Gives each tracee for which triggers
    /// fired, with those triggers.
    pub fn check_slow_calls(&mut self, time: i64) -> Vec<(Word, TriggerSet)> {
        self.shared.watch.check_slow_calls(context(&self.shared, &mut self.notices), time)
    }

    /// Takes an event through the limits, and counts it as accepted or dropped.
    #[inline(always)]
    pub fn admit(&mut self, kind: Kind, time: i64) -> Option<Admission<'_, H>> {
        let passed = if self.is_limited { self.pass_limits(time) } else { self.make_room(time) };
        let block = self.block.as_mut().filter(|_| passed)?;
        count(&self.counters.accepted);
        block.events += 1;
        self.tags[kind as usize] += 1;
        if self.detail == Detail::Count {
            return Some(Admission::Count(&mut block.writer));
        }
        Some(Admission::Write(&mut block.writer, &*self.host))
    }

    #[inline(never)]
    fn pass_limits(&mut self, time: i64) -> bool {
        let Some(limits) = &self.shared.limits else { return self.make_room(time) };
        if limits.end_rate.as_ref().is_some_and(|limit| !limit.allows(time)) {
            self.shared.handle.end(Reason::MaxRate);
            return false;
        }
        if limits.max_rate.as_ref().is_some_and(|limit| !limit.allows(time)) {
            self.refuse(GapCause::MaxRate, time);
            return false;
        }
        self.make_room(time) && self.take_ticket()
    }

    /// Whether `max_events` allows one more event. The last one ends the trace.
    fn take_ticket(&self) -> bool {
        let tickets = self.shared.limits.as_ref().and_then(|limits| limits.max_events.as_ref());
        let Some(tickets) = tickets else { return true };
        let left = tickets.take();
        if left == Some(0) {
            self.shared.handle.end(Reason::MaxEvents);
        }
        left.is_some()
    }

    /// Makes sure that the biggest event fits in the open block, or counts one as dropped.
    #[inline(always)]
    fn make_room(&mut self, time: i64) -> bool {
        let ready = self.block.as_ref().is_some_and(|block| !block.writer.is_full());
        (ready && matches!(self.gaps, [None, None])) || self.make_room_slowly(time)
    }

    #[cold]
    fn make_room_slowly(&mut self, time: i64) -> bool {
        self.gaps.sort_unstable_by_key(|gap| gap.map(|gap| gap.time));
        let from = self.first_unwritten(time);
        let Some(block) = renew(&self.shared, &mut self.block, self.role, from) else {
            self.refuse(GapCause::Buffer, time);
            return false;
        };
        for gap in self.gaps.iter_mut().filter_map(Option::take) {
            block.writer.gap(gap.time, gap.count, gap.cause.name());
            block.gapped += gap.count;
        }
        true
    }

    fn refuse(&mut self, cause: GapCause, time: i64) {
        count(&self.counters.refused);
        let is_place = |gap: &Option<Gap>| gap.is_some_and(|gap| gap.cause == cause);
        let place =
            self.gaps.iter().position(is_place).or(self.gaps.iter().position(Option::is_none));
        self.gaps[place.unwrap_or(0)].get_or_insert(Gap { time, count: 0, cause }).count += 1;
    }

    /// Counts the event that was just admitted as dropped after all, as it could not be written.
    #[cold]
    pub fn take_back(&mut self, kind: Kind, time: i64) {
        self.counters.accepted.fetch_sub(1, Relaxed);
        self.tags[kind as usize] -= 1;
        if let Some(block) = &mut self.block {
            block.events -= 1;
        }
        self.refuse(GapCause::InternalError, time);
    }

    /// The time that a new block has to start from.
    fn first_unwritten(&self, time: i64) -> i64 {
        self.gaps.iter().flatten().fold(time, |from, gap| gap.time.min(from))
    }

    /// Writes one of Ferrotrace's own records, which pass every gate.
    /// With no room, the record counts as a dropped event.
    pub fn write_record(
        &mut self,
        importance: Importance,
        time: i64,
        write: impl Fn(&mut BlockWriter, &H),
    ) {
        if importance == Importance::Essential && self.write_spare(RecordCopy::First, time, &write)
        {
            if self.shared.keeps_rare && !self.keep_rare(time, &write) {
                self.write_spare(RecordCopy::Rare, time, &write);
            }
        } else if self.write_to_block(time, &write) && importance != Importance::Routine {
            self.keep_rare(time, write);
        }
    }

    fn write_spare(
        &mut self,
        copy: RecordCopy,
        time: i64,
        write: impl FnOnce(&mut BlockWriter, &H),
    ) -> bool {
        self.shared.handle.end_quiet();
        self.spares
            .block(copy, time)
            .is_some_and(|block| block.attempt(|block| write(block, &self.host)))
    }

    /// False if there is no room.
    fn write_to_block(&mut self, time: i64, write: impl FnOnce(&mut BlockWriter, &H)) -> bool {
        let Some(block) = self.make_room(time).then_some(self.block.as_mut()).flatten() else {
            return false;
        };
        let is_written = block.writer.attempt(|writer| write(writer, &*self.host));
        if !is_written {
            self.refuse(GapCause::InternalError, time);
        }
        is_written
    }

    /// Writes a second copy of an event, which busy ones cannot push out of the ring. False if there
    /// is no ring, or no room.
    pub fn keep_rare(&mut self, time: i64, write: impl FnOnce(&mut BlockWriter, &H)) -> bool {
        if self.shared.keeps_rare
            && let LaneRole::Writer { .. } = self.role
            && let role = (LaneRole::Writer { stream: RARE_STREAM })
            && let Some(block) = renew(&self.shared, &mut self.rare, role, time)
        {
            return block.writer.attempt(|writer| write(writer, &*self.host));
        }
        false
    }

    pub(crate) fn last_time(&self) -> i64 {
        self.clock.last
    }

    /// Gives up all that the lane holds. Its next event will be later than any before this call.
    pub(crate) fn sweep(&mut self, result: &mut SweepResult) {
        self.clock.end_burst();
        self.counting.iter_mut().for_each(|counting| counting.flush());
        for block in [self.block.take(), self.rare.take()].into_iter().flatten() {
            self.shared.pool.seal(block);
        }
        result.gaps.extend(self.gaps.iter_mut().filter_map(Option::take));
        result.notices.append(&mut self.notices);
        result.spares.append(&mut self.spares.0);
        for (total, count) in result.tags.iter_mut().zip(&mut self.tags) {
            *total += std::mem::take(count);
        }
    }
}

/// The open block, after swapping it for an empty one if it is full.
fn renew<'a, H>(
    shared: &Shared<H>,
    open: &'a mut Option<Box<Block>>,
    role: LaneRole,
    time: i64,
) -> Option<&'a mut Block> {
    if let Some(full) = open.take_if(|block| block.writer.is_full()) {
        let wakes = shared.pool.is_worth_waking(&full);
        shared.pool.seal(full);
        if wakes {
            shared.handle.wake();
        }
    }
    if let (None, LaneRole::Writer { stream }) = (&open, role) {
        *open = shared.pool.start(stream, time);
        shared.handle.end_quiet();
    }
    open.as_deref_mut()
}

#[inline(always)]
fn context<'a, H>(shared: &'a Shared<H>, notices: &'a mut Vec<Notice>) -> Context<'a, H> {
    Context { handle: &shared.handle, host: &shared.host, notices }
}
