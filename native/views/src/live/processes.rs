//! The live view's tables of processes: by kind, and one by one.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use ferrotrace_analysis::samples::TopProcess;
use ferrotrace_findings::Case;
use ferrotrace_format::Id;
use ferrotrace_text::units::{bytes, grouped, growth};

use super::table::{Figure, Row, Table};

const NO_LOOK: &str = "The node has not looked at its processes yet.";

/// A process that has led by some measure or has used the CPU.
#[derive(Default)]
struct Seen<'a> {
    kind: String,
    name: String,
    cpu: i64,
    leader: Option<&'a TopProcess>,
    reduction_rate: i64,
}

impl Seen<'_> {
    fn mailbox(&self) -> i64 {
        self.leader.map_or(0, |process| process.mailbox.last)
    }

    fn memory(&self) -> i64 {
        self.leader.map_or(0, |process| process.memory.last)
    }
}

fn seen<'a>(case: Case<'a>) -> HashMap<Arc<Id>, Seen<'a>> {
    let (mut all, samples) = (HashMap::<Arc<Id>, Seen>::new(), &case.evidence.samples);
    let kinds = samples.kinds(case.traces);
    for (place, ((_, id), kind)) in samples.processes.keys().zip(kinds).enumerate() {
        let name = samples.label(place, case.traces).to_string();
        all.insert(id.clone(), Seen { kind, name, ..Seen::default() });
    }
    for entry in samples.entries() {
        let id = entry.process.and_then(|place| samples.processes.get_index(place));
        if let Some(process) = id.and_then(|((_, id), _)| all.get_mut(id)) {
            process.cpu = process.cpu.saturating_add(entry.weight.nanoseconds);
        }
    }
    for (&trace, load) in &case.evidence.processes.by_trace {
        for (id, leader) in load.current() {
            let label =
                case.traces.label(id, trace).or_function(leader.stack.last(), case.traces.names());
            let new = || Seen { kind: label.kind(), name: label.to_string(), ..Seen::default() };
            let process = all.entry(id.clone()).or_insert_with(new);
            (process.leader, process.reduction_rate) = (Some(leader), load.reduction_rate(leader));
        }
    }
    all
}

/// What the window knows of a process, which is all that there is from outside.
fn known(case: Case, id: &Id, leader: Option<&TopProcess>) -> Vec<String> {
    let names = case.traces.names();
    let awaited = case.scenes().find_map(|scene| {
        let wait =
            scene.looks.crowd(|wait| wait.pid.as_deref() == Some(id)).records().next_back()?;
        let hops = scene.hops(wait).filter_map(|hop| {
            Some(format!("  {} {}", scene.name(hop.pid.as_ref()?), scene.doing(hop, 1)))
        });
        Some(Vec::from_iter(
            [format!("At the last look it {}", scene.doing(wait, 1))].into_iter().chain(hops),
        ))
    });
    let stack = leader.map_or(&[][..], |process| &process.stack);
    let frames = stack.iter().map(|function| format!("  {}", names.mfa(function)));
    awaited.unwrap_or_else(|| {
        (!stack.is_empty())
            .then(|| "At the last look it was in".into())
            .into_iter()
            .chain(frames)
            .collect()
    })
}

/// CPU is in percent of one core.
pub(super) fn leaders(case: Case) -> Table {
    let row = |(id, process): (Arc<Id>, Seen)| Row {
        figures: vec![
            Figure::share(process.cpu, case.nanoseconds()),
            Figure::or_dash(process.mailbox(), grouped),
            Figure::or_dash(process.memory(), bytes),
            Figure::or_dash(process.leader.map_or(0, |leader| leader.memory.growth()), growth),
            Figure::or_dash(process.reduction_rate, grouped),
        ],
        remark: process
            .leader
            .and_then(|leader| leader.whereabouts(case.traces))
            .map_or(String::new(), |(doing, _)| format!(", {doing}")),
        details: process.leader.map_or(Vec::new(), |leader| known(case, &id, Some(leader))),
        name: process.name,
        process: Some(id),
    };
    let headings = &["cpu", "mailbox", "memory", "growth", "reds/s", "process"];
    Table { headings, rows: seen(case).into_iter().map(row).collect(), when_empty: NO_LOOK }
}

#[derive(Default)]
struct Kind {
    cpu: i64,
    mailbox: i64,
    memory: i64,
    count: i64,
    /// Its process with the longest mailbox, or else the most CPU time, with those two figures.
    example: Option<((i64, i64), Arc<Id>)>,
}

pub(super) fn kinds(case: Case) -> Table {
    let (mut kinds, seen) = (BTreeMap::<String, Kind>::new(), seen(case));
    for (id, process) in &seen {
        let kind = kinds.entry(process.kind.clone()).or_default();
        kind.cpu = kind.cpu.saturating_add(process.cpu);
        kind.mailbox = kind.mailbox.saturating_add(process.mailbox());
        kind.memory = kind.memory.saturating_add(process.memory());
        kind.count += 1;
        kind.example =
            kind.example.take().max(Some(((process.mailbox(), process.cpu), id.clone())));
    }
    // These figures are of all processes of a kind.
    for (kind, history) in case.levels.by_trace.values().flat_map(|levels| levels.current_kinds()) {
        let Some(reading) = history.last() else { continue };
        let kind = kinds.entry(case.traces.names().kind(kind)).or_default();
        (kind.count, kind.memory) = (reading.count, reading.memory);
        if kind.example.as_ref().is_none_or(|(_, id)| seen[id].leader.is_none()) {
            kind.example = reading.pid.clone().map(|id| ((0, 0), id)).or(kind.example.take());
        }
    }
    let row = |(name, kind): (String, Kind)| {
        let process = kind.example.map(|(_, id)| id);
        let details = process.iter().flat_map(|id| {
            let which = (kind.count > 1)
                .then(|| format!("One of them is {}", case.traces.names().process(id)));
            which.into_iter().chain(known(case, id, seen.get(id).and_then(|one| one.leader)))
        });
        Row {
            figures: vec![
                Figure::share(kind.cpu, case.nanoseconds()),
                Figure::or_dash(kind.mailbox, grouped),
                Figure::or_dash(kind.memory, bytes),
                Figure::new(kind.count, grouped),
            ],
            details: details.collect(),
            name,
            process,
            ..Row::default()
        }
    };
    let headings = &["cpu", "mailbox", "memory", "count", "kind of process"];
    Table { headings, rows: kinds.into_iter().map(row).collect(), when_empty: NO_LOOK }
}
