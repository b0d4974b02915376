//! What a trace is holding back just now, by its `muted`, `unmuted` and `updated` records.

use std::collections::HashSet;
use std::sync::Arc;

use ferrotrace_format::{Class, Function, RecordKind, Term};

/// Past this many muted functions and modules, some count as muted for the rest of the trace.
const MAX_MUTED: usize = 10_000;

#[derive(PartialEq, Eq, Hash)]
enum Muted {
    Function(Function),
    Module(Arc<str>),
    /// A function's calls are recorded, but not their results.
    Results(Function),
}

#[derive(Default)]
pub struct Mutes {
    code: HashSet<Muted>,
    has_overflowed: bool,
    classes: Classes,
    /// The classes that an update has left out of the option `events`.
    left_out: Classes,
    /// Whether the processes give no calls at all.
    pub all_calls: bool,
}

/// A flag for each [`Class`].
type Classes = [bool; Class::ALL.len()];

impl Mutes {
    /// Takes one of Ferrotrace's own records. With `is_tree` the trace has `return_to` events, so
    /// that calls are timed without their results.
    pub fn take(&mut self, kind: RecordKind, data: &Term, is_tree: bool) {
        match kind {
            RecordKind::Muted => self.set(data, true, is_tree),
            RecordKind::Unmuted => self.set(data, false, is_tree),
            RecordKind::Updated => {
                if let Some(events) = data.get("changes").and_then(|changes| changes.get("events"))
                {
                    self.left_out = Class::ALL.map(|class| !names(events, class.name()));
                }
            }
            _ => {}
        }
    }

    fn set(&mut self, data: &Term, is_muted: bool, is_tree: bool) {
        if let Some(events) = data.get("events") {
            for class in Class::ALL.into_iter().filter(|class| names(events, class.name())) {
                self.classes[class as usize] = is_muted;
            }
            if names(events, "call") {
                self.all_calls = is_muted;
            }
        }
        let is_of_results = data.get("cause").and_then(Term::as_atom) == Some("return_frames");
        for what in data.get("functions").map_or(&[][..], Term::items) {
            let muted = match (what.as_function(), what.fields()) {
                _ if is_of_results && is_tree => continue,
                (Some(function), _) if is_of_results => Muted::Results(function),
                (Some(function), _) => Muted::Function(function),
                (None, [Term::Atom(module), ..]) => Muted::Module(module.clone()),
                _ => continue,
            };
            if !is_muted {
                self.code.remove(&muted);
            } else if self.code.len() < MAX_MUTED {
                self.code.insert(muted);
            } else {
                self.has_overflowed = true;
            }
        }
    }

    /// Whether a process can be in a call that would have been timed, and is not.
    #[inline]
    pub fn hides_calls(&self) -> bool {
        !self.code.is_empty() || self.has_overflowed
    }

    /// Whether the budget has muted the class.
    #[inline]
    pub fn has(&self, class: Class) -> bool {
        self.classes[class as usize]
    }

    /// Whether the trace's latest options are known to be without the class.
    #[inline]
    pub fn leaves_out(&self, class: Class) -> bool {
        self.left_out[class as usize]
    }
}

/// Whether the list has this atom.
pub fn names(list: &Term, atom: &str) -> bool {
    list.items().iter().any(|item| item.as_atom() == Some(atom))
}
