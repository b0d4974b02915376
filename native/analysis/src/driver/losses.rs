//! The events that traces say they lack, which every view has to own up to.

use std::collections::BTreeSet;
use std::sync::Arc;

use ferrotrace_format::records::{Mute, MutedCode};
use ferrotrace_format::{Function, Meta, Record};

const MAX_MUTED: usize = 10_000;

/// All that has been muted at some point.
#[derive(Debug, Default, Clone)]
pub struct MutedSet {
    /// Whole modules, and functions that have lost their calls or their results.
    pub code: BTreeSet<MutedCode>,
    /// The names of classes of events.
    pub events: BTreeSet<Arc<str>>,
}

impl MutedSet {
    pub(crate) fn add(&mut self, mute: &Mute) {
        let room = MAX_MUTED.saturating_sub(self.code.len() + self.events.len());
        self.code.extend(mute.functions.iter().take(room).cloned());
        self.events.extend(mute.events.iter().take(room).cloned());
    }

    /// Whether some of the function's calls or results are missing.
    pub fn has(&self, function: &Function) -> bool {
        self.code.contains(&MutedCode::Module(function.module.clone()))
            || self.code.contains(&MutedCode::Function(function.clone()))
    }

    /// The same for any function of a module.
    pub fn has_any_of(&self, wanted: &str) -> bool {
        self.code.iter().any(|code| match code {
            MutedCode::Module(module) | MutedCode::Function(Function { module, .. }) => {
                **module == *wanted
            }
        })
    }
}

/// What is missing from the part of the traces that was read.
#[derive(Debug, Default, Clone)]
pub struct Losses {
    /// Gap records.
    pub gaps: u64,
    /// The events missing in them.
    pub dropped: u64,
    /// What the budget has muted.
    pub muted: MutedSet,
    /// Modules that were loaded during the trace, and so traced late.
    pub reloaded: u64,
    /// How often the trace was told to record something else.
    pub updates: u64,
    /// Whether a file is an export that has only some of its trace's events.
    pub is_filtered: bool,
    /// Why traces ended, where that was not their user's doing.
    pub endings: BTreeSet<String>,
}

impl Losses {
    pub(super) fn take(&mut self, record: &Record) {
        match record {
            Record::Gap(gap) => {
                self.gaps += 1;
                self.dropped = self.dropped.saturating_add_signed(gap.count);
            }
            Record::Updated(_) => self.updates += 1,
            Record::Reloaded(_) => self.reloaded += 1,
            Record::Muted(mute) => self.muted.add(mute),
            _ => {}
        }
    }

    /// Takes what is known of a trace once it is read.
    pub(super) fn conclude(&mut self, meta: &Meta) {
        let is_fault = |reason: &&str| {
            matches!(*reason, "max_bytes" | "budget" | "cleared" | "crashed" | "unloaded")
        };
        self.is_filtered |= meta.header.contains_key("filtered");
        self.endings.extend(meta.reason().filter(is_fault).map(String::from));
    }
}
