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
struct Flame {
    /// For each stack: the one below it, and the place of its frame among the names.
    nodes: Vec<[usize; 2]>,
    /// For each name.
    colours: Vec<usize>,
    /// A stack, a slice, and the nanoseconds of the one in the other.
    weights: Vec<(u32, u32, i64)>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Timeline {
    /// In milliseconds since 1970.
    began: i64,
    slices: u32,
    slice_time: i64,
    busy: Vec<(u32, i64)>,
    mailbox: Vec<(u32, i64)>,
    memory: Vec<(u32, i64)>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Comparison {
    diff_scale: f64,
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
fn colour<'a>(
    frame: &'a StackFrame,
    origins: &Origins,
    families: &mut HashMap<&'a str, usize>,
) -> usize {
    match frame {
        StackFrame::Function(function) if origins.is_platform(function) => OF_THE_PLATFORM,
        StackFrame::Function(function) => {
            let next = families.len();
            OF_THE_PLATFORM
                + 1
                + *families.entry(family(&function.module)).or_insert(next) % APPLICATION_COLOURS
        }
        StackFrame::Waiting => OF_WAITING,
        _ => OF_THE_VM,
    }
}

/// `more` has further keys of the JSON, and no text.
fn elements(stacks: &StackTimes, traces: &Traces, more: impl Serialize) -> String {
    let stacks = small_enough(stacks);
    let (mut places, mut families) = (HashMap::new(), HashMap::new());
    let (mut labels, mut colours, mut nodes) = (Vec::new(), Vec::new(), Vec::new());
    for node in 0..stacks.node_count() {
        let place = *places.entry(stacks.frame(node)).or_insert_with_key(|frame| {
            labels.push(String::from_iter(
                escape_controls(&frame.name(traces.names())).chars().take(MAX_NAME),
            ));
            colours.push(colour(frame, traces.origins, &mut families));
            labels.len() - 1
        });
        nodes.push([stacks.parent(node) as usize, place]);
    }
    let mut weights =
        Vec::from_iter(stacks.by_slice().iter().map(|(&(node, slice), &time)| (node, slice, time)));
    weights.sort_unstable();
    let data = json::to_value(json::both(Flame { nodes, colours, weights }, more));
    format!(
        "<div hidden id=\"names\">{}</div>\n<div hidden id=\"data\">{data}</div>",
        Text(&labels.join("\n"))
    )
}

pub fn of_report(case: Case, stacks: &StackTimes) -> String {
    let points = |readings: &Readings| readings.clone().into_iter().collect();
    let timeline = Timeline {
        began: case.slices.start / 1_000_000,
        slices: case.slices.current + 1,
        slice_time: case.slices.width,
        busy: points(&case.timeline.busy),
        mailbox: points(&case.timeline.mailbox),
        memory: points(&case.timeline.memory),
    };
    elements(stacks, case.traces, timeline)
}

pub fn of_diff(diff: &Diff, traces: &Traces) -> String {
    elements(&diff.stacks, traces, Comparison { diff_scale: STACK_SCALE })
}
