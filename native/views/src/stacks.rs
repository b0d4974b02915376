//! Time by stack, from timed calls or from CPU samples: what a flame graph, folded stacks, and the
//! files of speedscope and pprof are made of.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use ferrotrace_analysis::{Frame, Leaf, Paths, Replay, Weight};
use ferrotrace_format::Meta;

use crate::caveats::CaveatsText;
use crate::samples::{CpuView, frame_name};
use crate::spelling::{Spelling, Syntax};
use crate::text::harmless;

/// What to say where there is no stack.
pub const NOTHING: &str = "the trace has no timed calls here, and no CPU samples; record with \
    sample_cpu => true (--sample-cpu), call_tree => true (--call-tree), or rules with '-> return'";

/// One level of a stack.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level {
    /// It is harmless.
    pub name: String,
    /// Only an Erlang function has one.
    pub module: Option<String>,
}

impl Level {
    fn new(name: &str, module: Option<&str>) -> Self {
        Level { name: harmless(name).into(), module: module.map(|module| harmless(module).into()) }
    }
}

/// A stack, and the time that was spent in it.
pub struct Stack<'a> {
    /// The outermost first.
    pub levels: Vec<&'a Level>,
    /// Timed calls have no samples.
    pub weight: Weight,
    /// For samples: the kind of their process.
    pub process: Option<&'a str>,
}

/// The stacks of a finished replay.
#[allow(missing_docs)]
pub struct StackView<'a> {
    pub replay: &'a Replay<Paths>,
    pub metas: Vec<&'a Meta>,
    pub syntax: Syntax,
    /// Whether they are those of the samples, and not of the timed calls.
    pub is_sampled: bool,
    /// Whether the time that calls spent waiting is left out.
    pub is_running_only: bool,
    /// Whether a sample's stack stands on the kind of its process.
    pub is_by_process: bool,
    /// The names of the groups of timed calls.
    pub roots: &'a [String],
}

/// Whether any call has time to show.
pub fn has_timed_calls(replay: &Replay<Paths>, is_running_only: bool) -> bool {
    replay.observer.each(leaves(is_running_only), 0.0, |_, _, _, _| Err(())).is_err()
}

impl StackView<'_> {
    fn spelling(&self) -> Spelling<'static> {
        Spelling { syntax: self.syntax, node: "" }
    }

    /// What is missing.
    pub fn notes(&self) -> Vec<String> {
        if self.is_sampled {
            CpuView::new(self.replay, &[], self.syntax).notes()
        } else {
            self.replay.caveats.all(self.spelling())
        }
    }

    /// Samples of one stack can come several times, for different kinds of process. See
    /// [`Paths::each`] for `least`.
    pub fn each<E>(&self, least: f64, visit: impl FnMut(&Stack) -> Result<(), E>) -> Result<(), E> {
        if self.is_sampled { self.each_sampled(visit) } else { self.each_timed(least, visit) }
    }

    fn each_sampled<E>(&self, mut visit: impl FnMut(&Stack) -> Result<(), E>) -> Result<(), E> {
        let kinds = CpuView::new(self.replay, &self.metas, self.syntax).kinds();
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
                    .or_insert_with(|| Level::new(&frame_name(frame, self.spelling()), module));
            }
            // An estimate has no stack, so its process is all that there is to show.
            let is_rooted = self.is_by_process || frames == [&Frame::NoStack];
            let root =
                process.filter(|_| is_rooted).map(|kind| Level::new(&format!("({kind})"), None));
            let levels = root.iter().chain(frames.iter().map(|frame| &levels[frame])).collect();
            visit(&Stack { levels, weight, process })?;
        }
        Ok(())
    }

    /// Waiting, GC and unknown time are frames of their own, and each loss is a stack of one nanosecond.
    fn each_timed<E>(
        &self,
        least: f64,
        mut visit: impl FnMut(&Stack) -> Result<(), E>,
    ) -> Result<(), E> {
        let (Replay { observer, functions, caveats, .. }, spelling) =
            (self.replay, self.spelling());
        let mut visit = |levels: Vec<&Level>, nanoseconds| {
            visit(&Stack { levels, weight: Weight { nanoseconds, samples: 0 }, process: None })
        };
        let mut levels = HashMap::new();
        observer.each(leaves(self.is_running_only), least, |group, stack, leaf, nanoseconds| {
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
        out: &mut dyn Write,
        mut note: impl FnMut(&str, &Level),
    ) -> io::Result<()> {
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
            io::Result::Ok(())
        })?;
        write(pending)
    }
}

fn leaves(is_running_only: bool) -> &'static [Leaf] {
    use Leaf::*;
    if is_running_only {
        &[Running, Gc, Unattributed]
    } else {
        &[Running, Waiting, Gc, Unattributed]
    }
}
