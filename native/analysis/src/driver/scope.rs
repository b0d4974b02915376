//! The processes and the stretch of time that a query is about.

use ferrotrace_format::{Id, Meta};
use ferrotrace_text::time::{local_zone, timestamp};
use ferrotrace_text::{NameFormatter, Syntax};
use jiff::civil::Time;

const DAY: i64 = 24 * 60 * 60 * 1_000_000_000;

/// A moment that the user names.
#[derive(Clone, Copy)]
pub enum Moment {
    /// Nanoseconds from the trace's start.
    Offset(i64),
    /// Nanoseconds since 1970.
    Wall(i64),
    /// A local time of day, as `print` writes it.
    Clock(Time),
}

impl Moment {
    /// The moment, in a trace that began at this wall time.
    pub(super) fn wall_time(self, start: i64) -> i64 {
        match self {
            Moment::Offset(offset) => start.saturating_add(offset),
            Moment::Wall(time) => time,
            // One that is long before the start is on the next day.
            Moment::Clock(time) => {
                let at_start = local_zone().to_datetime(timestamp(start)).time();
                let ahead = at_start.duration_until(time).as_nanos() as i64;
                start.saturating_add(if ahead < -DAY / 2 { ahead + DAY } else { ahead })
            }
        }
    }
}

/// By default, everything.
#[derive(Default, Clone)]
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

    /// Whether it has the process of an event of this trace. An event of no process is only in a
    /// scope of all.
    pub fn has_process(&self, id: Option<&Id>, meta: &Meta) -> bool {
        self.processes.is_empty()
            || id.is_some_and(|id| self.names(id, meta.process(id, "name"), meta.node()))
    }

    /// The same for a process of any node, given its name.
    pub fn has_named(&self, id: &Id, name: Option<&str>) -> bool {
        self.processes.is_empty() || self.names(id, name, &id.node)
    }

    /// A pid may be written with or without its node.
    fn names(&self, id: &Id, name: Option<&str>, home: &str) -> bool {
        let is_process = |wanted: &String| {
            let name = name.map(|name| name.trim_start_matches("Elixir."));
            let node = if wanted.contains('@') { "" } else { home };
            name == Some(wanted.trim_start_matches("Elixir."))
                || bare_process(&NameFormatter { syntax: Syntax::Erlang, node }.id(id)) == *wanted
        };
        self.processes.iter().any(is_process)
    }
}
