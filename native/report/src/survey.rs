//! Gathers, in one pass, all that findings, the page and a diff are made of.

use std::convert::Infallible;

use ferrotrace_analysis::requests::Requests;
use ferrotrace_analysis::{
    By, Frame, Leaf, Lookahead, Observer, Paths, Profile, Replay, Statistics,
};
use ferrotrace_format::{Event, Kind, Meta, RecordKind, Records, Term};
use ferrotrace_views::memory::Memories;
use ferrotrace_views::requests::Named;
use ferrotrace_views::samples::{CpuView, ProcessTable};
use ferrotrace_views::{CaveatsText, Item, Spelling, Syntax, Wording};

use crate::collections::Collections;
use crate::crashes::Crashes;
use crate::firings::Firings;
use crate::flame::{Flame, Level};
use crate::followed::Followed;
use crate::slices::Slices;
use crate::timeline::Timeline;

/// A stack of timed calls that takes less of a slice counts as part of the one below.
const LEAST_OF_A_SLICE: f64 = 0.0001;
const ALL_LEAVES: [Leaf; 4] = [Leaf::Running, Leaf::Waiting, Leaf::Gc, Leaf::Unattributed];
/// About how many characters the terms of a step in a request get.
pub(crate) const STEP_ROOM: usize = 72;

/// What to say of an empty survey.
pub const NOTHING_TO_REPORT: &str =
    "the trace has no event and no sample here, so there is nothing to report on";

/// What has been read so far.
pub struct Survey {
    pub(crate) syntax: Syntax,
    /// It also adds up the samples.
    pub(crate) profile: Replay<Profile>,
    pub(crate) slices: Slices,
    /// The wall time of the last event.
    pub(crate) end: i64,
    pub(crate) sampled: Flame,
    /// A call's time is in the slice in which it ends.
    pub(crate) timed: Flame,
    pub(crate) timeline: Timeline,
    pub(crate) memories: Memories,
    pub(crate) statistics: Statistics,
    pub(crate) collections: Collections,
    pub(crate) crashes: Crashes,
    pub(crate) firings: Firings,
    pub(crate) followed: Followed,
    paths: Replay<Paths>,
    requests: Requests,
    has_triggers: bool,
    has_begun: bool,
}

/// A finished survey, with its traces.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub(crate) survey: &'a Survey,
    pub(crate) metas: &'a [&'a Meta],
}

fn wall_time(event: &Event, meta: &Meta) -> i64 {
    event.time.saturating_add(meta.first_offset).clamp(-i64::MAX / 4, i64::MAX / 4)
}

/// The node whose pids are written without its name: none, where there are several.
fn home<'a>(metas: &[&'a Meta]) -> &'a str {
    metas
        .first()
        .map(|meta| meta.node())
        .filter(|&node| metas.iter().all(|meta| meta.node() == node))
        .unwrap_or("")
}

impl Survey {
    /// It shows the terms that it is given, so a reader has to take their secrets out.
    pub fn new(syntax: Syntax, lookahead: Lookahead) -> Self {
        Survey {
            syntax,
            profile: Replay::new(Profile::new(By::Function), lookahead.clone()),
            paths: Replay::new(Paths::default(), lookahead),
            slices: Slices::new(0),
            end: 0,
            sampled: Flame::default(),
            timed: Flame::default(),
            timeline: Timeline::default(),
            memories: Memories::default(),
            statistics: Statistics::default(),
            collections: Collections::default(),
            crashes: Crashes::default(),
            firings: Firings::default(),
            followed: Followed::default(),
            requests: Requests::default(),
            has_triggers: false,
            has_begun: false,
        }
    }

    /// Call it with the first event, before that is taken. `metas` are all the traces that are read.
    pub fn begin(&mut self, first: &Event, meta: &Meta, metas: &[&Meta]) {
        let has_none = |meta: &&Meta| {
            meta.header.get("options").is_some_and(|all| all.contains("triggers => []"))
        };
        self.has_begun = true;
        self.has_triggers = !metas.iter().all(has_none);
        self.end = wall_time(first, meta);
        self.slices = Slices::new(self.end);
        self.requests.expect(metas);
    }

    /// Whether it has had no event and no sample.
    pub fn is_empty(&self) -> bool {
        !self.has_begun
    }

    /// Takes the next event.
    #[inline]
    pub fn take(&mut self, event: &Event, meta: &Meta) {
        self.end = self.end.max(wall_time(event, meta));
        if self.slices.is_over(self.end) {
            self.next_slice();
        }
        self.profile.take(event, meta);
        // Nearly every event of a big trace is one of these.
        if matches!(event.kind, Kind::Call | Kind::ReturnTo) && !meta.follows && !self.has_triggers
        {
            self.paths.take(event, meta);
        } else {
            self.take_any(event, meta);
        }
    }

    #[inline(never)]
    fn take_any(&mut self, event: &Event, meta: &Meta) {
        let record = event.record();
        if !record.as_ref().is_some_and(|(kind, _)| kind.is_sample()) {
            self.paths.take(event, meta);
        }
        if meta.follows {
            self.requests.take(event, meta);
        }
        if self.has_triggers {
            self.firings.take(event, meta);
        }
        match event.kind {
            Kind::Receive | Kind::Exit | Kind::Log => self.crashes.take(event, meta),
            Kind::GcMinorStart | Kind::GcMinorEnd | Kind::GcMajorStart | Kind::GcMajorEnd => {
                self.collections.take(event, meta);
            }
            Kind::Record => {
                record.into_iter().for_each(|(kind, data)| self.take_record(kind, data, meta))
            }
            _ => return,
        }
        self.memories.take(&Item { event: *event, meta, start: self.slices.start, home: "" });
    }

    fn take_record(&mut self, kind: RecordKind, data: Term, meta: &Meta) {
        match kind {
            RecordKind::Cpu => {
                let nanoseconds =
                    data.get("ns").and_then(Term::as_integer).unwrap_or(0).clamp(0, 1 << 48);
                let stack = Frame::stack_of(&data).into_iter().map(Level::Frame);
                self.sampled.add(stack, self.slices.current, nanoseconds);
            }
            RecordKind::Stats => self.statistics.take(&data, meta.identity),
            RecordKind::Gap | RecordKind::Muted | RecordKind::Updated => {
                self.collections.lose_track();
                self.crashes.lose_track();
            }
            _ => self.timeline.take(kind, &data, self.slices.current),
        }
    }

    #[cold]
    fn next_slice(&mut self) {
        self.close_slice();
        let merges = self.slices.advance(self.end);
        if merges > 0 {
            self.sampled.merge_slices(merges);
            self.timed.merge_slices(merges);
            self.timeline.merge_slices(merges);
        }
    }

    /// Moves the time of the calls that have ended into the flame graph.
    fn close_slice(&mut self) {
        let Replay { observer, functions, .. } = &mut self.paths;
        let Ok(()) = observer.each(&ALL_LEAVES, LEAST_OF_A_SLICE, |_, stack, leaf, nanoseconds| {
            let levels =
                stack.iter().map(|&id| Level::Frame(Frame::Function((*functions[id]).clone())));
            self.timed.add(levels.chain(Level::of_leaf(leaf)), self.slices.current, nanoseconds);
            Ok::<_, Infallible>(())
        });
        observer.restart();
    }

    /// Whether [`Self::take_requests`] has anything to do.
    pub fn has_requests(&self) -> bool {
        !self.requests.ready.is_empty()
    }

    /// Takes the requests that are whole, while the traces still know their processes.
    pub fn take_requests(&mut self, metas: &[&Meta]) {
        for request in std::mem::take(&mut self.requests.ready) {
            let wording = Wording::new(self.syntax, home(metas), STEP_ROOM, true);
            self.followed.take(Named::new(request, metas, self.syntax), wording);
        }
    }

    /// Call it once, after the last event.
    pub fn finish<'a>(&'a mut self, metas: &'a [&'a Meta]) -> Facts<'a> {
        self.requests.finish();
        self.take_requests(metas);
        Profile::finish(&mut self.profile, metas);
        Paths::finish(&mut self.paths, metas);
        self.close_slice();
        Facts { survey: self, metas }
    }
}

impl<'a> Facts<'a> {
    /// How names and pids are written.
    pub fn spelling(self) -> Spelling<'a> {
        Spelling { syntax: self.survey.syntax, node: home(self.metas) }
    }

    /// The nanoseconds from the first event to the last, or that the statistics cover if that is more.
    pub fn nanoseconds(self) -> i64 {
        (self.survey.end - self.survey.slices.start).max(self.survey.statistics.nanoseconds())
    }

    /// The names of the nodes, each once.
    pub fn nodes(self) -> Vec<&'a str> {
        let mut nodes = Vec::from_iter(self.metas.iter().map(|meta| meta.node()));
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    /// The CPU samples, the process samples, and what is missing.
    pub fn replay(self) -> &'a Replay<Profile> {
        &self.survey.profile
    }

    /// What is missing from the traces.
    pub fn notes(self) -> Vec<String> {
        let estimates = self.cpu().notes().into_iter().take(self.replay().cpu.estimated.len());
        self.replay().caveats.losses(self.spelling()).into_iter().chain(estimates).collect()
    }

    pub(crate) fn processes(self) -> ProcessTable<'a> {
        ProcessTable::new(&self.replay().leaders, self.metas, self.survey.syntax, None)
    }

    pub(crate) fn cpu(self) -> CpuView<'a> {
        CpuView::new(self.replay(), self.metas, self.survey.syntax)
    }

    /// Whether the samples show more of where the time went than the timed calls do.
    pub(crate) fn prefers_samples(self) -> bool {
        let has_trees =
            self.metas.iter().any(|meta| meta.call_tree) && !self.survey.timed.weights.is_empty();
        !self.survey.sampled.weights.is_empty() && !has_trees
    }

    pub(crate) fn meta(self, trace: u64) -> Option<&'a Meta> {
        self.metas.iter().find(|meta| meta.identity == trace).copied()
    }

    pub(crate) fn wording(self, room: usize) -> Wording<'a> {
        Wording::new(self.survey.syntax, home(self.metas), room, false)
    }

    /// The definitions that all the traces have.
    pub(crate) fn records(self) -> Records {
        Meta::all_records(self.metas)
    }
}
