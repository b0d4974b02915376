//! A profile as a table, the same in the shell and in the CLI.

use std::cmp::Reverse;

use ferrotrace_analysis::{By, Key, Profile, Replay, Row, Spent};
use ferrotrace_format::{Function, Kind, Meta};

use crate::caveats::CaveatsText;
use crate::label::Label;
use crate::spelling::{Spelling, Syntax};
use crate::text::{columns, count, duration, harmless, percent};

/// What the rows are sorted by, the greatest first. Running and waiting are parts of own time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Order {
    Own,
    Running,
    Waiting,
    Total,
    Calls,
    Max,
}

/// A view of a finished [`Profile`].
pub struct Top<'a> {
    /// After [`Profile::finish`].
    pub replay: &'a Replay<Profile>,
    /// The traces that it is of.
    pub metas: &'a [&'a Meta],
    /// How to write names.
    pub syntax: Syntax,
    /// By default own time, or for processes running time and for callers total time.
    pub order: Option<Order>,
    /// For a profile by edge: the functions whose callers are wanted.
    pub callee: &'a dyn Fn(&Function) -> bool,
}

impl<'a> Top<'a> {
    /// How it writes functions.
    pub fn spelling(&self) -> Spelling<'static> {
        Spelling { syntax: self.syntax, node: "" }
    }

    /// In order.
    pub fn rows(&self) -> Vec<&'a Row> {
        let profile = &self.replay.observer;
        let order = self.order.unwrap_or(match profile.by {
            By::Function | By::Module => Order::Own,
            By::Process => Order::Running,
            By::Edge => Order::Total,
        });
        let measure = |row: &Row| match order {
            Order::Own => row.own.wall,
            Order::Running => row.own.running(),
            Order::Waiting => row.own.waiting,
            Order::Total => row.total.wall,
            Order::Calls => 0,
            Order::Max => row.max,
        };
        let is_wanted = |row: &&Row| match &row.key {
            Key::Edge { callee, .. } => (self.callee)(callee),
            _ => true,
        };
        let mut rows =
            Vec::from_iter(profile.rows.iter().filter(|row| !row.is_empty()).filter(is_wanted));
        rows.sort_by_key(|row| (Reverse((measure(row), row.calls)), &row.key));
        rows
    }

    /// Whether some of the row's calls are missing because they were muted.
    pub fn is_muted(&self, row: &Row) -> bool {
        let caveats = &self.replay.caveats;
        match &row.key {
            Key::Function(function) | Key::Edge { callee: function, .. } => {
                caveats.is_muted(function)
            }
            Key::Module(module) => {
                caveats.muted_modules.contains(module)
                    || caveats.muted_functions.iter().any(|function| function.module == *module)
            }
            Key::Process(..) | Key::Others => false,
        }
    }

    /// The time in the rows' calls, or outside all calls, that is no function's own.
    pub fn unattributed(&self) -> Spent {
        let profile = &self.replay.observer;
        let mut sum = if profile.by == By::Edge { Spent::default() } else { profile.unattributed };
        self.rows().iter().for_each(|row| sum += row.unattributed);
        sum
    }

    /// Whose row it is.
    pub fn label(&self, row: &Row) -> String {
        let spelling = self.spelling();
        match &row.key {
            Key::Function(function) => spelling.mfa(function),
            Key::Module(module) => spelling.atom(module),
            Key::Process(trace, id) => {
                let Label { pid, name } = Label::new(id, *trace, self.metas, self.syntax);
                let name = name.or_else(|| row.first.as_ref().map(|first| spelling.mfa(first)));
                Label { pid, name }.to_string()
            }
            Key::Edge { caller, callee } => {
                let caller = caller.as_ref().map_or("(none)".into(), |caller| spelling.mfa(caller));
                format!("{caller} -> {}", spelling.mfa(callee))
            }
            Key::Others => "(others)".into(),
        }
    }

    /// For the profile of a fun: a note on the processes that outlived it, if any did.
    pub fn surviving_children(&self) -> Option<String> {
        let (children, their) = match self.replay.caveats.surviving_children {
            0 => return None,
            1 => ("1 spawned process".into(), "its"),
            many => (format!("{many} spawned processes"), "their"),
        };
        Some(format!(
            "note: {children} outlived the fun, and {their} later work is missing; wait for it in the fun"
        ))
    }

    /// The first `limit` rows, under a heading and over what is missing. A column for which the
    /// trace has no events is left out.
    pub fn lines(&self, limit: usize) -> Vec<String> {
        let (rows, by) = (self.rows(), self.replay.observer.by);
        let own = rows.iter().fold(0i64, |sum, row| sum.saturating_add(row.own.wall));
        let calls = rows.iter().fold(0u64, |sum, row| sum.saturating_add(row.calls));
        let unattributed = self.unattributed().wall;
        let whole = own.saturating_add(unattributed);
        let (timed, seen) = (whole > 0, |kind| self.replay.has_seen(kind));
        let has_unknown_state = rows.iter().any(|row| row.own.unknown > 0);
        let waits = timed && (seen(Kind::In) || seen(Kind::Out));
        let collects = timed && (seen(Kind::GcMinorStart) || seen(Kind::GcMajorStart));
        let lasts = rows.iter().any(|row| row.max > 0);
        let time =
            |nanoseconds: i64| if nanoseconds == 0 { "-".into() } else { duration(nanoseconds) };
        let percentile = |row: &Row, fraction| time(row.percentile(fraction).unwrap_or(0));
        let (one, many) = match by {
            By::Function => ("function", "functions"),
            By::Module => ("module", "modules"),
            By::Process => ("process", "processes"),
            By::Edge => ("caller", "callers"),
        };
        type Cell<'a> = &'a dyn Fn(&Row) -> String;
        let all: [(bool, &str, Cell); 12] = [
            (true, "calls", &|row| row.calls.to_string()),
            (timed && by != By::Process, "own", &|row| time(row.own.wall)),
            (timed && by != By::Process, "%", &|row| percent(row.own.wall, whole)),
            (waits, "running", &|row| time(row.own.running())),
            (waits, "waiting", &|row| time(row.own.waiting)),
            (collects, "gc", &|row| time(row.own.gc)),
            (waits && has_unknown_state, "unknown", &|row| time(row.own.unknown)),
            (timed, "total", &|row| time(row.total.wall)),
            (lasts, "p50", &|row| percentile(row, 0.5)),
            (lasts, "p99", &|row| percentile(row, 0.99)),
            (lasts, "max", &|row| time(row.max)),
            (true, one, &|row| self.label(row) + if self.is_muted(row) { " [muted]" } else { "" }),
        ];
        let shown = || all.iter().filter(|(shown, ..)| *shown);
        let mut table = vec![shown().map(|(_, name, _)| name.to_string()).collect()];
        table.extend(
            rows.iter().take(limit).map(|row| shown().map(|(.., cell)| cell(row)).collect()),
        );
        if unattributed > 0 {
            let cell = |&(_, name, _): &(bool, &str, Cell)| match name {
                "own" => duration(unattributed),
                "%" => percent(unattributed, whole),
                _ if name == one => "[unknown]".into(),
                _ => "-".into(),
            };
            table.push(shown().map(cell).collect());
        }
        let mut sum = format!(
            "{}, {} {}",
            count(calls, "call"),
            rows.len(),
            if rows.len() == 1 { one } else { many }
        );
        sum.extend((rows.len() > limit).then(|| format!(" ({limit} shown)")));
        sum.extend(
            (timed && by != By::Process).then(|| format!(", {} of own time", duration(own))),
        );
        sum.extend((unattributed > 0).then(|| format!(", {} unknown", duration(unattributed))));
        let notes = self.replay.caveats.all(self.spelling());
        let notes = notes.iter().map(|note| format!("note: {}", harmless(note)));
        columns(&table).into_iter().chain([sum]).chain(notes).collect()
    }
}
