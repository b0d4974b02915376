//! Gives each event to the folds that want it.

use std::io;

use ferrotrace_analysis::calls::{By, Profile};
use ferrotrace_analysis::driver::{Item, Query, QueryError, Traces};
use ferrotrace_analysis::replay::Replay;
use ferrotrace_analysis::requests::Requests;
use ferrotrace_analysis::samples::{
    LevelSamples, MemorySamples, ProcessSamples, Spans, Statistics, WaitSamples,
};
use ferrotrace_analysis::stacks::{CallStacks, StackTimes, Unit};
use ferrotrace_format::records::WaitRole;
use ferrotrace_format::{FileError, Kind, Meta, Record, Source};

use super::collections::Collections;
use super::crashes::Crashes;
use super::firings::Firings;
use super::followed::Followed;
use super::lines::HotLines;
use super::natives::Natives;
use super::slices::Slices;
use super::timeline::Timeline;

/// A stack of timed calls that takes less of a slice counts as part of the one below.
const LEAST_OF_A_SLICE: f64 = 0.0001;

/// What has been read so far.
#[allow(missing_docs)]
pub struct Evidence {
    /// The recorded calls, by function.
    pub profile: Replay<Profile>,
    /// The CPU samples.
    pub samples: StackTimes,
    /// The stacks at which processes have waited.
    pub waiting: StackTimes,
    pub lines: HotLines,
    pub processes: ProcessSamples,
    pub waits: WaitSamples,
    pub levels: LevelSamples,
    pub natives: Natives,
    pub memory: MemorySamples,
    pub statistics: Statistics,
    pub spans: Spans,
    pub collections: Collections,
    pub crashes: Crashes,
    pub firings: Firings,
    pub followed: Followed,
    pub timeline: Timeline,
    pub slices: Slices,
    /// The wall time of the last event, once there is one.
    end: Option<i64>,
    stacks: Replay<CallStacks>,
    requests: Requests,
    has_triggers: bool,
}

impl Default for Evidence {
    fn default() -> Self {
        let mut stacks = CallStacks::new(Unit::Wall, LEAST_OF_A_SLICE, Vec::new());
        stacks.slice = Some(0);
        Evidence {
            profile: Replay::new(Profile::new(By::Function)),
            samples: StackTimes::new(Unit::Cpu),
            waiting: StackTimes::new(Unit::Waiting),
            lines: HotLines::default(),
            processes: ProcessSamples::default(),
            waits: WaitSamples::default(),
            levels: LevelSamples::default(),
            natives: Natives::default(),
            memory: MemorySamples::default(),
            statistics: Statistics::default(),
            spans: Spans::default(),
            collections: Collections::default(),
            crashes: Crashes::default(),
            firings: Firings::default(),
            followed: Followed::default(),
            timeline: Timeline::default(),
            slices: Slices::new(0),
            end: None,
            stacks: Replay::new(stacks),
            requests: Requests::default(),
            has_triggers: false,
        }
    }
}

impl Query for Evidence {
    fn prepare(&mut self, source: &mut Source) -> Result<(), FileError> {
        self.profile.prepare(source)?;
        self.stacks.prepare(source)
    }

    #[inline]
    fn take(&mut self, item: &Item) -> Result<(), QueryError> {
        let now = item.steady_time().clamp(-i64::MAX / 4, i64::MAX / 4);
        let end = self.end.unwrap_or_else(|| self.begin(now, item.traces)).max(now);
        self.end = Some(end);
        if self.slices.is_over(end) {
            self.next_slice(end);
        }
        self.profile.take(item)?;
        self.stacks.take(item)?;
        // Nearly every event of a big trace is one of these.
        let is_plain = matches!(item.event.kind, Kind::Call | Kind::ReturnTo);
        if is_plain && !item.meta.follows && !self.has_triggers {
            Ok(())
        } else {
            self.take_any(item)
        }
    }

    fn finish(&mut self, traces: &Traces) -> io::Result<()> {
        self.requests.finish(traces)?;
        self.take_requests(traces);
        self.profile.finish(traces)?;
        self.stacks.finish(traces)
    }
}

impl Evidence {
    /// Whether it has had no event and no sample.
    pub fn is_empty(&self) -> bool {
        self.end.is_none()
    }

    /// The nanoseconds from the first event to the last, or that statistics or spans cover if that is more.
    pub fn nanoseconds(&self) -> i64 {
        self.end
            .map_or(0, |end| end - self.slices.start)
            .max(self.statistics.nanoseconds())
            .max(self.spans.nanoseconds())
    }

    /// The stacks of the timed calls. A call's time is in the slice in which it ends.
    pub fn timed(&self) -> &StackTimes {
        &self.stacks.observer.times
    }

    #[cold]
    fn begin(&mut self, now: i64, traces: &Traces) -> i64 {
        let has_none = |meta: &&Meta| meta.option("triggers") == Some("[]");
        (self.has_triggers, self.slices) = (!traces.metas.iter().all(has_none), Slices::new(now));
        now
    }

    #[inline(never)]
    fn take_any(&mut self, item: &Item) -> Result<(), QueryError> {
        use Kind::*;
        self.requests.take(item)?;
        self.take_requests(item.traces);
        if self.has_triggers {
            self.firings.take(item);
        }
        match item.event.kind {
            Receive | Exit | Log => self.crashes.take(item),
            GcMinorStart | GcMinorEnd | GcMajorStart | GcMajorEnd => {
                self.collections.take(&item.event, item.meta)
            }
            _ => {}
        }
        item.record.inspect(|record| self.take_record(record, item));
        self.processes.take(item)?;
        self.waits.take(item)?;
        self.levels.take(item)?;
        self.statistics.take(item)?;
        self.spans.take(item)?;
        self.memory.take(item)
    }

    fn take_record(&mut self, record: &Record, item: &Item) {
        match record {
            Record::Cpu(sample) => {
                self.samples.add_sample(sample, item, Some(self.slices.current));
                self.natives.take(sample, item.event.time, item.meta);
                self.lines.take(sample, item.traces.origins);
            }
            // Idle processes are most of a node, and say nothing.
            Record::Waits(wait) if !wait.idle && wait.role == Some(WaitRole::Group) => {
                self.waiting.add_wait(wait, item, Some(self.slices.current))
            }
            Record::Held(held) => self.natives.take_held(held, item.meta.identity),
            Record::Gap(_) | Record::Muted(_) | Record::Updated(_) => {
                self.collections.lose_track();
                self.crashes.lose_track();
            }
            _ => self.timeline.take(record, self.slices.current),
        }
    }

    fn take_requests(&mut self, traces: &Traces) {
        self.requests.ready.drain(..).for_each(|named| self.followed.take(named, traces));
    }

    #[cold]
    fn next_slice(&mut self, now: i64) {
        let stacks = &mut self.stacks.observer;
        stacks.flush();
        let merges = self.slices.advance(now);
        stacks.slice = Some(self.slices.current);
        if merges > 0 {
            stacks.times.merge_slices(merges);
            self.samples.merge_slices(merges);
            self.waiting.merge_slices(merges);
            self.timeline.merge_slices(merges);
        }
    }
}
