//! Adds up `cpu` records, by process and stack.

use std::collections::BTreeSet;
use std::ops::AddAssign;
use std::sync::Arc;

use ferrotrace_format::{CpuState, Function, Id, Meta, Term, WAITING_FOR_WORK};
use rustc_hash::FxHashMap;

/// Past these, a new stack keeps only its innermost frames, and a new process is told from no other.
const MAX_STACKS: usize = 200_000;
const MAX_PROCESSES: usize = 200_000;
/// Past these, a sample that is like no earlier one counts as lost.
const MAX_FRAMES: usize = 200_000;
const MAX_ENTRIES: usize = 1_000_000;
const MAX_DEPTH: usize = 256;
const MAX_REASONS: usize = 8;

/// One level of a sampled stack.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Frame {
    /// An Erlang function, a BIF or a NIF.
    Function(Function),
    /// The native function that was running. It is only ever the innermost frame.
    Native(Arc<str>),
    /// A garbage collection for the frames below.
    Gc,
    /// Frames that the sample does not have.
    Missing,
    /// A process of which the sample has no frame at all.
    NoStack,
    /// A scheduler's own work: I/O, timers, and changing processes.
    Scheduler,
    /// A scheduler that spins, falls asleep or wakes.
    WaitingForWork,
    /// The threads of this kind, which are not schedulers.
    Threads(Arc<str>),
    /// Time whose samples were lost.
    Lost,
}

impl Frame {
    /// Whether time counts as this frame's own when nothing but native code or a collection is above it.
    pub fn can_own(&self) -> bool {
        !matches!(self, Frame::Native(_) | Frame::Gc)
    }

    /// The stack of a `cpu` record, outermost frame first.
    pub fn stack_of(data: &Term) -> Vec<Frame> {
        let text = |key| data.get(key).and_then(Term::as_text).map(Arc::<str>::from);
        let state = data.get("state").and_then(Term::as_atom).and_then(CpuState::from_name);
        let (native, mut stack) = (text("native"), Vec::new());
        if let Some(kind) = text("thread") {
            return vec![Frame::Threads(kind)];
        } else if data.get("lost").is_some() {
            return vec![Frame::Lost];
        } else if native.as_deref() == Some(WAITING_FOR_WORK) {
            return vec![Frame::WaitingForWork];
        }
        let functions = data.get("stack").map_or(&[][..], Term::items).iter().take(MAX_DEPTH);
        stack.extend(
            functions.map(|term| term.as_function().map_or(Frame::Missing, Frame::Function)),
        );
        let cut_at = data.get("cut_at").and_then(Term::as_integer);
        if stack.is_empty() {
            stack.push(if state == Some(CpuState::Scheduler) {
                Frame::Scheduler
            } else {
                Frame::NoStack
            });
        } else if let Some(place) = cut_at.and_then(|place| usize::try_from(place).ok()) {
            stack.insert(place.min(stack.len()), Frame::Missing);
        }
        stack.reverse();
        stack.extend((state == Some(CpuState::Gc)).then_some(Frame::Gc));
        stack.extend(native.map(Frame::Native));
        stack
    }
}

/// Some samples, and the CPU time that they stand for.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct Weight {
    pub nanoseconds: i64,
    pub samples: i64,
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.nanoseconds = self.nanoseconds.saturating_add(other.nanoseconds);
        self.samples += other.samples;
    }
}

/// A process that has samples.
pub struct SampledProcess {
    /// Its trace's [`Meta::identity`].
    pub trace: u64,
    /// Its pid.
    pub id: Arc<Id>,
    /// What its samples say that it began with. A short-lived process has no other name.
    pub first_function: Option<Function>,
    /// The nanoseconds from its first sample to its last.
    pub span: i64,
    first_time: i64,
}

/// The samples of one process with one stack.
pub struct Entry<'a> {
    /// A place in [`Cpu::processes`].
    pub process: Option<usize>,
    /// Outermost frame first.
    pub stack: Vec<&'a Frame>,
    /// What they add up to.
    pub weight: Weight,
}

/// The CPU samples of some traces.
#[derive(Default)]
pub struct Cpu {
    /// All of them.
    pub total: Weight,
    /// In order of their first sample.
    pub processes: Vec<SampledProcess>,
    /// Why some are only estimates by process, as the records name the reasons.
    pub estimated: BTreeSet<Arc<str>>,
    /// Whether one of its tables was full.
    pub overflowed: bool,
    frames: Numbered<Frame>,
    stacks: Numbered<Box<[u32]>>,
    process_numbers: FxHashMap<(u64, Arc<Id>), usize>,
    weights: FxHashMap<(Option<usize>, u32), Weight>,
}

/// Gives equal values one number.
struct Numbered<T> {
    all: Vec<T>,
    numbers: FxHashMap<T, u32>,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Numbered { all: Vec::new(), numbers: FxHashMap::default() }
    }
}

impl<T: Clone + Eq + std::hash::Hash> Numbered<T> {
    /// `None` for a new value, once there are `most`.
    fn number(&mut self, value: T, most: usize) -> Option<u32> {
        if self.all.len() >= most {
            return self.numbers.get(&value).copied();
        }
        Some(*self.numbers.entry(value).or_insert_with_key(|value| {
            self.all.push(value.clone());
            self.all.len() as u32 - 1
        }))
    }
}

/// The outermost function that is not just OTP's or Elixir's way of starting a process.
fn first_function(stack: &[Frame]) -> Option<Function> {
    const STARTERS: [&str; 7] =
        ["erlang", "erpc", "gen", "gen_server", "gen_statem", "proc_lib", "Elixir.Task.Supervised"];
    let mut from_root = stack.iter().map_while(|frame| match frame {
        Frame::Function(function) => Some(function),
        _ => None,
    });
    from_root.find(|function| !STARTERS.contains(&&*function.module)).cloned()
}

impl Cpu {
    /// Takes the data of a `cpu` record.
    pub fn take(&mut self, data: &Term, time: i64, meta: &Meta) {
        let nanoseconds = data.get("ns").and_then(Term::as_integer).unwrap_or(0).clamp(0, 1 << 48);
        let (weight, stack) = (Weight { nanoseconds, samples: 1 }, Frame::stack_of(data));
        if let Some(Term::Atom(why)) = data.get("estimate")
            && self.estimated.len() < MAX_REASONS
        {
            self.estimated.insert(why.clone());
        }
        let id = data.get("pid").and_then(Term::as_id);
        let process = id.and_then(|id| self.process(id, time, meta));
        if let Some(process) = process.map(|number| &mut self.processes[number]) {
            process.span = time.saturating_sub(process.first_time);
            if process.first_function.is_none() {
                let spawned_with = data.get("initial_call").and_then(Term::as_function);
                process.first_function = spawned_with.or_else(|| first_function(&stack));
            }
        }
        let key = self.stack(&stack, MAX_STACKS).or_else(|| {
            self.overflowed = true;
            let owner = stack.iter().rposition(Frame::can_own).unwrap_or(0);
            self.stack(&[&[Frame::Missing], &stack[owner..]].concat(), 2 * MAX_STACKS)
        });
        let key = key.map(|stack| (process, stack));
        let key =
            key.filter(|key| self.weights.len() < MAX_ENTRIES || self.weights.contains_key(key));
        let key = key.unwrap_or_else(|| self.lost());
        *self.weights.entry(key).or_default() += weight;
        self.total += weight;
    }

    fn process(&mut self, id: &Arc<Id>, time: i64, meta: &Meta) -> Option<usize> {
        let key = (meta.identity, id.clone());
        if self.processes.len() == MAX_PROCESSES {
            self.overflowed = true;
            return self.process_numbers.get(&key).copied();
        }
        Some(*self.process_numbers.entry(key).or_insert_with(|| {
            let (trace, id) = (meta.identity, id.clone());
            self.processes.push(SampledProcess {
                trace,
                id,
                first_function: None,
                span: 0,
                first_time: time,
            });
            self.processes.len() - 1
        }))
    }

    fn stack(&mut self, frames: &[Frame], most: usize) -> Option<u32> {
        let numbers = frames.iter().map(|frame| self.frames.number(frame.clone(), MAX_FRAMES));
        let numbers = numbers.collect::<Option<_>>()?;
        self.stacks.number(numbers, most)
    }

    fn lost(&mut self) -> (Option<usize>, u32) {
        self.overflowed = true;
        let frame = self.frames.number(Frame::Lost, usize::MAX);
        (None, self.stacks.number(frame.into_iter().collect(), usize::MAX).unwrap_or(0))
    }

    /// In no particular order.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.weights.iter().map(|(&(process, stack), &weight)| {
            let frames = self.stacks.all[stack as usize].iter();
            Entry {
                process,
                stack: frames.map(|&frame| &self.frames.all[frame as usize]).collect(),
                weight,
            }
        })
    }
}
