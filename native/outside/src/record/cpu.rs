//! Turns the samplers' looks into `cpu` and `held` records, and into how busy the schedulers were.
//!
//! A look finds a thread at a random moment of the time in which it wants a core. So the CPU time that the thread has
//! used is shared evenly among the samples that were taken meanwhile.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrotrace_format::records::{
    ByScheduler, CodePlace, CpuState, SchedulerKind, WAITING_FOR_WORK,
};
use ferrotrace_format::{RecordKind, Term};
use ferrotrace_stacks::{Memory, Sample, SampledStack, thread_kind};
use rustc_hash::FxHashMap;

use super::holds::{Hold, InCall};
use super::sampler::{Sampler, Tick};
use super::terms::{self, atom, flag, map, nanoseconds, number};
use crate::os::OsThread;
use crate::vm::Vm;

/// A scheduler that uses less than this part of a core, and has no process, is idle.
const IDLE_PART: u32 = 200;
/// CPU time that no sample has come for in so long counts for the thread as a whole.
const UNSAMPLED: Duration = Duration::from_secs(5);
const MAX_PERIODS: u32 = 50;
/// Processes that were spawned with a function of these all begin alike.
const STARTERS: [&str; 3] = ["erlang", "erts_internal", "proc_lib"];

/// A record that waits to be written.
pub struct Entry {
    pub at: Instant,
    pub kind: RecordKind,
    /// The process that it is about.
    pub pid: Option<u64>,
    pub data: Term,
}

/// A sample that has its names, and waits for its weight.
struct Named {
    at: Instant,
    pid: Option<u64>,
    pairs: Vec<(&'static str, Option<Term>)>,
}

struct Watched {
    sampler: Arc<Sampler>,
    last_tick: Instant,
    has_had_process: bool,
    unweighed: Vec<Named>,
    /// The thread's CPU time at the last weighing, and as far as it is in records, with when that was.
    weighed: (u64, Instant),
    recorded: (u64, Instant),
    hold: Option<Hold>,
}

pub struct CpuRecorder {
    schedulers: Vec<Watched>,
    /// The VM's other threads: the CPU time of each so far.
    others: FxHashMap<i32, u64>,
    /// Since it was last asked: for how long each kind of scheduler has worked, and has been watched.
    busy: ByScheduler<(Duration, Duration)>,
    /// Since then too, by pid: the last stack that was sampled.
    pub stacks: FxHashMap<u64, Vec<CodePlace>>,
    /// How many looks at schedulers there have been while they had work, and how many of those came late.
    pub ticks: u64,
    pub late_ticks: u64,
    pub is_map_lacking: bool,
    pub entries: Vec<Entry>,
}

/// The most time that one look stands for. There is more between two if the command was suspended.
fn longest_stretch(sampler: &Sampler) -> Duration {
    sampler.period() * MAX_PERIODS
}

fn of_threads(kind: &str, used: u64) -> Entry {
    let data = map([
        ("ns", number(used)),
        ("state", atom(CpuState::Native.name())),
        ("thread", Some(terms::text(kind))),
        ("stack", terms::functions(&[])),
        ("pid", atom("undefined")),
    ]);
    Entry { at: Instant::now(), kind: RecordKind::Cpu, pid: None, data }
}

/// All of a `cpu` record but its weight.
fn describe(
    sample: &Sample,
    stack: &[CodePlace],
    vm: &Vm<impl Memory>,
) -> Vec<(&'static str, Option<Term>)> {
    let line = |place: &CodePlace| match &place.line {
        Some((file, number)) => Term::Tuple(vec![terms::text(file), Term::Integer(*number)]),
        None => Term::atom("undefined"),
    };
    let lines = stack
        .iter()
        .any(|place| place.line.is_some())
        .then(|| Term::List(stack.iter().map(line).collect()));
    let is_whole = stack.len() == sample.stack.functions.len();
    let cut_at = sample.stack.cut_at.into_iter().chain((!is_whole).then_some(stack.len())).min();
    let initial_call = sample.initial_call.and_then(|key| vm.atoms.function(key, &*vm.memory));
    vec![
        ("state", atom(sample.state.name())),
        ("native", sample.native.as_deref().map(terms::text)),
        ("stack", terms::functions(stack)),
        ("lines", lines),
        ("cut_at", cut_at.and_then(number)),
        (
            "initial_call",
            initial_call
                .filter(|call| !STARTERS.contains(&&*call.module))
                .map(|call| call.to_term()),
        ),
        (
            "pid",
            if sample.pid == 0 { atom("undefined") } else { Some(Term::Id(vm.id(sample.pid))) },
        ),
    ]
}

fn held(hold: &mut Hold, vm: &Vm<impl Memory>) -> Option<Entry> {
    let (InCall { at, running: (pid, _), stack, .. }, is_long) = (&hold.latest, hold.is_long());
    let data = map([
        ("pid", Some(Term::Id(vm.id(*pid)))),
        ("stack", terms::places(stack)),
        ("ns", nanoseconds(hold.asleep + hold.running)),
        ("asleep", flag(hold.asleep > hold.running)),
        ("continued", flag(std::mem::replace(&mut hold.was_reported, is_long))),
    ]);
    is_long.then_some(Entry { at: *at, kind: RecordKind::Held, pid: Some(*pid), data })
}

impl CpuRecorder {
    pub fn new(samplers: Vec<Arc<Sampler>>, pid: u32) -> Self {
        let watch = |sampler: Arc<Sampler>| {
            let start = (sampler.thread.cpu_time().unwrap_or(0), Instant::now());
            let (has_had_process, unweighed, hold) = Default::default();
            Watched {
                sampler,
                last_tick: start.1,
                has_had_process,
                unweighed,
                weighed: start,
                recorded: start,
                hold,
            }
        };
        let (others, busy, stacks, ticks, late_ticks, is_map_lacking, entries) = Default::default();
        let schedulers = samplers.into_iter().map(watch).collect();
        let mut recorder = CpuRecorder {
            schedulers,
            others,
            busy,
            stacks,
            ticks,
            late_ticks,
            is_map_lacking,
            entries,
        };
        recorder.count_others(pid);
        recorder.entries.clear();
        recorder
    }

    /// The looks of each scheduler since the last call.
    pub fn collect(&self) -> Vec<Vec<Tick>> {
        self.schedulers.iter().map(|watched| watched.sampler.take()).collect()
    }

    /// `purged_at` is when a purge of code was last noticed, which has been checked since the looks were collected.
    pub fn name(
        &mut self,
        ticks: Vec<Vec<Tick>>,
        purged_at: Option<Instant>,
        vm: &mut Vm<impl Memory>,
    ) {
        for (place, ticks) in ticks.into_iter().enumerate() {
            ticks.into_iter().for_each(|tick| self.take(place, tick, purged_at, vm));
        }
    }

    fn take(
        &mut self,
        place: usize,
        tick: Tick,
        purged_at: Option<Instant>,
        vm: &mut Vm<impl Memory>,
    ) {
        let Tick { at, is_late, running, is_asleep, sample: raw, cpu_time } = tick;
        let watched = &mut self.schedulers[place];
        let kind = watched.sampler.scheduler.kind;
        self.is_map_lacking |= raw.as_ref().is_some_and(|raw| raw.is_off_the_map);
        let mut sample = raw.map(|raw| vm.namer().name(&raw, kind != SchedulerKind::Normal));
        // After a purge, code that was first seen since the sample may have taken the place of the sampled.
        if let Some(sample) =
            sample.as_mut().filter(|sample| purged_at.min(sample.stack.known_since) > Some(at))
        {
            sample.stack = SampledStack { cut_at: Some(0), ..SampledStack::default() };
        }
        let stack = sample.as_ref().map(|sample| vm.frames(&sample.stack)).unwrap_or_default();

        let last_tick = std::mem::replace(&mut watched.last_tick, at);
        let elapsed = at.duration_since(last_tick).min(longest_stretch(&watched.sampler));
        let is_working = running.is_some()
            || sample.as_ref().is_some_and(|one| one.native.as_deref() != Some(WAITING_FOR_WORK));
        self.busy[kind].0 += if is_working { elapsed } else { Duration::ZERO };
        self.busy[kind].1 += elapsed;
        watched.has_had_process |= running.is_some();
        if !watched.unweighed.is_empty() {
            (self.ticks, self.late_ticks) = (self.ticks + 1, self.late_ticks + u64::from(is_late));
        }

        // A match specification runs as a stand-in process, by which one call cannot be told from the next.
        let is_in_call = |&(pid, _): &(u64, u64)| {
            sample.as_ref().is_some_and(|one| one.state == CpuState::Native && one.pid == pid)
                && !stack.is_empty()
        };
        let seen = running.filter(is_in_call).map(|running| InCall {
            at,
            running,
            is_asleep,
            cpu_time,
            stack: stack.clone(),
        });
        match (&mut watched.hold, seen) {
            (Some(hold), Some(seen)) if hold.goes_on_with(&seen) => hold.extend(seen),
            (hold, seen) => {
                let ended = std::mem::replace(hold, seen.map(Hold::new));
                self.entries.extend(ended.and_then(|mut ended| held(&mut ended, vm)));
            }
        }

        let Some(sample) = sample else { return };
        let pid = Some(sample.pid).filter(|&pid| pid != 0);
        if !is_asleep {
            watched.unweighed.push(Named { at, pid, pairs: describe(&sample, &stack, vm) });
        }
        self.stacks.extend(pid.filter(|_| !stack.is_empty()).map(|pid| (pid, stack)));
    }

    /// Makes records of the samples so far. With `is_last`, all CPU time goes into one.
    pub fn weigh(&mut self, is_last: bool) {
        for watched in &mut self.schedulers {
            let thread = &watched.sampler.thread;
            // The samples of a thread that has gone stand for a period each.
            let lately =
                watched.sampler.period().as_nanos() as u64 * watched.unweighed.len() as u64;
            let now = (thread.cpu_time().unwrap_or(watched.weighed.0 + lately), Instant::now());
            let (before, then) = std::mem::replace(&mut watched.weighed, now);
            let is_quiet =
                Duration::from_nanos(now.0.saturating_sub(before)) < (now.1 - then) / IDLE_PART;
            watched.sampler.set_idle(is_quiet && !std::mem::take(&mut watched.has_had_process));

            let (owed, count) =
                (now.0.saturating_sub(watched.recorded.0), watched.unweighed.len() as u64);
            if owed == 0 || count == 0 && !is_last && watched.recorded.1.elapsed() < UNSAMPLED {
                continue;
            }
            watched.recorded = now;
            let longest = longest_stretch(&watched.sampler).as_nanos() as u64;
            let weight = (owed / count.max(1)).min(longest);
            if count == 0 || weight == longest {
                self.entries.push(of_threads(thread_kind(&thread.name), owed - weight * count));
            }
            self.entries.extend(watched.unweighed.drain(..).map(|Named { at, pid, pairs }| {
                let data = map([("ns", number(weight))].into_iter().chain(pairs));
                Entry { at, kind: RecordKind::Cpu, pid, data }
            }));
        }
    }

    /// Makes records of the calls that still hold their schedulers.
    pub fn report_holds(&mut self, vm: &Vm<impl Memory>) {
        let holds = self.schedulers.iter_mut().filter_map(|watched| watched.hold.as_mut());
        self.entries.extend(holds.filter_map(|hold| held(hold, vm)));
    }

    /// Makes records of what the threads that are no schedulers have used since the last call.
    pub fn count_others(&mut self, pid: u32) {
        let (earlier, mut used) =
            (std::mem::take(&mut self.others), FxHashMap::<String, u64>::default());
        let is_sampled =
            |id: &i32| self.schedulers.iter().any(|watched| watched.sampler.thread.id == *id);
        for thread in OsThread::ids(pid)
            .into_iter()
            .filter(|id| !is_sampled(id))
            .filter_map(|id| OsThread::open(pid, id))
        {
            let (kind, Some(now)) = (thread_kind(&thread.name), thread.cpu_time()) else {
                continue;
            };
            *used.entry(kind.into()).or_default() +=
                now.saturating_sub(earlier.get(&thread.id).copied().unwrap_or(0));
            self.others.insert(thread.id, now);
        }
        self.entries.extend(
            used.iter().filter(|&(_, &used)| used > 0).map(|(kind, &used)| of_threads(kind, used)),
        );
    }

    /// The part of the time since the last call in which each kind of scheduler has worked.
    pub fn take_busy(&mut self) -> ByScheduler<Option<f64>> {
        let share = |(worked, watched): (Duration, Duration)| {
            (!watched.is_zero()).then(|| worked.div_duration_f64(watched))
        };
        ByScheduler(std::mem::take(&mut self.busy).0.map(share))
    }
}
