//! Turns what the controller says into text, or into one JSON object.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ferrotrace_views::json::object;
use ferrotrace_views::text::{bytes, columns, count, harmless};
use serde_json::{Value, json};

use crate::input::warn;

pub struct Report<'a> {
    /// Each node, and where its file goes.
    pub paths: BTreeMap<&'a str, Option<PathBuf>>,
    pub json: bool,
    pub results: BTreeMap<String, Value>,
}

fn figures(fields: &[&str]) -> Value {
    let [reason, destinations, deaf, counts @ ..] = fields else { return json!({}) };
    let keys = ["muted", "muted_now", "events", "dropped", "bytes", "functions", "snapshots"];
    let counts = keys.into_iter().zip(counts);
    let mut figures = object(counts.map(|(key, text)| (key, text.parse::<u64>().ok())));
    figures["reason"] = harmless(reason).into();
    figures["destinations"] = destinations.split_terminator(',').collect();
    figures["deaf_triggers"] = deaf.split(',').flat_map(str::parse::<u64>).collect();
    figures
}

/// What a running trace is missing at this moment, if anything.
fn missing_now(trace: &Value) -> Option<String> {
    let muted = trace["muted_now"].as_u64().filter(|&muted| muted > 0)?;
    let deaf = Vec::from_iter(trace["deaf_triggers"].as_array()?.iter().map(Value::to_string));
    let triggers = match &deaf[..] {
        [] => String::new(),
        [one] => format!(", so trigger {one} is deaf"),
        several => format!(", so triggers {} are deaf", several.join(", ")),
    };
    Some(format!("trace {} has {muted} muted just now{triggers}", trace["name"].as_str()?))
}

/// What `ferrotrace stop` would bring of a trace that `start` has left.
fn waiting_to_be_fetched(trace: &Value) -> Option<String> {
    let (name, snapshots) = (trace["name"].as_str()?, trace["snapshots"].as_u64()?);
    let state = match trace["reason"].as_str()? {
        "running" if snapshots == 0 => return None,
        "running" => String::new(),
        reason => format!(" has ended ({reason}), and"),
    };
    Some(format!(
        "trace {name}{state} has {}, which 'ferrotrace stop' fetches",
        count(snapshots, "snapshot")
    ))
}

/// What `start`, `update` or `stop` has done on a node.
fn about_one_trace(node: &str, result: &Value) -> Vec<String> {
    let number = |key: &str| result[key].as_u64().unwrap_or(0);
    let name = result["name"].as_str().unwrap_or_default();
    let functions = match number("functions") {
        0 => String::new(),
        some => format!(" {}", count(some, "function")),
    };
    match (result["files"].as_array(), result["folder"].as_str()) {
        (Some(files), _) => {
            let (events, reason) =
                (count(number("events"), "event"), result["reason"].as_str().unwrap_or_default());
            let (dropped, muted) = (number("dropped"), number("muted"));
            let end = format!(
                "{node}: {name} has ended ({reason}) after {events}, {dropped} dropped, {muted} muted"
            );
            [end]
                .into_iter()
                .chain(files.iter().filter_map(Value::as_str).map(String::from))
                .collect()
        }
        (None, Some(folder)) => vec![
            format!("{node}: {name} is recording{functions}, and keeps its snapshots in {folder}"),
            format!("to end it and fetch them: ferrotrace stop --node {node} {name}"),
        ],
        (None, None) => vec![format!("{node}: {name} is now recording{functions}")],
    }
}

impl Report<'_> {
    pub fn take(&mut self, fields: &[&str], out: &mut impl Write) -> io::Result<()> {
        match *fields {
            ["line", node, line] => {
                let prefix = if self.paths.len() > 1 { format!("{node} ") } else { String::new() };
                writeln!(out, "{}", harmless(&(prefix + line)))?;
                out.flush()?;
            }
            ["started", node, functions] => {
                let traced = match functions {
                    "0" => String::new(),
                    "1" => " (1 function)".into(),
                    _ => format!(" ({functions} functions)"),
                };
                warn(&format!("recording on {node}{traced}; Ctrl-C stops"));
            }
            ["left", node, name, folder, ref rest @ ..] => {
                let mut left = figures(rest);
                (left["name"], left["folder"]) = (harmless(name).into(), harmless(folder).into());
                self.results.insert(node.into(), left);
            }
            ["updated", node, name, ref rest @ ..] => {
                let mut updated = figures(rest);
                updated["name"] = harmless(name).into();
                self.results.insert(node.into(), updated);
            }
            ["fetched", node, path] => {
                let files = self.results.get_mut(node).map(|result| &mut result["files"]);
                files
                    .and_then(Value::as_array_mut)
                    .into_iter()
                    .for_each(|all| all.push(harmless(path).into()));
            }
            ["stopped", node, name, ref rest @ ..] => {
                let mut stopped = figures(rest);
                (stopped["name"], stopped["files"]) = (harmless(name).into(), json!([]));
                self.results.insert(node.into(), stopped);
            }
            ["progress", node, text] => warn(&format!("{node}: {text}")),
            ["error", node, text] => {
                warn(&format!("{node}: {text}"));
                self.results.insert(node.into(), json!({"error": harmless(text)}));
            }
            ["unloaded", node, had_copy] => {
                self.results.insert(node.into(), json!({"unloaded": had_copy == "true"}));
            }
            ["node", node] => _ = self.results.insert(node.into(), json!({"traces": []})),
            ["trace", node, name, ref rest @ ..] => {
                let mut trace = figures(rest);
                trace["name"] = harmless(name).into();
                self.results
                    .get_mut(node)
                    .and_then(|result| result["traces"].as_array_mut())
                    .into_iter()
                    .for_each(|all| all.push(trace.take()));
            }
            ["done", node, files, ref rest @ ..] => {
                let mut done = figures(rest);
                let path = self.paths.get(node).and_then(Option::as_ref).filter(|_| files != "0");
                done["file"] =
                    path.map(|path| harmless(&path.to_string_lossy()).into_owned()).into();
                self.results.insert(node.into(), done);
            }
            _ => warn(&fields.join(" ")),
        }
        Ok(())
    }

    fn text(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        for (node, result) in &self.results {
            if let Some(file) = result["file"].as_str() {
                let [events, dropped, muted, reason] =
                    ["events", "dropped", "muted", "reason"].map(|key| text(&result[key]));
                let aside = if events == "0" { "; samples do not count as events" } else { "" };
                lines.push(format!("{file}: {events} events from {node} ({reason}), {dropped} dropped, {muted} muted{aside}"));
            } else if let Some(had_copy) = result["unloaded"].as_bool() {
                let done = if had_copy { "is unloaded" } else { "was not brought by --load" };
                lines.push(format!("{node}: Ferrotrace {done}"));
            } else if result["name"].is_string() {
                lines.extend(about_one_trace(node, result));
            } else if let Some(traces) = result["traces"].as_array() {
                lines.push(format!(
                    "{node}: {} running",
                    match traces.iter().filter(|trace| trace["reason"] == "running").count() {
                        1 => "1 trace".into(),
                        many => format!("{many} traces"),
                    }
                ));
                let heading = ["functions", "events", "dropped", "muted", "size", "to", "trace"]
                    .map(String::from);
                let rows = traces.iter().map(|trace| {
                    let counts = heading[..4].iter().map(|key| text(&trace[key]));
                    let to = Vec::from_iter(
                        trace["destinations"].as_array().into_iter().flatten().map(text),
                    )
                    .join(",");
                    counts
                        .chain([
                            bytes(trace["bytes"].as_i64().unwrap_or(0)),
                            to,
                            text(&trace["name"]),
                        ])
                        .collect()
                });
                let table = Vec::from_iter([heading.to_vec()].into_iter().chain(rows));
                lines.extend(columns(&table).into_iter().filter(|_| !traces.is_empty()));
                lines.extend(traces.iter().filter_map(missing_now));
                lines.extend(traces.iter().filter_map(waiting_to_be_fetched));
            }
        }
        lines
    }

    /// Writes the results, and fails if any node did.
    pub fn conclude(self, out: &mut impl Write) -> Result<()> {
        let written = if self.json {
            writeln!(out, "{:#}", json!({"nodes": object(self.results.clone())}))
        } else {
            self.text().iter().try_for_each(|line| writeln!(out, "{}", harmless(line)))
        };
        self.check()?;
        Ok(written?)
    }

    /// The files that have arrived.
    pub fn files(&self) -> Vec<PathBuf> {
        let has_file =
            |node: &str| self.results.get(node).is_some_and(|result| result["file"].is_string());
        self.paths
            .iter()
            .filter(|(node, _)| has_file(node))
            .filter_map(|(_, path)| path.clone())
            .collect()
    }

    /// Fails if any node did.
    pub fn check(&self) -> Result<()> {
        let failed = Vec::from_iter(
            self.results
                .iter()
                .filter(|(_, result)| result["error"].is_string())
                .map(|(node, _)| &**node),
        );
        ensure!(failed.is_empty(), "failed on {}", failed.join(", "));
        Ok(())
    }
}
