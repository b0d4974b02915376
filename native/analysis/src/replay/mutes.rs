//! What a trace is holding back just now, by its `muted`, `unmuted` and `updated` records.

use std::collections::HashSet;

use ferrotrace_format::records::{Mute, MutedCode};
use ferrotrace_format::{Class, Record};

/// Past this many muted functions and modules, some count as muted for the rest of the trace.
const MAX_MUTED: usize = 10_000;

#[derive(Default)]
pub struct Mutes {
    /// Each with whether only its results are muted, and its calls are recorded.
    code: HashSet<(MutedCode, bool)>,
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
    pub fn take(&mut self, record: &Record, is_tree: bool) {
        match record {
            Record::Muted(mute) => self.set(mute, true, is_tree),
            Record::Unmuted(mute) => self.set(mute, false, is_tree),
            Record::Updated(update) => {
                if let Some(events) = update.events() {
                    self.left_out = Class::ALL.map(|class| !events.contains(&class.name().into()));
                }
            }
            _ => {}
        }
    }

    fn set(&mut self, mute: &Mute, is_muted: bool, is_tree: bool) {
        for class in Class::ALL.into_iter().filter(|class| mute.has_events(class.name())) {
            self.classes[class as usize] = is_muted;
        }
        if mute.has_events("call") {
            self.all_calls = is_muted;
        }
        if mute.is_of_results() && is_tree {
            return;
        }
        for code in &mute.functions {
            let muted = (code.clone(), mute.is_of_results());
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
