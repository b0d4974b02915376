//! What the page's script draws: numbers as JSON, and the names of frames as lines of text.

use std::collections::HashMap;

use ferrotrace_analysis::driver::Traces;
use ferrotrace_analysis::stacks::{StackFrame, StackTimes};
use ferrotrace_findings::Case;
use ferrotrace_findings::diff::{Diff, STACK_SCALE};
use ferrotrace_findings::evidence::Readings;
use ferrotrace_text::escape_controls;
use ferrotrace_text::family::{Origins, family};
use serde::Serialize;

use super::html::Text;
use crate::json;

/// Narrow stacks are merged into those below them until there are no more than these. That keeps a page
/// under about 8 MB.
const MAX_NODES: u32 = 15_000;
const MAX_WEIGHTS: usize = 200_000;
const MAX_NAME: usize = 200;

/// The colours that `page.css` has: for the VM, for waiting, for OTP and Elixir, and then for applications.
const OF_THE_VM: usize = 0;
const OF_WAITING: usize = 1;
const OF_THE_PLATFORM: usize = 2;
const APPLICATION_COLOURS: usize = 6;

#[derive(Serialize)]
struct Graph {
    /// For each stack: the one below it, and the place of its frame among the names.
    nodes: Vec<[usize; 2]>,
    /// A stack, a slice, and the nanoseconds of the one in the other.
    weights: Vec<(u32, u32, i64)>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    work: Graph,
    waiting: Graph,
    /// In milliseconds since 1970.
    began: i64,
    slices: u32,
    slice_time: i64,
    busy: Vec<(u32, i64)>,
    run_queue: Vec<(u32, i64)>,
    mailbox: Vec<(u32, i64)>,
    memory: Vec<(u32, i64)>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Comparison {
    work: Graph,
    diff_scale: f64,
}

#[derive(Serialize)]
struct Colours {
    /// For each name.
    colours: Vec<usize>,
}

fn small_enough(stacks: &StackTimes) -> StackTimes {
    let thresholds = std::iter::successors(Some(1e-5), |least| Some(least * 2.0))
        .take_while(|&least| least < 2.0);
    let fits = |pruned: &StackTimes| {
        pruned.node_count() <= MAX_NODES && pruned.by_slice().len() <= MAX_WEIGHTS
    };
    thresholds
        .map(|least| stacks.pruned(least))
        .find(fits)
        .unwrap_or_else(|| StackTimes::new(stacks.unit))
}

/// Applications get their colours in the order in which they are met.
fn colour(frame: &StackFrame, origins: &Origins, families: &mut HashMap<String, usize>) -> usize {
    match frame {
        StackFrame::Function(function) if origins.is_platform(function) => OF_THE_PLATFORM,
        StackFrame::Function(function) => {
            let next = families.len();
            OF_THE_PLATFORM
                + 1
                + *families.entry(family(&function.module).into()).or_insert(next)
                    % APPLICATION_COLOURS
        }
        StackFrame::Waiting => OF_WAITING,
        _ => OF_THE_VM,
    }
}

/// The names of frames, which all of a page's graphs share.
#[derive(Default)]
struct Names {
    places: HashMap<StackFrame, usize>,
    families: HashMap<String, usize>,
    labels: Vec<String>,
    colours: Vec<usize>,
}

impl Names {
    fn graph(&mut self, stacks: &StackTimes, traces: &Traces) -> Graph {
        let stacks = small_enough(stacks);
        let mut place = |frame: &StackFrame| {
            *self.places.entry(frame.clone()).or_insert_with(|| {
                let name = frame.name(traces.names());
                self.labels.push(escape_controls(&name).chars().take(MAX_NAME).collect());
                self.colours.push(colour(frame, traces.origins, &mut self.families));
                self.labels.len() - 1
            })
        };
        let nodes = (0..stacks.node_count())
            .map(|node| [stacks.parent(node) as usize, place(stacks.frame(node))]);
        let nodes = nodes.collect();
        let mut weights = Vec::from_iter(
            stacks.by_slice().iter().map(|(&(node, slice), &time)| (node, slice, time)),
        );
        weights.sort_unstable();
        Graph { nodes, weights }
    }

    /// `more` has the other keys of the JSON, and no text.
    fn elements(self, more: impl Serialize) -> String {
        let data = json::to_value(json::both(Colours { colours: self.colours }, more));
        format!(
            "<div hidden id=\"names\">{}</div>\n<div hidden id=\"data\">{data}</div>",
            Text(&self.labels.join("\n"))
        )
    }
}

pub fn of_report(case: Case, stacks: &StackTimes) -> String {
    let (points, mut names) =
        (|readings: &Readings| readings.clone().into_iter().collect(), Names::default());
    let report = Report {
        work: names.graph(stacks, case.traces),
        waiting: names.graph(&case.waiting, case.traces),
        began: case.slices.start / 1_000_000,
        slices: case.slices.current + 1,
        slice_time: case.slices.width,
        busy: points(&case.timeline.busy),
        run_queue: points(&case.timeline.run_queue),
        mailbox: points(&case.timeline.mailbox),
        memory: points(&case.timeline.memory),
    };
    names.elements(report)
}

/// Slices 0 and 1 have the times before and after of the noise, and 2 and 3 those of the stacks that have changed.
pub fn of_diff(diff: &Diff, traces: &Traces) -> String {
    let (mut stacks, mut names) = (StackTimes::new(diff.stacks.unit), Names::default());
    for (&(node, side), &time) in diff.stacks.by_slice() {
        let (place, is_real) = (stacks.node(diff.stacks.stack(node)), diff.changed.contains(&node));
        stacks.add(place, None, Some(if is_real { side + 2 } else { side }), time.into());
    }
    let work = names.graph(&stacks, traces);
    names.elements(Comparison { work, diff_scale: STACK_SCALE })
}
