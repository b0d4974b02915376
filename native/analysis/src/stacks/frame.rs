//! One level of a stack.

use std::sync::Arc;

use ferrotrace_format::Function;
use ferrotrace_format::records::{CodePlace, CpuSample, CpuState, Line, WAITING_FOR_WORK};
use ferrotrace_text::NameFormatter;

const MAX_DEPTH: usize = 256;

/// A function, or what else time can go to.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum StackFrame {
    /// An Erlang function, a BIF or a NIF.
    Function(Function),
    /// One line of a function. Only stacks that keep their lines have these.
    Line(Function, Arc<str>, i64),
    /// The native function that was running. It is only ever the innermost frame.
    Native(Arc<str>),
    /// A garbage collection for the frames below.
    Gc,
    /// Frames that a sample does not have.
    Missing,
    /// A process of which a sample has no frame at all.
    NoStack,
    /// A scheduler's own work: I/O, timers, and changing processes.
    Scheduler,
    /// A scheduler that spins, falls asleep or wakes.
    WaitingForWork,
    /// The threads of this kind, which are not schedulers.
    Threads(Arc<str>),
    /// Time whose samples were lost.
    Lost,
    /// The timed call below was off the CPU.
    Waiting,
    /// The timed call below was running or waiting.
    UnknownState,
    /// The timed call below may have been in a function that is not recorded.
    Unattributed,
    /// The root of the stacks of some processes, or all that is known of their stacks, by its whole name.
    Group(Arc<str>),
}

impl StackFrame {
    /// The line if that is known, or else the function.
    pub fn at(CodePlace { function, line }: CodePlace) -> Self {
        match line {
            Some((file, number)) => StackFrame::Line(function, file, number),
            None => StackFrame::Function(function),
        }
    }

    /// The stack of a sample, outermost frame first.
    pub fn stack_of(sample: &CpuSample) -> Vec<StackFrame> {
        Self::stack_at(sample, &[])
    }

    /// The same with these lines, which are innermost first.
    pub(super) fn stack_at(sample: &CpuSample, lines: &[Option<Line>]) -> Vec<StackFrame> {
        if let Some(kind) = &sample.thread {
            return vec![StackFrame::Threads(kind.clone())];
        } else if sample.lost {
            return vec![StackFrame::Lost];
        } else if sample.native.as_deref() == Some(WAITING_FOR_WORK) {
            return vec![StackFrame::WaitingForWork];
        }
        let frame = |(index, known): (usize, &Option<Function>)| match known.clone() {
            Some(function) => {
                StackFrame::at(CodePlace { function, line: lines.get(index).cloned().flatten() })
            }
            None => StackFrame::Missing,
        };
        let mut stack = Vec::from_iter(sample.stack.iter().take(MAX_DEPTH).enumerate().map(frame));
        if stack.is_empty() && sample.state == Some(CpuState::Scheduler) {
            stack.push(StackFrame::Scheduler);
        } else if stack.is_empty() {
            stack.push(StackFrame::NoStack);
        } else if let Some(place) = sample.cut_at {
            stack.insert(place.min(stack.len()), StackFrame::Missing);
        }
        stack.reverse();
        stack.extend((sample.state == Some(CpuState::Gc)).then_some(StackFrame::Gc));
        stack.extend(sample.native.clone().map(StackFrame::Native));
        stack
    }

    /// Whether time counts as this frame's own when nothing but native code or a collection is above it.
    pub fn can_own(&self) -> bool {
        !matches!(self, StackFrame::Native(_) | StackFrame::Gc)
    }

    /// The function, if it is one.
    pub fn function(&self) -> Option<&Function> {
        match self {
            StackFrame::Function(function) | StackFrame::Line(function, ..) => Some(function),
            _ => None,
        }
    }

    /// What is no function stands in brackets.
    pub fn name(&self, names: NameFormatter) -> String {
        match self {
            StackFrame::Function(function) => names.mfa(function),
            StackFrame::Line(_, file, number) => format!("{file}:{number}"),
            StackFrame::Native(name) => format!("[native {name}]"),
            StackFrame::Gc => "[gc]".into(),
            StackFrame::Missing => "[frames missing]".into(),
            StackFrame::NoStack => "[no stack]".into(),
            StackFrame::Scheduler => "[scheduler]".into(),
            StackFrame::WaitingForWork => "[waiting for work]".into(),
            StackFrame::Threads(kind) => format!("[threads {kind}]"),
            StackFrame::Lost => "[samples lost]".into(),
            StackFrame::Waiting => "[waiting]".into(),
            StackFrame::UnknownState => "[unknown state]".into(),
            StackFrame::Unattributed => "[unknown]".into(),
            StackFrame::Group(name) => name.to_string(),
        }
    }
}
