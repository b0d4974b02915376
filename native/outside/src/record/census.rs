//! One look after another at all processes.
//!
//! A process's figures take one read. Its stack and its kind take several, so those are read only when it has run
//! since they last were, and on a big node only for a sample of the processes and for those that stand out.

use std::hash::BuildHasher;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ferrotrace_format::Function;
use ferrotrace_format::records::{CodePlace, ProcessKind};
use ferrotrace_stacks::{Memory, RawSample};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::vm::{Identity, Process, Status, Vm};

/// About so many processes stand for all.
const MOST_DETAILED: usize = 20_000;
/// The functions with which OTP and Elixir start any process.
const STARTERS: [&str; 7] =
    ["erlang", "erpc", "proc_lib", "gen", "gen_server", "gen_statem", "Elixir.Task.Supervised"];
/// As many as `process_info` can give.
const MOST_FRAMES: usize = 64;
/// A process that moves while it is read is tried so many times.
const TRIES: usize = 3;

/// Innermost first. Equal stacks are mostly one allocation.
pub type Stack = Rc<[CodePlace]>;

#[derive(Clone)]
pub struct Details {
    pub identity: Identity,
    pub kind: ProcessKind,
    pub stack: Stack,
    /// Its reductions when the stack was read, unless that is only its last CPU sample's.
    read_at: Option<u64>,
}

/// A process, with what earlier looks add.
#[derive(Clone)]
pub struct Tracked {
    pub process: Process,
    /// How many processes it stands for. Zero for one outside the sample.
    pub weight: u64,
    /// Whether it was born since the first look, and since the last. Or else, whether it has run since the last.
    pub is_young: bool,
    pub is_new: bool,
    pub has_worked: bool,
    /// When it was last seen to have run.
    pub worked_at: Instant,
    pub growth: i64,
    pub reduction_rate: u64,
    pub details: Option<Rc<Details>>,
}

/// The latest look.
#[derive(Default)]
pub struct Census {
    /// Looks count from one.
    pub(super) number: u64,
    at: Option<Instant>,
    /// The time since the look before.
    pub(super) interval: Duration,
    /// By pid.
    pub(super) processes: FxHashMap<u64, Tracked>,
    /// Those of the sample that have gone since the look before.
    pub(super) ended: Vec<Tracked>,
    /// By pid, the stacks that CPU samples have found. A process on a scheduler has no other.
    pub(super) sampled: FxHashMap<u64, Vec<CodePlace>>,
    /// The stacks of this look, by their addresses.
    stacks: FxHashMap<Vec<usize>, Stack>,
}

/// A name with a digit in it is taken for one of many.
fn kind(identity: &Identity, stack: &[CodePlace]) -> Option<ProcessKind> {
    let is_starter = |function: &Function| STARTERS.contains(&&*function.module);
    let outermost =
        || stack.iter().map(|place| &place.function).rfind(|function| !is_starter(function));
    let by_function = |call: &Function| match is_starter(call) {
        true => outermost().unwrap_or(call).clone(),
        false => call.clone(),
    };
    let name =
        identity.name.clone().filter(|name| !name.contains(|one: char| one.is_ascii_digit()));
    name.map(ProcessKind::Name).or(identity.label.clone().map(ProcessKind::Label)).or(identity
        .initial_call
        .as_ref()
        .map(by_function)
        .map(ProcessKind::Function))
}

impl Tracked {
    fn follow(process: Process, earlier: Option<Tracked>, census: &Census, now: Instant) -> Self {
        let is_new = earlier.is_none() && census.number > 1;
        let (reductions, memory) = match &earlier {
            Some(earlier) => (earlier.process.reductions, earlier.process.memory),
            None if is_new => (0, 0),
            None => (process.reductions, process.memory),
        };
        let done = process.reductions.saturating_sub(reductions);
        let is_at_work = done > 0 || matches!(process.status, Status::Running(_));
        Tracked {
            process,
            weight: 0,
            is_young: is_new || earlier.as_ref().is_some_and(|earlier| earlier.is_young),
            is_new,
            has_worked: done > 0 && !is_new,
            worked_at: earlier
                .as_ref()
                .filter(|_| !is_at_work)
                .map_or(now, |earlier| earlier.worked_at),
            growth: process.memory as i64 - memory as i64,
            reduction_rate: (done as f64 / census.interval.as_secs_f64()) as u64,
            details: earlier.and_then(|earlier| earlier.details),
        }
    }
}

impl Census {
    /// Takes the next look. False if the VM has gone.
    pub fn look(&mut self, vm: &mut Vm<impl Memory>) -> bool {
        let (now, memory) = (Instant::now(), vm.memory.clone());
        let Some(addresses) = vm.table.addresses(&*memory) else { return false };
        self.number += 1;
        self.interval = self.at.replace(now).map_or(Duration::ZERO, |before| now - before);
        self.stacks.clear();
        let mut earlier = std::mem::take(&mut self.processes);
        // A power of two keeps a process in the sample while the node grows or shrinks a little.
        let one_in = addresses.len().div_ceil(MOST_DETAILED).next_power_of_two() as u64;
        for &address in &addresses {
            let Some(process) =
                (0..TRIES).find_map(|_| Process::read(address, &vm.fields, &*memory))
            else {
                continue;
            };
            let mut tracked = Tracked::follow(process, earlier.remove(&process.pid), self, now);
            if (FxBuildHasher.hash_one(process.pid) >> 8).is_multiple_of(one_in) {
                tracked.weight = one_in;
                self.add_details(&mut tracked, vm);
            }
            self.processes.insert(process.pid, tracked);
        }
        self.ended = earlier.into_values().filter(|tracked| tracked.weight > 0).collect();
        // The VM may have ended in the middle of the look.
        addresses.first().is_some_and(|&init| memory.word(init).is_some())
    }

    /// For how long the process has not been seen to work.
    pub(super) fn still(&self, tracked: &Tracked) -> Duration {
        self.at.map_or(Duration::ZERO, |at| at.duration_since(tracked.worked_at))
    }

    /// The process that has this name.
    pub(super) fn registered(&self, name: &str, vm: &Vm<impl Memory>) -> Option<Process> {
        let has_it = |process: &Process| {
            vm.identity(process.pid).is_some_and(|known| known.name.as_deref() == Some(name))
        };
        self.processes
            .values()
            .map(|tracked| tracked.process)
            .find(|process| process.is_registered && has_it(process))
    }

    /// The process with its stack and kind, whether or not it is in the sample.
    pub(super) fn detailed(
        &mut self,
        pid: u64,
        vm: &mut Vm<impl Memory>,
    ) -> Option<(Tracked, Rc<Details>)> {
        let mut tracked = self.processes.get(&pid)?.clone();
        if tracked.weight == 0 {
            self.add_details(&mut tracked, vm);
            self.processes.insert(pid, tracked.clone());
        }
        let details = tracked.details.clone()?;
        Some((tracked, details))
    }

    fn add_details(&mut self, tracked: &mut Tracked, vm: &mut Vm<impl Memory>) {
        let (process, known) = (&tracked.process, tracked.details.take());
        let is_current = |known: &Details| {
            known.read_at == Some(process.reductions)
                && known.identity.name.is_some() == process.is_registered
        };
        if !matches!(process.status, Status::Running(_)) && known.as_deref().is_some_and(is_current)
        {
            tracked.details = known;
            return;
        }
        let identity = (0..TRIES).find_map(|_| vm.identity(process.pid));
        let Some(identity) = identity.or(known.as_ref().map(|known| known.identity.clone())) else {
            return;
        };
        let mut raw = RawSample::default();
        let saved = (0..TRIES)
            .any(|_| vm.capture_saved(process, &mut raw))
            .then(|| self.stack_of(&raw, vm));
        let read_at = saved.as_ref().map(|_| process.reductions);
        let stack = saved.unwrap_or_else(|| {
            self.sampled.get(&process.pid).map_or(&[][..], Vec::as_slice).into()
        });
        // What a process began with is at the bottom of its stack, so it is kept while there is none.
        let earlier_kind = known
            .filter(|known| stack.is_empty() && known.identity == identity)
            .map(|known| known.kind.clone());
        let kind = earlier_kind.or_else(|| kind(&identity, &stack));
        tracked.details = kind.map(|kind| Rc::new(Details { identity, kind, stack, read_at }));
    }

    fn stack_of(&mut self, raw: &RawSample, vm: &mut Vm<impl Memory>) -> Stack {
        let addresses =
            [raw.entry].into_iter().chain(raw.current).chain(raw.erlang.iter().copied()).collect();
        let name = || {
            let stack = vm.namer().name_saved(raw);
            vm.frames(&stack)
                .into_iter()
                .take(stack.cut_at.unwrap_or(usize::MAX).min(MOST_FRAMES))
                .collect()
        };
        self.stacks.entry(addresses).or_insert_with(name).clone()
    }
}
