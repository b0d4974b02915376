//! Turns what a command has made of its nodes into text, or into one JSON object.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ferrotrace_analysis::driver::Route;
use ferrotrace_text::quoted;
use ferrotrace_text::units::{bytes, count};
use ferrotrace_text::{Column, cells, columns};
use serde::Serialize;

use super::message::{Figures, NamedTrace, Outcome};
use crate::terminal::{write_json, write_lines};

#[derive(Serialize)]
pub struct Results {
    pub nodes: BTreeMap<String, Outcome>,
    /// The files that have arrived, whole or in part.
    #[serde(skip)]
    pub files: Vec<PathBuf>,
    #[serde(skip)]
    pub route: Route,
    #[serde(skip)]
    is_json: bool,
}

impl Figures {
    /// What follows "is recording".
    fn functions_text(&self) -> String {
        if self.functions == 0 {
            String::new()
        } else {
            format!(" {}", count(self.functions, "function"))
        }
    }
}

impl NamedTrace {
    /// What a running trace is missing at this moment, if anything.
    fn missing_now(&self) -> Option<String> {
        let triggers =
            match &Vec::from_iter(self.figures.deaf_triggers.iter().map(usize::to_string))[..] {
                [] => String::new(),
                [one] => format!(", so trigger {one} is deaf"),
                several => format!(", so triggers {} are deaf", several.join(", ")),
            };
        let muted = self.figures.muted_now;
        (muted > 0).then(|| format!("trace {} has {muted} muted just now{triggers}", self.name))
    }

    /// What `ferrotrace stop` would bring of a trace that `start` has left.
    fn waiting_to_be_fetched(&self) -> Option<String> {
        let snapshots = self.figures.snapshots?;
        let state = match &*self.figures.reason {
            "running" if snapshots == 0 => return None,
            "running" => String::new(),
            reason => format!(" has ended ({reason}), and"),
        };
        Some(format!(
            "trace {}{state} has {}, which 'ferrotrace stop' fetches",
            self.name,
            count(snapshots, "snapshot")
        ))
    }
}

fn status_lines(node: &str, traces: &[NamedTrace]) -> Vec<String> {
    let running = traces.iter().filter(|trace| trace.figures.reason == "running").count();
    let all: [Column<NamedTrace>; 7] = [
        (true, "functions", &|trace| trace.figures.functions.to_string()),
        (true, "events", &|trace| trace.figures.events.to_string()),
        (true, "dropped", &|trace| trace.figures.dropped.to_string()),
        (true, "muted", &|trace| trace.figures.muted.to_string()),
        (true, "size", &|trace| bytes(trace.figures.bytes as i64)),
        (true, "to", &|trace| trace.figures.destinations.join(",")),
        (true, "trace", &|trace| trace.name.clone()),
    ];
    let mut lines = vec![format!("{node}: {} running", count(running as u64, "trace"))];
    lines.extend(columns(&cells(&all, traces)).into_iter().filter(|_| !traces.is_empty()));
    lines.extend(traces.iter().filter_map(NamedTrace::missing_now));
    lines.extend(traces.iter().filter_map(NamedTrace::waiting_to_be_fetched));
    lines
}

impl Outcome {
    fn lines(&self, node: &str, route: &Route) -> Vec<String> {
        match self {
            Outcome::Failed { file: None, .. } | Outcome::Recorded { file: None, .. } => Vec::new(),
            Outcome::Failed { file: Some(file), .. } => {
                vec![format!("{file}: what {node} had recorded until then")]
            }
            Outcome::Unloaded { unloaded: true } => vec![format!("{node}: Ferrotrace is unloaded")],
            Outcome::Unloaded { unloaded: false } => {
                vec![format!("{node}: no command has loaded Ferrotrace")]
            }
            Outcome::Status { traces } => status_lines(node, traces),
            Outcome::Recorded {
                figures: Figures { events, dropped, muted, reason, .. },
                file: Some(file),
                ..
            } => {
                let aside = if *events == 0 { "; samples do not count as events" } else { "" };
                vec![format!(
                    "{file}: {events} events from {node} ({reason}), {dropped} dropped, {muted} muted{aside}"
                )]
            }
            Outcome::Started { trace: NamedTrace { name, figures }, folder } => vec![
                format!(
                    "{node}: {name} is recording{}, and keeps its snapshots in {folder}",
                    figures.functions_text()
                ),
                format!(
                    "to end it and fetch them: {}",
                    route.command("stop", [node], &quoted(name))
                ),
            ],
            Outcome::Updated(NamedTrace { name, figures }) => {
                vec![format!("{node}: {name} is now recording{}", figures.functions_text())]
            }
            Outcome::Stopped { trace: NamedTrace { name, figures }, files } => {
                let (Figures { reason, dropped, muted, .. }, events) =
                    (figures, count(figures.events, "event"));
                let end = format!(
                    "{node}: {name} has ended ({reason}) after {events}, {dropped} dropped, {muted} muted"
                );
                [&[end], &files[..]].concat()
            }
        }
    }
}

impl Results {
    pub fn new(route: Route, is_json: bool) -> Self {
        Results { nodes: BTreeMap::new(), files: Vec::new(), route, is_json }
    }

    /// Writes the results, and fails if any node did.
    pub fn conclude(self, out: &mut dyn Write) -> Result<()> {
        let lines = Vec::from_iter(
            self.nodes.iter().flat_map(|(node, outcome)| outcome.lines(node, &self.route)),
        );
        let written = if self.is_json { write_json(&self, out) } else { write_lines(&lines, out) };
        self.check()?;
        Ok(written?)
    }

    /// Fails if any node did.
    pub fn check(&self) -> Result<()> {
        let failed =
            self.nodes.iter().filter(|(_, outcome)| matches!(outcome, Outcome::Failed { .. }));
        let failed = Vec::from_iter(failed.map(|(node, _)| &**node));
        ensure!(failed.is_empty(), "failed on {}", failed.join(", "));
        Ok(())
    }
}
