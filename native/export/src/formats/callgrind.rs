//! Callgrind's format, for KCachegrind and `callgrind_annotate`. A module stands as the file.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;

use anyhow::{Result, ensure};
use ferrotrace_analysis::calls::{By, Profile, RowKey};
use ferrotrace_analysis::driver::Reading;
use ferrotrace_analysis::replay::{Replay, TimeSplit};
use ferrotrace_analysis::stacks::{CallsAndSamples, StackFrame, StackTimes, Unit};
use ferrotrace_format::Function;
use ferrotrace_text::escape_controls;
use ferrotrace_views::notes;
use ferrotrace_views::stacks::why_none;
use ferrotrace_views::tables::{CpuKey, CpuRow, CpuTable, Grouping, Selection};

use crate::job::{Format, Job, Written};

pub const FORMAT: Format = Format {
    name: "callgrind",
    about: "A call graph for KCachegrind and callgrind_annotate",
    write,
};

/// Each name is numbered, so that none is mistaken for a number.
#[derive(Default)]
struct Names(HashMap<String, usize>);

impl Names {
    fn refer(&mut self, name: &str) -> String {
        let next = self.0.len() + 1;
        match *self.0.entry(name.into()).or_insert(next) {
            number if number == next => format!("({number}) {}", escape_controls(name)),
            number => format!("({number})"),
        }
    }
}

/// A function, as a file and a name.
type Place = (String, String);

#[derive(Default)]
struct Node {
    own: Vec<i64>,
    /// Each callee, with a count and the costs of all below it.
    calls: Vec<(Place, u64, Vec<i64>)>,
}

struct Graph {
    /// The names of the costs.
    events: &'static str,
    nodes: BTreeMap<Place, Node>,
}

fn add(sums: &mut Vec<i64>, costs: &[i64]) {
    sums.resize(costs.len().max(sums.len()), 0);
    sums.iter_mut().zip(costs).for_each(|(sum, cost)| *sum = sum.saturating_add(*cost));
}

fn text(costs: &[i64]) -> String {
    costs.iter().map(|cost| format!(" {cost}")).collect()
}

impl Graph {
    /// A call with no caller is made by a root, without which it would not be counted. One that
    /// began before `--since` counts as one: with none, its cost would be read as its caller's own.
    fn add_call(
        &mut self,
        caller: Option<Place>,
        callee: Place,
        count: u64,
        own: &[i64],
        total: &[i64],
    ) {
        add(&mut self.nodes.entry(callee.clone()).or_default().own, own);
        let caller = self
            .nodes
            .entry(caller.unwrap_or(("ferrotrace".into(), "(process)".into())))
            .or_default();
        caller.own.resize(own.len(), 0);
        caller.calls.push((callee, count.max(1), total.into()));
    }

    fn of_calls(replay: &Replay<Profile>, reading: &Reading) -> Self {
        let names = reading.names();
        let Profile { rows, unattributed: outside, .. } = &replay.observer;
        let has_unknown_state = replay.caveats.unknown_state > 0
            || outside.unknown > 0
            || rows.iter().any(|row| row.unattributed.unknown > 0);
        let events = if has_unknown_state {
            "Wall_ns Running_ns Waiting_ns GC_ns Unknown_ns"
        } else {
            "Wall_ns Running_ns Waiting_ns GC_ns"
        };
        let mut graph = Graph { events, nodes: BTreeMap::new() };
        let costs = |spent: TimeSplit| {
            let mut costs = vec![spent.wall, spent.running(), spent.waiting, spent.gc];
            costs.extend(has_unknown_state.then_some(spent.unknown));
            costs
        };
        let place = |function: &Function| {
            (
                names.atom(&function.module),
                names.mfa(function) + notes::mute_mark(reading.losses.muted.has(function)),
            )
        };
        let mut unattributed = BTreeMap::from([(None, *outside)]);
        for row in rows.iter().filter(|row| !row.is_empty()) {
            if let RowKey::Edge { caller, callee } = &row.key {
                graph.add_call(
                    caller.as_deref().map(place),
                    place(callee),
                    row.calls,
                    &costs(row.own),
                    &costs(row.total),
                );
                *unattributed.entry(Some(place(callee))).or_default() += row.unattributed;
            }
        }
        for (caller, time) in unattributed.into_iter().filter(|(_, time)| time.wall > 0) {
            let unknown = ("ferrotrace".into(), "[unknown]".into());
            graph.add_call(caller, unknown, 1, &costs(time), &costs(time));
        }
        graph
    }

    /// Samples stand in for the number of calls.
    fn of_samples(samples: &StackTimes, reading: &Reading) -> Self {
        let events = if samples.unit == Unit::Waiting { "Waiting_ns" } else { "CPU_ns" };
        let mut graph = Graph { events, nodes: BTreeMap::new() };
        let names = reading.names();
        let of_function = |function: &Function| (names.atom(&function.module), names.mfa(function));
        let of_frame = |frame: &StackFrame| match frame {
            StackFrame::Function(function) => of_function(function),
            other => ("vm".into(), other.name(names)),
        };
        let rows =
            |by| CpuTable::new(samples, Grouping::By(by), &Selection::default(), reading).rows;
        for CpuRow { key, own, total, .. } in rows(By::Edge).into_iter().chain(rows(By::Function)) {
            let (caller, callee, total) = match key {
                CpuKey::Edge { caller, callee } => {
                    (caller.map(of_frame), of_function(callee), total)
                }
                CpuKey::Frame(frame) if !matches!(frame, StackFrame::Function(_)) => {
                    (None, of_frame(frame), own)
                }
                _ => continue,
            };
            graph.add_call(
                caller,
                callee,
                total.samples as u64,
                &[own.nanoseconds],
                &[total.nanoseconds],
            );
        }
        graph
    }
}

fn write(job: &Job, out: &mut dyn Write) -> Result<Written> {
    let mut query = CallsAndSamples::new(Profile::new(By::Edge), job.source);
    let driver = job.read(&mut query)?;
    let reading = driver.reading();
    let (graph, notes) = if query.shows_samples(query.calls.observer.is_timed()) {
        ensure!(query.samples.total.samples > 0, why_none(job.source));
        (Graph::of_samples(&query.samples, &reading), notes::of_samples(&query.samples, &reading))
    } else {
        (Graph::of_calls(&query.calls, &reading), notes::of_calls(&query.calls.caveats, &reading))
    };
    writeln!(out, "# callgrind format\nversion: 1\ncreator: ferrotrace\ncmd: {}", job.title())?;
    for note in &notes {
        writeln!(out, "desc: Note: {}", escape_controls(note))?;
    }
    let mut whole = vec![0; graph.events.split(' ').count()];
    graph.nodes.values().for_each(|node| add(&mut whole, &node.own));
    writeln!(out, "positions: line\nevents: {}\nsummary:{}", graph.events, text(&whole))?;
    let (mut files, mut names) = (Names::default(), Names::default());
    let mut refer = |(file, name): &Place, [file_key, name_key]: [&str; 2]| {
        format!("{file_key}={}\n{name_key}={}", files.refer(file), names.refer(name))
    };
    for (place, Node { own, calls }) in &graph.nodes {
        writeln!(out, "\n{}\n0{}", refer(place, ["fl", "fn"]), text(own))?;
        for (callee, count, total) in calls {
            writeln!(out, "{}\ncalls={count} 0\n0{}", refer(callee, ["cfi", "cfn"]), text(total))?;
        }
    }
    Ok(Written { driver, notes })
}
