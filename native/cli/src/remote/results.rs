//! Turns what the controller says into text, or into one JSON object.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ferrotrace_text::units::{bytes, count};
use ferrotrace_text::{Column, cells, columns};
use serde::Serialize;

use crate::terminal::{warn, write_json, write_lines};

/// What a command has made of its nodes.
#[derive(Serialize)]
pub struct Results<'a> {
    nodes: BTreeMap<String, Outcome>,
    /// Each node, and where its file goes.
    #[serde(skip)]
    paths: BTreeMap<&'a str, Option<PathBuf>>,
    #[serde(skip)]
    is_json: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Outcome {
    Failed {
        error: String,
    },
    Unloaded {
        unloaded: bool,
    },
    Status {
        traces: Vec<NamedTrace>,
    },
    Recorded {
        #[serde(flatten)]
        figures: Figures,
        file: Option<String>,
    },
    Started {
        #[serde(flatten)]
        trace: NamedTrace,
        folder: String,
    },
    Updated(NamedTrace),
    Stopped {
        #[serde(flatten)]
        trace: NamedTrace,
        files: Vec<String>,
    },
}

#[derive(Serialize)]
struct NamedTrace {
    name: String,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
struct Figures {
    muted: u64,
    muted_now: u64,
    events: u64,
    dropped: u64,
    bytes: u64,
    functions: u64,
    /// Only a trace that `start` has left has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    snapshots: Option<u64>,
    reason: String,
    destinations: Vec<String>,
    deaf_triggers: Vec<u64>,
}

impl Figures {
    /// From the fields that `ferrotrace_reply:figures/1` gives.
    fn new(fields: &[&str]) -> Self {
        let text = |place: usize| fields.get(place).copied().unwrap_or_default();
        let [muted, muted_now, events, dropped, bytes, functions] =
            [3, 4, 5, 6, 7, 8].map(|place| text(place).parse().unwrap_or(0));
        Figures {
            muted,
            muted_now,
            events,
            dropped,
            bytes,
            functions,
            snapshots: text(9).parse().ok(),
            reason: text(0).into(),
            destinations: text(1).split_terminator(',').map(String::from).collect(),
            deaf_triggers: text(2).split(',').flat_map(str::parse).collect(),
        }
    }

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
    fn new(name: &str, fields: &[&str]) -> Self {
        NamedTrace { name: name.into(), figures: Figures::new(fields) }
    }

    /// What a running trace is missing at this moment, if anything.
    fn missing_now(&self) -> Option<String> {
        let triggers =
            match &Vec::from_iter(self.figures.deaf_triggers.iter().map(u64::to_string))[..] {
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
    fn lines(&self, node: &str) -> Vec<String> {
        match self {
            Outcome::Failed { .. } | Outcome::Recorded { file: None, .. } => Vec::new(),
            Outcome::Unloaded { unloaded: true } => vec![format!("{node}: Ferrotrace is unloaded")],
            Outcome::Unloaded { unloaded: false } => {
                vec![format!("{node}: Ferrotrace was not brought by --load")]
            }
            Outcome::Status { traces } => status_lines(node, traces),
            Outcome::Recorded {
                figures: Figures { events, dropped, muted, reason, .. },
                file: Some(file),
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
                format!("to end it and fetch them: ferrotrace stop --node {node} {name}"),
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

impl<'a> Results<'a> {
    pub fn new(paths: BTreeMap<&'a str, Option<PathBuf>>, is_json: bool) -> Self {
        Results { nodes: BTreeMap::new(), paths, is_json }
    }

    /// Takes the fields of one line that the controller says.
    pub fn take(&mut self, fields: &[&str], out: &mut dyn Write) -> io::Result<()> {
        match *fields {
            ["line", node, line] => {
                let prefix = if self.paths.len() > 1 { format!("{node} ") } else { String::new() };
                write_lines(&[prefix + line], out)?;
                out.flush()?;
            }
            ["started", node, functions] => {
                let functions = functions.parse().ok().filter(|&functions| functions > 0);
                let traced =
                    functions.map(|functions| format!(" ({})", count(functions, "function")));
                warn(&format!("recording on {node}{}; Ctrl-C stops", traced.unwrap_or_default()));
            }
            ["progress", node, text] => warn(&format!("{node}: {text}")),
            ["fetched", node, path] => {
                if let Some(Outcome::Stopped { files, .. }) = self.nodes.get_mut(node) {
                    files.push(path.into());
                }
            }
            ["trace", node, name, ref figures @ ..] => {
                if let Some(Outcome::Status { traces }) = self.nodes.get_mut(node) {
                    traces.push(NamedTrace::new(name, figures));
                }
            }
            _ => match self.outcome(fields) {
                Some(outcome) => _ = self.nodes.insert(fields[1].into(), outcome),
                None => warn(&fields.join(" ")),
            },
        }
        Ok(())
    }

    fn outcome(&self, fields: &[&str]) -> Option<Outcome> {
        Some(match *fields {
            ["error", node, text] => {
                warn(&format!("{node}: {text}"));
                Outcome::Failed { error: text.into() }
            }
            ["unloaded", _, had_copy] => Outcome::Unloaded { unloaded: had_copy == "true" },
            ["node", _] => Outcome::Status { traces: Vec::new() },
            ["done", node, files, ref figures @ ..] => {
                let path = self.paths.get(node).and_then(Option::as_ref).filter(|_| files != "0");
                Outcome::Recorded {
                    figures: Figures::new(figures),
                    file: path.map(|path| path.to_string_lossy().into()),
                }
            }
            ["left", _, name, folder, ref figures @ ..] => {
                Outcome::Started { trace: NamedTrace::new(name, figures), folder: folder.into() }
            }
            ["updated", _, name, ref figures @ ..] => {
                Outcome::Updated(NamedTrace::new(name, figures))
            }
            ["stopped", _, name, ref figures @ ..] => {
                Outcome::Stopped { trace: NamedTrace::new(name, figures), files: Vec::new() }
            }
            _ => return None,
        })
    }

    /// Writes the results, and fails if any node did.
    pub fn conclude(self, out: &mut dyn Write) -> Result<()> {
        let lines =
            Vec::from_iter(self.nodes.iter().flat_map(|(node, outcome)| outcome.lines(node)));
        let written = if self.is_json { write_json(&self, out) } else { write_lines(&lines, out) };
        self.check()?;
        Ok(written?)
    }

    /// The files that have arrived.
    pub fn files(&self) -> Vec<PathBuf> {
        let has_file = |node: &str| {
            matches!(self.nodes.get(node), Some(Outcome::Recorded { file: Some(_), .. }))
        };
        self.paths
            .iter()
            .filter(|(node, _)| has_file(node))
            .filter_map(|(_, path)| path.clone())
            .collect()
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
