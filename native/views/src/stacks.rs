//! Stacks with the names of their frames: what a flame graph, folded stacks, and the files of speedscope
//! and pprof are made of.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::rc::Rc;

use ferrotrace_analysis::driver::Reading;
use ferrotrace_analysis::stacks::{
    CallStacks, CallsAndSamples, StackFrame, StackSource, StackTimes, Unit, Weight,
};
use ferrotrace_text::escape_controls;

use crate::notes;

const NO_SAMPLES: &str =
    "the trace has no CPU samples here; record with sample_cpu => true (--sample-cpu)";
const NO_WAITS: &str = "the trace has no samples of waiting processes here; record with sample_processes => 1000 (--sample-processes 1s)";
const NO_STACKS: &str = "the trace has no timed calls here, and no CPU samples; record with \
    sample_cpu => true (--sample-cpu), call_tree => true (--call-tree), or rules with '-> return'";

/// What to record, where a trace has none of the stacks that are asked for.
pub fn why_none(source: StackSource) -> &'static str {
    match source {
        StackSource::Any => NO_STACKS,
        StackSource::Cpu => NO_SAMPLES,
        StackSource::Waits => NO_WAITS,
    }
}

/// A frame as it is written.
pub struct NamedFrame {
    /// It has no control character.
    pub name: String,
    /// Only an Erlang function has one.
    pub module: Option<String>,
    /// Whether that is OTP's, or of a language's standard library.
    pub is_platform: bool,
    /// Where in that function it is, if the stacks keep their lines.
    pub line: Option<(String, i64)>,
}

impl NamedFrame {
    fn new(name: &str, module: Option<(&str, bool)>) -> Self {
        NamedFrame {
            name: escape_controls(name).into(),
            module: module.map(|(module, _)| escape_controls(module).into()),
            is_platform: module.is_some_and(|(_, is_platform)| is_platform),
            line: None,
        }
    }
}

/// A stack, and the time that was spent in it.
pub struct NamedStack {
    /// The outermost first.
    pub frames: Vec<Rc<NamedFrame>>,
    /// Its own time.
    pub weight: Weight,
    /// For samples: the kind of their process.
    pub process: Option<String>,
}

/// The stacks of the timed calls, or those of the samples.
pub struct Stacks<'a> {
    /// The chosen ones.
    pub times: &'a StackTimes,
    /// What is missing from them.
    pub notes: Vec<String>,
    /// Whether a sample's stack stands on the kind of its process.
    pub is_by_process: bool,
    reading: &'a Reading<'a>,
}

/// A frame's name among folded stacks, where semicolons part the frames.
pub fn folded_name(name: &str) -> String {
    escape_controls(name).replace(';', "\\x{3B}")
}

impl<'a> Stacks<'a> {
    /// The error says what to record instead.
    pub fn new(
        query: &'a CallsAndSamples<CallStacks>,
        reading: &'a Reading,
    ) -> Result<Self, &'static str> {
        let timed = &query.calls.observer.times;
        let (times, notes) = if query.shows_samples(timed.total.nanoseconds > 0) {
            (&query.samples, notes::of_samples(&query.samples, reading))
        } else {
            (timed, notes::of_calls(&query.calls.caveats, reading))
        };
        if times.total == Weight::default() {
            return Err(why_none(query.source));
        }
        Ok(Stacks { times, notes, is_by_process: false, reading })
    }

    /// Whether they are those of the samples.
    pub fn is_sampled(&self) -> bool {
        matches!(self.times.unit, Unit::Cpu | Unit::Waiting)
    }

    fn named(&self, frame: &StackFrame) -> Rc<NamedFrame> {
        let function = frame.function();
        let is_muted = !self.is_sampled()
            && function.is_some_and(|function| self.reading.losses.muted.has(function));
        let names = self.reading.names();
        let (name, line) = match frame {
            StackFrame::Line(function, file, number) => {
                (names.mfa(function), Some((escape_controls(file).into(), *number)))
            }
            other => (other.name(names), None),
        };
        let module = function
            .map(|function| (&*function.module, self.reading.origins.is_platform(function)));
        Rc::new(NamedFrame {
            line,
            ..NamedFrame::new(&(name + notes::mute_mark(is_muted)), module)
        })
    }

    /// Samples of one stack can come several times, for different kinds of process. Among timed calls,
    /// each loss is a stack of one nanosecond, so that every viewer shows it.
    pub fn iter(&self) -> impl Iterator<Item = NamedStack> {
        let (kinds, mut names) = (self.times.kinds(self.reading), HashMap::new());
        let mut entries = self.times.entries().peekable();
        let next_node = move || {
            let (node, stack) = entries.peek().map(|entry| (entry.node, entry.stack.clone()))?;
            let mut by_kind = BTreeMap::<_, Weight>::new();
            while let Some(entry) = entries.next_if(|entry| entry.node == node) {
                *by_kind.entry(entry.process.map(|process| kinds[process].clone())).or_default() +=
                    entry.weight;
            }
            let frames = Vec::from_iter(
                stack
                    .iter()
                    .map(|&frame| names.entry(frame).or_insert_with(|| self.named(frame)).clone()),
            );
            // An estimate has no stack, so its process is all that there is to show.
            let is_rooted = self.is_by_process || stack == [&StackFrame::NoStack];
            Some(by_kind.into_iter().map(move |(process, weight)| {
                let root = process
                    .as_ref()
                    .filter(|_| is_rooted)
                    .map(|kind| Rc::new(NamedFrame::new(&format!("({kind})"), None)));
                NamedStack {
                    frames: root.into_iter().chain(frames.clone()).collect(),
                    weight,
                    process,
                }
            }))
        };
        let losses = notes::losses(self.reading).into_iter().filter(|_| !self.is_sampled());
        let loss = |loss| NamedStack {
            frames: vec![Rc::new(NamedFrame::new(&format!("[{loss}]"), None))],
            weight: 1.into(),
            process: None,
        };
        std::iter::from_fn(next_node).flatten().chain(losses.map(loss))
    }

    /// Writes a line for each stack. `note` sees every frame, under the name that it has in the lines.
    pub fn fold(
        &self,
        out: &mut dyn Write,
        mut note: impl FnMut(&str, &NamedFrame),
    ) -> io::Result<()> {
        let line = |stack: NamedStack| {
            let names = Vec::from_iter(stack.frames.iter().map(|frame| folded_name(&frame.name)));
            names.iter().zip(&stack.frames).for_each(|(name, frame)| note(name, frame));
            (names.join(";"), stack.weight.nanoseconds)
        };
        let mut lines = self.iter().map(line).peekable();
        while let Some((stack, mut nanoseconds)) = lines.next() {
            while let Some((_, more)) = lines.next_if(|(next, _)| *next == stack) {
                nanoseconds = nanoseconds.saturating_add(more);
            }
            writeln!(out, "{stack} {nanoseconds}")?;
        }
        Ok(())
    }
}
