//! What views call the frames and the processes of CPU samples.

use ferrotrace_analysis::{Caveats, Cpu, Frame, Replay};
use ferrotrace_format::Meta;

use super::notes;
use crate::caveats::CaveatsText;
use crate::label::Label;
use crate::spelling::{Spelling, Syntax};

/// What is no function stands in brackets.
pub fn frame_name(frame: &Frame, spelling: Spelling) -> String {
    match frame {
        Frame::Function(function) => spelling.mfa(function),
        Frame::Native(name) => format!("[native {name}]"),
        Frame::Gc => "[gc]".into(),
        Frame::Missing => "[frames missing]".into(),
        Frame::NoStack => "[no stack]".into(),
        Frame::Scheduler => "[scheduler]".into(),
        Frame::WaitingForWork => "[waiting for work]".into(),
        Frame::Threads(kind) => format!("[threads {kind}]"),
        Frame::Lost => "[samples lost]".into(),
    }
}

/// The samples of a finished replay, with what it takes to name them.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct CpuView<'a> {
    pub cpu: &'a Cpu,
    pub caveats: &'a Caveats,
    pub metas: &'a [&'a Meta],
    pub syntax: Syntax,
}

impl<'a> CpuView<'a> {
    /// `metas` are the traces that were replayed.
    pub fn new<O>(replay: &'a Replay<O>, metas: &'a [&'a Meta], syntax: Syntax) -> Self {
        CpuView { cpu: &replay.cpu, caveats: &replay.caveats, metas, syntax }
    }

    /// How it writes functions.
    pub fn spelling(&self) -> Spelling<'static> {
        Spelling { syntax: self.syntax, node: "" }
    }

    /// Of a place in [`Cpu::processes`].
    pub fn label(&self, process: usize) -> Label {
        let process = &self.cpu.processes[process];
        let Label { pid, name } = Label::new(&process.id, process.trace, self.metas, self.syntax);
        let first = || process.first_function.as_ref().map(|first| self.spelling().mfa(first));
        Label { pid, name: name.or_else(first) }
    }

    /// For each process, the name that it shares with others of its kind.
    pub fn kinds(&self) -> Vec<String> {
        (0..self.cpu.processes.len()).map(|process| self.label(process).kind()).collect()
    }

    /// What a view of the samples has to own up to. What is missing of calls does not concern it.
    pub fn notes(&self) -> Vec<String> {
        let Caveats { gaps, dropped, overflowed, ref endings, .. } = *self.caveats;
        let own =
            Caveats { gaps, dropped, overflowed, endings: endings.clone(), ..Caveats::default() };
        let estimates = self.cpu.estimated.iter().map(|why| notes::estimate(why));
        estimates.chain(own.all(self.spelling())).collect()
    }
}
