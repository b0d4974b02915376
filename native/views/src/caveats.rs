//! Says in words what is missing from a trace.

use ferrotrace_analysis::Caveats;
use ferrotrace_format::Function;

use crate::spelling::Spelling;
use crate::text::{count, duration};

/// How many of the muted functions a note names.
const NAMED: usize = 5;

/// [`Caveats`] as text.
pub trait CaveatsText {
    /// The function's name, with a mark if it was muted.
    fn label(&self, function: &Function, spelling: Spelling) -> String;
    /// Everything that is muted, by name.
    fn muted(&self, spelling: Spelling) -> Vec<String>;
    /// A line for each way in which events are missing.
    fn losses(&self, spelling: Spelling) -> Vec<String>;
    /// The same, and a line for each way in which times are.
    fn all(&self, spelling: Spelling) -> Vec<String>;
}

impl CaveatsText for Caveats {
    fn label(&self, function: &Function, spelling: Spelling) -> String {
        spelling.mfa(function) + if self.is_muted(function) { " [muted]" } else { "" }
    }

    fn muted(&self, spelling: Spelling) -> Vec<String> {
        (self.muted_modules.iter().map(|module| spelling.atom(module)))
            .chain(self.muted_functions.iter().map(|function| spelling.mfa(function)))
            .chain(self.muted_events.iter().map(|class| format!("{class} events")))
            .collect()
    }

    fn losses(&self, spelling: Spelling) -> Vec<String> {
        let muted = self.muted(spelling);
        let mut names = muted[..muted.len().min(NAMED)].join(", ");
        if muted.len() > NAMED {
            names += &format!(" and {} more", muted.len() - NAMED);
        }
        let (dropped, gaps) = (count(self.dropped, "event"), count(self.gaps, "gap"));
        let lines = [
            (self.gaps > 0).then(|| format!("{dropped} dropped in {gaps}")),
            (!muted.is_empty()).then(|| format!("muted for part of the trace: {names}")),
            (self.reloaded > 0).then(|| {
                format!(
                    "{} loaded during the trace and traced late",
                    count(self.reloaded, "module")
                )
            }),
            self.is_filtered.then(|| "exported through filters, so events are missing".into()),
            (self.updates > 0).then(|| {
                format!(
                    "what is traced changed during the trace ({})",
                    count(self.updates, "update")
                )
            }),
        ];
        let endings = self.endings.iter().map(|why| format!("the trace ended early ({why})"));
        lines.into_iter().flatten().chain(endings).collect()
    }

    fn all(&self, spelling: Spelling) -> Vec<String> {
        let lines = [
            (self.unattributed > 0).then(|| {
                let time = duration(self.unattributed);
                format!("{time} unknown, and given to no function: events are missing there")
            }),
            (self.unknown_state > 0).then(|| {
                let time = duration(self.unknown_state);
                format!("{time} in calls in an unknown state, running or waiting")
            }),
            (self.unfinished > 0).then(|| {
                format!(
                    "{} with no end in what was read, timed as far as seen",
                    count(self.unfinished, "call")
                )
            }),
            (self.untimed > 0).then(|| {
                format!(
                    "{} not timed: that needs call_tree or '-> return'",
                    count(self.untimed, "call")
                )
            }),
            self.overflowed.then(|| {
                "too many functions, processes or stacks: some are lumped or cut short".into()
            }),
        ];
        self.losses(spelling).into_iter().chain(lines.into_iter().flatten()).collect()
    }
}
