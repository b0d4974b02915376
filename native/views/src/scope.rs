//! The processes and the stretch of time that a view is about.

use ferrotrace_format::{Id, Kind, Meta, RecordKind};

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

    /// Whether the event is of one of its processes.
    pub fn has_process(&self, item: &Item) -> bool {
        self.processes.is_empty()
            || item.event.tracee.is_some_and(|id| self.is_about(id, item.meta))
    }

    /// A pid may be written with or without its node.
    pub fn is_about(&self, id: &Id, meta: &Meta) -> bool {
        self.processes.is_empty() || self.names(id, meta.process(id, "name"), meta.node())
    }

    /// The same for a process of any node, given its name.
    pub fn has_id(&self, id: &Id, name: Option<&str>) -> bool {
        self.processes.is_empty() || self.names(id, name, &id.node)
    }

    fn names(&self, id: &Id, name: Option<&str>, home: &str) -> bool {
        let is_process = |wanted: &String| {
            let name = name.map(|name| name.trim_start_matches("Elixir."));
            let node = if wanted.contains('@') { "" } else { home };
            name == Some(wanted.trim_start_matches("Elixir."))
                || bare_process(&Spelling { syntax: Syntax::Erlang, node }.id(id)) == *wanted
        };
        self.processes.iter().any(is_process)
    }

    /// Whether it has this wall time, in traces that began at `start`.
    pub fn has_time(&self, time: i64, start: i64) -> bool {
        self.since.is_none_or(|since| time >= since.wall_time(start))
            && self.until.is_none_or(|until| time <= until.wall_time(start))
    }

    /// Records about no process, other than CPU samples, count whoever is asked for. A mute and its
    /// end count from before the start.
    #[inline]
    pub fn admits(&self, item: &Item) -> bool {
        let is_mute =
            || matches!(item.event.record(), Some((RecordKind::Muted | RecordKind::Unmuted, _)));
        let is_general = || {
            let is_cpu = item.event.record().is_some_and(|(kind, _)| kind == RecordKind::Cpu);
            item.event.kind == Kind::Record && item.event.tracee.is_none() && !is_cpu
        };
        !self.is_early(item) && (self.has_process(item) || is_general()) || is_mute()
    }
}
