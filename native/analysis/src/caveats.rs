//! What a view of a trace has to own up to.

use std::collections::BTreeSet;
use std::sync::Arc;

use ferrotrace_format::{Function, Meta, RecordKind, Term};

const MAX_MUTED: usize = 10_000;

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
    /// How often the trace was told to record something else.
    pub updates: u64,
    /// Calls whose end the trace does not have.
    pub unfinished: u64,
    /// Calls whose end the trace did not ask for.
    pub untimed: u64,
    /// Nanoseconds that no function could be given, as calls are missing.
    pub unattributed: i64,
    /// Nanoseconds in calls, of which it is not known whether they were running or waiting.
    pub unknown_state: i64,
    /// Processes that were spawned in the trace, less those of them that were seen to exit.
    pub surviving_children: u64,
    /// Whether a table of the analysis was full.
    pub overflowed: bool,
    /// Whether a file is an export that has only some of its trace's events.
    pub is_filtered: bool,
    /// Why traces ended, where that was not their user's doing.
    pub endings: BTreeSet<String>,
}

impl Caveats {
    /// Takes one of Ferrotrace's own records.
    pub fn note(&mut self, kind: RecordKind, data: &Term) {
        let list = |key| data.get(key).map_or(&[][..], Term::items);
        match kind {
            RecordKind::Gap => {
                let count = data.get("count").and_then(Term::as_integer).unwrap_or(0);
                self.gaps += 1;
                self.dropped = self.dropped.saturating_add_signed(count);
            }
            RecordKind::Updated => self.updates += 1,
            RecordKind::Reloaded => self.reloaded += 1,
            RecordKind::Muted if self.muted_count() < MAX_MUTED => {
                for what in list("functions").iter().chain(list("events")).take(MAX_MUTED) {
                    self.mute(what);
                }
            }
            _ => {}
        }
    }

    /// What is muted stays so.
    pub(crate) fn restart(&mut self) {
        (self.gaps, self.dropped, self.reloaded, self.updates, self.unfinished, self.untimed) =
            Default::default();
        (self.unattributed, self.unknown_state) = (0, 0);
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
        self.is_filtered |= meta.header.contains_key("filtered");
        self.endings.extend(meta.reason().filter(is_fault).map(String::from));
    }

    fn muted_count(&self) -> usize {
        self.muted_functions.len() + self.muted_modules.len() + self.muted_events.len()
    }

    /// Whether some of the function's calls or results are missing for that reason.
    pub fn is_muted(&self, function: &Function) -> bool {
        self.muted_modules.contains(&function.module) || self.muted_functions.contains(function)
    }
}
