//! Time by stack, from timed calls or from CPU samples: what a flame graph, folded stacks, and the
//! files of speedscope and pprof are made of.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;

use anyhow::{Result, ensure};
use ferrotrace_analysis::{Frame, Leaf, Paths, Replay, Weight};
use ferrotrace_views::CaveatsText;
use ferrotrace_views::samples::{CpuView, frame_name};
use ferrotrace_views::text::harmless;

use super::groups::Groups;
use super::{Job, Written};
use crate::input::{Events, shows_samples};

/// One level of a stack.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level {
    pub name: String,
    /// Only an Erlang function has one.
    pub module: Option<String>,
}

impl Level {
    fn new(name: &str, module: Option<&str>) -> Self {
        Level { name: harmless(name).into(), module: module.map(|module| harmless(module).into()) }
    }
}

pub struct Stack<'a> {
    /// The outermost first.
    pub levels: Vec<&'a Level>,
    /// Timed calls have no samples.
    pub weight: Weight,
    /// For samples: the kind of their process.
    pub process: Option<&'a str>,
}

pub struct Stacks<'a> {
    job: &'a Job,
    replay: Replay<Paths>,
    pub events: Events,
    /// The names of the groups of timed calls.
    roots: Vec<String>,
    pub is_sampled: bool,
}

impl<'a> Stacks<'a> {
    /// With `folds_idle`, the processes that only waited share one frame.
    pub fn read(job: &'a Job, folds_idle: bool) -> Result<Self> {
        let Groups { names: roots, groups } = Groups::read(job, folds_idle)?;
        let (mut replay, events) =
            job.scope.replay(&job.input, Paths::grouped(groups), |_| Ok(()))?;
        Paths::finish(&mut replay, &events.metas());
        let is_timed = replay.observer.each(leaves(job), 0.0, |_, _, _, _| Err(())).is_err();
        let is_sampled = shows_samples(&replay.cpu, job.samples, is_timed)?;
        ensure!(
            is_timed || is_sampled,
            "the trace has no timed calls here, and no CPU samples; record with sample_cpu => true (--sample-cpu), call_tree => true (--call-tree), or rules with '-> return'"
        );
        Ok(Stacks { job, replay, events, roots, is_sampled })
    }

    pub fn notes(&self) -> Vec<String> {
        if self.is_sampled {
            CpuView::new(&self.replay, &[], self.job.syntax).notes()
        } else {
            self.replay.caveats.all(self.job.spelling())
        }
    }

    /// Samples of one stack can come several times, for different kinds of process. See
    /// [`Paths::each`] for `least`.
    pub fn each(&self, least: f64, visit: impl FnMut(&Stack) -> Result<()>) -> Result<()> {
        if self.is_sampled { self.each_sampled(visit) } else { self.each_timed(least, visit) }
    }

    fn each_sampled(&self, mut visit: impl FnMut(&Stack) -> Result<()>) -> Result<()> {
        let metas = self.events.metas();
        let kinds = CpuView::new(&self.replay, &metas, self.job.syntax).kinds();
        let mut sums = BTreeMap::<_, Weight>::new();
        for entry in self.replay.cpu.entries() {
            *sums
                .entry((entry.stack, entry.process.map(|process| &*kinds[process])))
                .or_default() += entry.weight;
        }
        let mut levels = HashMap::new();
        for ((frames, process), weight) in sums {
            for &frame in &frames {
                let module = if let Frame::Function(function) = frame {
                    Some(&*function.module)
                } else {
                    None
                };
                levels
                    .entry(frame)
                    .or_insert_with(|| Level::new(&frame_name(frame, self.job.spelling()), module));
            }
            // An estimate has no stack, so its process is all that there is to show.
            let is_rooted = self.job.by_process || frames == [&Frame::NoStack];
            let root =
                process.filter(|_| is_rooted).map(|kind| Level::new(&format!("({kind})"), None));
            let levels = root.iter().chain(frames.iter().map(|frame| &levels[frame])).collect();
            visit(&Stack { levels, weight, process })?;
        }
        Ok(())
    }

    /// Waiting, GC and unknown time are frames of their own, and each loss is a stack of one nanosecond.
    fn each_timed(&self, least: f64, mut visit: impl FnMut(&Stack) -> Result<()>) -> Result<()> {
        let (Replay { observer, functions, caveats, .. }, spelling) =
            (&self.replay, self.job.spelling());
        let mut visit = |levels: Vec<&Level>, nanoseconds| {
            visit(&Stack { levels, weight: Weight { nanoseconds, samples: 0 }, process: None })
        };
        let mut levels = HashMap::new();
        observer.each(leaves(self.job), least, |group, stack, leaf, nanoseconds| {
            for &id in stack {
                let function = &functions[id];
                levels.entry(id).or_insert_with(|| {
                    Level::new(&caveats.label(function, spelling), Some(&function.module))
                });
            }
            let root = group.map(|group| Level::new(&self.roots[group], None));
            let state = match leaf {
                Leaf::Running => None,
                Leaf::Waiting => Some(Level::new("[waiting]", None)),
                Leaf::Gc => Some(Level::new("[gc]", None)),
                Leaf::UnknownState => Some(Level::new("[unknown state]", None)),
                Leaf::Unattributed => Some(Level::new("[unknown]", None)),
            };
            visit(
                root.iter().chain(stack.iter().map(|id| &levels[id])).chain(&state).collect(),
                nanoseconds,
            )
        })?;
        let losses = caveats.losses(spelling);
        losses.iter().try_for_each(|loss| visit(vec![&Level::new(&format!("[{loss}]"), None)], 1))
    }

    /// A line for each stack. `note` sees every level, under the name that it has in the lines.
    pub fn fold(
        &self,
        least: f64,
        out: &mut impl Write,
        mut note: impl FnMut(&str, &Level),
    ) -> Result<()> {
        let mut write = |line: Option<(String, i64)>| {
            line.map_or(Ok(()), |(stack, nanoseconds)| writeln!(out, "{stack} {nanoseconds}"))
        };
        let mut pending: Option<(String, i64)> = None;
        self.each(least, |stack| {
            let names =
                Vec::from_iter(stack.levels.iter().map(|level| level.name.replace(';', "\\x{3B}")));
            names.iter().zip(&stack.levels).for_each(|(name, level)| note(name, level));
            let (line, nanoseconds) = (names.join(";"), stack.weight.nanoseconds);
            match &mut pending {
                Some((same, sum)) if *same == line => *sum = sum.saturating_add(nanoseconds),
                _ => write(pending.replace((line, nanoseconds)))?,
            }
            Ok(())
        })?;
        Ok(write(pending)?)
    }

    pub fn written(self) -> Written {
        Written { notes: self.notes(), caveats: self.replay.caveats, events: self.events }
    }
}

fn leaves(job: &Job) -> &'static [Leaf] {
    use Leaf::*;
    if job.running { &[Running, Gc, Unattributed] } else { &[Running, Waiting, Gc, Unattributed] }
}
