//! What a view of a trace has to own up to.

use std::collections::BTreeSet;
use std::sync::Arc;

use ferrotrace_format::{Function, Meta, Term};

use crate::spelling::Spelling;

const MAX_MUTED: usize = 10_000;
const NAMED: usize = 5;

/// Everything that makes a trace's picture less than whole.
#[derive(Debug, Default, Clone)]
pub struct Caveats {
    /// Gap records.
    pub gaps: u64,
    /// The events missing in them.
    pub dropped: u64,
    /// Functions that the budget muted, or that lost their results, at some point.
    pub muted_functions: BTreeSet<Function>,
    /// Whole modules that the budget muted.
    pub muted_modules: BTreeSet<Arc<str>>,
    /// Classes of events that it muted.
    pub muted_events: BTreeSet<Arc<str>>,
    /// Modules that were loaded during the trace, and so traced late.
    pub reloaded: u64,
    /// Calls whose end the trace does not have.
    pub unfinished: u64,
    /// Calls whose end the trace did not ask for.
    pub untimed: u64,
    /// Whether a table of the analysis was full.
    pub overflowed: bool,
    /// Why traces ended, where that was not their user's doing.
    pub endings: BTreeSet<String>,
}

impl Caveats {
    /// Takes one of Ferrotrace's own records.
    pub fn note(&mut self, kind: &str, data: &Term) {
        let list = |key| data.get(key).map_or(&[][..], Term::items);
        match kind {
            "gap" => {
                let count = data.get("count").and_then(Term::as_integer).unwrap_or(0);
                self.gaps += 1;
                self.dropped = self.dropped.saturating_add_signed(count);
            }
            "reloaded" => self.reloaded += 1,
            "muted" if self.muted_count() < MAX_MUTED => {
                for what in list("functions").iter().chain(list("events")).take(MAX_MUTED) {
                    self.mute(what);
                }
            }
            _ => {}
        }
    }

    /// What is muted stays so.
    pub(crate) fn restart(&mut self) {
        (self.gaps, self.dropped, self.reloaded, self.unfinished, self.untimed) =
            Default::default();
    }

    fn mute(&mut self, what: &Term) {
        match (what, what.fields()) {
            (_, [Term::Atom(module), Term::Atom(name), Term::Integer(arity)]) => {
                let (module, name) = (module.clone(), name.clone());
                self.muted_functions.insert(Function { module, name, arity: *arity as u8 })
            }
            (_, [Term::Atom(module), ..]) => self.muted_modules.insert(module.clone()),
            (Term::Atom(class), _) => self.muted_events.insert(class.clone()),
            _ => false,
        };
    }

    /// Takes what is known of a trace once it is read.
    pub fn conclude(&mut self, meta: &Meta) {
        let is_fault = |reason: &&str| {
            matches!(*reason, "max_bytes" | "budget" | "cleared" | "crashed" | "unloaded")
        };
        self.endings.extend(meta.reason().filter(is_fault).map(String::from));
    }

    fn muted_count(&self) -> usize {
        self.muted_functions.len() + self.muted_modules.len() + self.muted_events.len()
    }

    /// Whether some of the function's calls or results are missing for that reason.
    pub fn is_muted(&self, function: &Function) -> bool {
        self.muted_modules.contains(&function.module) || self.muted_functions.contains(function)
    }

    /// The function's name, with a mark if it was muted.
    pub fn label(&self, function: &Function, spelling: Spelling) -> String {
        spelling.mfa(function) + if self.is_muted(function) { " [muted]" } else { "" }
    }

    /// Everything that is muted, by name.
    pub fn muted(&self, spelling: Spelling) -> Vec<String> {
        (self.muted_modules.iter().map(|module| spelling.atom(module)))
            .chain(self.muted_functions.iter().map(|function| spelling.mfa(function)))
            .chain(self.muted_events.iter().map(|class| format!("{class} events")))
            .collect()
    }

    /// A line for each way in which events are missing.
    pub fn losses(&self, spelling: Spelling) -> Vec<String> {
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
        ];
        let endings = self.endings.iter().map(|why| format!("the trace ended early ({why})"));
        lines.into_iter().flatten().chain(endings).collect()
    }

    /// The same, and a line for each way in which times are.
    pub fn all(&self, spelling: Spelling) -> Vec<String> {
        let lines = [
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

pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
