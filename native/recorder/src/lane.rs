//! One thread's way into a trace: the gates, its open block, and what it had to drop.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ferrotrace_format::{BlockWriter, FunctionKey, Kind, RARE_STREAM, Word};

use crate::clock::Clock;
use crate::config::Detail;
use crate::limits::{RateLimit, Tickets};
use crate::pool::{Block, Pool};
use crate::recorder::{Reason, Recorder};
use crate::watch::{Sighting, Verdict, Watch};
use crate::{Host, Notice};

/// The notices that one lane can hold between two sweeps.
const MAX_NOTICES: usize = 1024;

/// What the lanes of a running trace share. It is freed when the trace ends.
pub struct Live<H: 'static> {
    pub recorder: Arc<Recorder<H>>,
    pub pool: Pool,
    pub detail: Detail,
    pub metered: bool,
    /// Whether any of the next three is set.
    pub limited: bool,
    pub max_events: Option<Tickets>,
    pub max_rate: Option<RateLimit>,
    pub end_rate: Option<RateLimit>,
    pub watch: Option<Watch>,
}

/// Written under the lane's lock, and read at any time.
#[derive(Default)]
#[repr(align(128))]
pub struct Counters {
    pub accepted: AtomicU64,
    pub refused: AtomicU64,
}

#[inline(always)]
fn count(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed) + 1, Relaxed);
}

/// Events dropped in a row.
#[derive(Clone, Copy)]
pub struct Gap {
    pub time: i64,
    pub count: u64,
    pub cause: &'static str,
}

/// What to do with an event that the limits let through.
pub enum Admission<'a, H> {
    /// Write it to this block.
    Write(&'a mut BlockWriter, &'a H),
    /// It is counted by its tag. Count a call by its function too, in this block.
    Count(&'a mut BlockWriter),
}

/// Held by one thread at a time, for one event.
pub struct Lane<H: 'static> {
    live: Arc<Live<H>>,
    counters: Arc<Counters>,
    /// `None` for a lane that may not hold blocks.
    stream: Option<u32>,
    clock: Clock,
    block: Option<Box<Block>>,
    rare: Option<Box<Block>>,
    /// One for each cause: want of a block, and the rate.
    gaps: [Option<Gap>; 2],
    tags: [u64; Kind::ALL.len()],
    notices: Vec<Notice>,
}

/// What a sweep takes out of the lanes, beside their blocks.
#[derive(Default)]
pub struct Harvest {
    pub gaps: Vec<Gap>,
    pub tags: [u64; Kind::ALL.len()],
    pub notices: Vec<Notice>,
}

impl<H: Host> Lane<H> {
    pub(crate) fn new(live: Arc<Live<H>>, index: usize, writes: bool, start: i64) -> Self {
        Lane {
            counters: live.recorder.counters[index].clone(),
            stream: writes.then_some(index as u32),
            clock: Clock::new(start),
            block: None,
            rare: None,
            gaps: [None; 2],
            tags: [0; Kind::ALL.len()],
            notices: Vec::with_capacity(if live.watch.is_some() { MAX_NOTICES } else { 0 }),
            live,
        }
    }

    /// The VM's side of the trace.
    #[inline]
    pub fn host(&self) -> &H {
        &self.live.recorder.host
    }

    /// The time of an event that is happening now.
    #[inline(always)]
    pub fn now(&mut self, tracee: Word) -> i64 {
        self.clock.read(&self.live.recorder.host, tracee)
    }

    /// Whether events have to go through [`Self::watch`].
    #[inline]
    pub fn is_watched(&self) -> bool {
        self.live.watch.is_some()
    }

    /// Whether the event is of no use but to be counted for the budget, which this then does.
    #[inline]
    pub fn passes_over(&mut self, kind: Kind, approved: impl FnOnce(&H) -> u32) -> bool {
        let ignores = |watch: &Watch| watch.ignores(kind, || approved(self.host()));
        let is_ignored = self.live.watch.as_ref().is_some_and(ignores);
        if is_ignored {
            self.count_unrecorded(kind, None, self.clock.last);
        }
        is_ignored
    }

    /// Follows return frames, fires triggers and applies the gates that they work.
    #[inline]
    pub fn watch(&mut self, sighting: &Sighting) -> Verdict {
        let (live, notices) = (&*self.live, &mut self.notices);
        let verdict =
            |watch: &Watch| watch.see(&live.recorder, sighting, &mut notifier(live, notices));
        live.watch.as_ref().map_or(Verdict::default(), verdict)
    }

    /// Looks for calls that are slow and still running, and forgets dead processes. Gives each
    /// tracee for which triggers fired, and those as bits.
    pub fn patrol(&mut self, time: i64) -> Vec<(Word, u32)> {
        let (live, notices) = (&*self.live, &mut self.notices);
        let patrol =
            |watch: &Watch| watch.patrol(&live.recorder, time, &mut notifier(live, notices));
        live.watch.as_ref().map_or(Vec::new(), patrol)
    }

    /// Takes an event through the limits, and counts it as accepted or dropped.
    #[inline(always)]
    pub fn admit(&mut self, kind: Kind, time: i64) -> Option<Admission<'_, H>> {
        let passed = if self.live.limited { self.pass_limits(time) } else { self.make_room(time) };
        let block = self.block.as_mut().filter(|_| passed)?;
        count(&self.counters.accepted);
        block.events += 1;
        self.tags[kind as usize] += 1;
        if self.live.detail == Detail::Count {
            return Some(Admission::Count(&mut block.writer));
        }
        Some(Admission::Write(&mut block.writer, &self.live.recorder.host))
    }

    #[inline(never)]
    fn pass_limits(&mut self, time: i64) -> bool {
        if self.live.end_rate.as_ref().is_some_and(|limit| !limit.allows(time)) {
            self.live.recorder.end(Reason::MaxRate);
            return false;
        }
        if self.live.max_rate.as_ref().is_some_and(|limit| !limit.allows(time)) {
            self.refuse("max_rate", time);
            return false;
        }
        self.make_room(time)
            && self.live.max_events.as_ref().is_none_or(|tickets| {
                let left = tickets.take();
                if left == Some(0) {
                    self.live.recorder.end(Reason::MaxEvents);
                }
                left.is_some()
            })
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
        let Some(block) = renew(&self.live, &mut self.block, self.stream, from) else {
            self.refuse("buffer", time);
            return false;
        };
        for gap in self.gaps.iter_mut().filter_map(Option::take) {
            block.writer.gap(gap.time, gap.count, gap.cause);
            block.gapped += gap.count;
        }
        true
    }

    fn refuse(&mut self, cause: &'static str, time: i64) {
        count(&self.counters.refused);
        let is_place = |gap: &Option<Gap>| gap.is_some_and(|gap| gap.cause == cause);
        let place =
            self.gaps.iter().position(is_place).or(self.gaps.iter().position(Option::is_none));
        self.gaps[place.unwrap_or(0)].get_or_insert(Gap { time, count: 0, cause }).count += 1;
    }

    /// Counts an event that is not recorded, so that the budget knows where the time goes.
    #[inline(never)]
    pub fn count_unrecorded(&mut self, kind: Kind, called: Option<FunctionKey>, time: i64) {
        if !self.live.metered || self.live.detail == Detail::Count {
            return;
        }
        self.tags[kind as usize] += 1;
        let from = self.first_unwritten(time);
        if let Some(function) = called
            && let Some(block) = renew(&self.live, &mut self.block, self.stream, from)
        {
            block.writer.called(function);
        }
    }

    /// The time that a new block has to start from.
    fn first_unwritten(&self, time: i64) -> i64 {
        self.gaps.iter().flatten().fold(time, |from, gap| gap.time.min(from))
    }

    /// Writes one of Ferrotrace's own records, which pass every gate.
    /// With no room, the record counts as a dropped event.
    pub fn note(&mut self, time: i64, write: impl Fn(&mut BlockWriter, &H)) {
        if self.note_often(time, &write) {
            self.keep_rare(time, write);
        }
    }

    /// The same for a kind of record that would crowd the rare ones out. False if there is no room.
    pub fn note_often(&mut self, time: i64, write: impl FnOnce(&mut BlockWriter, &H)) -> bool {
        let block = self.make_room(time).then_some(self.block.as_mut()).flatten();
        block.map(|block| write(&mut block.writer, &self.live.recorder.host)).is_some()
    }

    /// Writes a second copy of an event, which busy ones cannot push out of the ring.
    pub fn keep_rare(&mut self, time: i64, write: impl FnOnce(&mut BlockWriter, &H)) {
        let stream = self.stream.and(self.live.recorder.ring.as_ref()).map(|_| RARE_STREAM);
        if let Some(block) = renew(&self.live, &mut self.rare, stream, time) {
            write(&mut block.writer, &self.live.recorder.host);
        }
    }

    pub(crate) fn last_time(&self) -> i64 {
        self.clock.last
    }

    /// Gives up all that the lane holds. Its next event will be later than any before this call.
    pub(crate) fn sweep(&mut self, harvest: &mut Harvest) {
        self.clock.end_burst();
        for block in [self.block.take(), self.rare.take()].into_iter().flatten() {
            self.live.pool.seal(block);
        }
        harvest.gaps.extend(self.gaps.iter_mut().filter_map(Option::take));
        harvest.notices.append(&mut self.notices);
        for (total, count) in harvest.tags.iter_mut().zip(&mut self.tags) {
            *total += std::mem::take(count);
        }
    }
}

/// The open block, after swapping it for an empty one if it is full.
fn renew<'a, H>(
    live: &Live<H>,
    open: &'a mut Option<Box<Block>>,
    stream: Option<u32>,
    time: i64,
) -> Option<&'a mut Block> {
    if let Some(full) = open.take_if(|block| block.writer.is_full()) {
        let wakes = live.pool.is_worth_waking(&full);
        live.pool.seal(full);
        if wakes {
            live.recorder.wake();
        }
    }
    if open.is_none() {
        *open = live.pool.start(stream?, time);
    }
    open.as_deref_mut()
}

fn notifier<H>(live: &Live<H>, notices: &mut Vec<Notice>) -> impl FnMut(Notice) {
    |notice| {
        if notices.len() < MAX_NOTICES {
            notices.push(notice);
            live.recorder.request_sweep();
        } else {
            live.recorder.untracked.fetch_add(1, Relaxed);
        }
    }
}
