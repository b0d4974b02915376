//! The processes and the stretch of time that a view is about.

use ferrotrace_format::{Kind, RecordKind};

use crate::item::Item;
use crate::spelling::{Spelling, Syntax};
use crate::time::Moment;

/// By default, everything.
#[derive(Default)]
pub struct Scope {
    /// Pids and names, as [`bare_process`] gives them. None at all stands for every process.
    pub processes: Vec<String>,
    /// Where it begins.
    pub since: Option<Moment>,
    /// Where it ends.
    pub until: Option<Moment>,
}

/// A pid or a name without the marks that Erlang and Elixir write around it.
pub fn bare_process(text: &str) -> String {
    let bare =
        text.trim().trim_start_matches("#PID").trim_start_matches(':').trim_start_matches('<');
    bare.strip_suffix('>').filter(|_| !bare.starts_with('#')).unwrap_or(bare).into()
}

impl Scope {
    /// Whether it leaves nothing out.
    pub fn is_everything(&self) -> bool {
        self.processes.is_empty() && self.since.or(self.until).is_none()
    }

    /// Whether the event is before the scope's beginning.
    pub fn is_early(&self, item: &Item) -> bool {
        self.since.is_some_and(|since| item.wall_time() < since.wall_time(item.start))
    }

    /// Whether no later event is in it.
    pub fn is_past(&self, item: &Item) -> bool {
        self.passed(item).is_some()
    }

    /// The scope's end, if the event is past it.
    pub fn passed(&self, item: &Item) -> Option<i64> {
        self.until
            .map(|until| until.wall_time(item.start))
            .filter(|&until| item.wall_time() > until)
    }

    /// A pid may be written with or without its node.
    pub fn has_process(&self, item: &Item) -> bool {
        let is_process = |wanted: &String| {
            item.event.tracee.is_some_and(|tracee| {
                let name = item.meta.process(tracee, "name");
                let is_pid = |node| {
                    bare_process(&Spelling { syntax: Syntax::Erlang, node }.id(tracee)) == *wanted
                };
                name.map(|name| name.trim_start_matches("Elixir."))
                    == Some(wanted.trim_start_matches("Elixir."))
                    || is_pid(if wanted.contains('@') { "" } else { item.meta.node() })
            })
        };
        self.processes.is_empty() || self.processes.iter().any(is_process)
    }

    /// Records about no process count whoever is asked for, and a mute counts from before the start.
    #[inline]
    pub fn admits(&self, item: &Item) -> bool {
        let is_mute = || item.event.record().is_some_and(|(kind, _)| kind == RecordKind::Muted);
        let is_general = item.event.kind == Kind::Record && item.event.tracee.is_none();
        !self.is_early(item) && (is_general || self.has_process(item)) || is_mute()
    }
}
