//! Hot code: one function of the user's own has much of the CPU time, in itself or in the libraries of OTP
//! and Elixir that it calls.

use std::collections::BTreeMap;

use ferrotrace_analysis::calls::{ProfileRow, RowKey};
use ferrotrace_analysis::stacks::StackFrame;
use ferrotrace_format::Function;
use ferrotrace_text::family::{is_standard, named_function};
use ferrotrace_text::units::duration;

use crate::case::Case;
use crate::commands::{on_node, quoted};
use crate::rule::{Found, LEAST_SAMPLES, Need, Rule, percent, ratio};

pub const RULE: Rule = Rule {
    kind: "cpu",
    looks_for: "hot code",
    needs: &[Need::CpuStacks, Need::RunningCalls],
    look,
};

/// Of all CPU time, and of one scheduler's time.
const LEAST_SHARE: f64 = 0.25;
const LEAST_LOAD: f64 = 0.25;
const LEAST_NANOSECONDS: i64 = 100_000_000;

/// The CPU time under one function.
#[derive(Default)]
struct Heat<'a> {
    nanoseconds: i64,
    samples: i64,
    /// That of the collections which it caused, which is in no other figure: they have a rule of their own.
    collecting: i64,
    /// By the innermost frame.
    frames: BTreeMap<&'a StackFrame, i64>,
    /// By the kind of process, with the processes.
    kinds: BTreeMap<&'a str, (i64, Vec<usize>)>,
}

fn look(case: Case) -> Vec<Found> {
    if Need::CpuStacks.is_met(case) { in_samples(case) } else { in_calls(case) }
}

/// Collections count towards the load, or a function with some of both would fall between the two rules.
fn is_hot(case: Case, nanoseconds: i64, collecting: i64, whole: i64) -> bool {
    nanoseconds >= LEAST_NANOSECONDS
        && ratio(nanoseconds, whole) >= LEAST_SHARE
        && ratio(nanoseconds.saturating_add(collecting), case.nanoseconds()) >= LEAST_LOAD
}

fn found(case: Case, function: &Function, share: f64, text: String) -> Found {
    let subject = case.traces.names().mfa(function);
    let next = on_node(case, None, "stats", &quoted(&format!("{subject} -> duration")));
    Found { weight: 0.65 + 0.25 * share, subject, text, next }
}

/// The function of the user's own that is nearest to the top, or else the topmost of any.
fn owner(stack: &[&StackFrame]) -> Option<Function> {
    let functions = stack.iter().rev().filter_map(|frame| frame.function());
    let own = functions.clone().find(|function| !is_standard(&function.module));
    own.or(functions.clone().next()).map(named_function)
}

fn in_samples(case: Case) -> Vec<Found> {
    let (kinds, mut whole, mut heats) =
        (case.samples.kinds(case.traces), 0, BTreeMap::<Function, Heat>::new());
    for entry in case.working_samples() {
        let nanoseconds = entry.weight.nanoseconds;
        whole = nanoseconds.saturating_add(whole);
        let Some(function) = owner(&entry.stack) else { continue };
        let heat = heats.entry(function).or_default();
        if entry.stack.contains(&&StackFrame::Gc) {
            heat.collecting = heat.collecting.saturating_add(nanoseconds);
            continue;
        }
        heat.samples += entry.weight.samples;
        heat.nanoseconds = heat.nanoseconds.saturating_add(nanoseconds);
        if let Some(&frame) = entry.stack.iter().rfind(|frame| frame.can_own()) {
            let time = heat.frames.entry(frame).or_default();
            *time = time.saturating_add(nanoseconds);
        }
        if let Some(process) = entry.process {
            let (time, processes) = heat.kinds.entry(&kinds[process]).or_default();
            *time = time.saturating_add(nanoseconds);
            processes.push(process);
        }
    }
    heats.retain(|_, heat| heat.samples >= LEAST_SAMPLES);
    let hot = heats
        .into_iter()
        .filter(|(_, heat)| is_hot(case, heat.nanoseconds, heat.collecting, whole));
    let describe = |(function, heat): (Function, Heat)| {
        let (share, name) = (ratio(heat.nanoseconds, whole), case.traces.names().mfa(&function));
        let amount = format!("{} of CPU ({})", percent(share), duration(heat.nanoseconds));
        let text =
            format!("{amount} is under {name}{}{}", hottest(case, &function, &heat), place(heat));
        found(case, &function, share, text)
    };
    hot.map(describe).collect()
}

/// The library function in which most of the time is, if there is one.
fn hottest(case: Case, function: &Function, heat: &Heat) -> String {
    match heat.frames.iter().max_by_key(|&(_, time)| time) {
        Some((StackFrame::Function(inner), _)) if named_function(inner) == *function => {
            String::new()
        }
        Some((frame, &time)) if ratio(time, heat.nanoseconds) > LEAST_SHARE => {
            format!(
                ", {} of it in {}",
                percent(ratio(time, heat.nanoseconds)),
                frame.name(case.traces.names())
            )
        }
        _ => String::new(),
    }
}

/// The processes that have most of the time.
fn place(heat: Heat) -> String {
    let Some((kind, (time, mut processes))) =
        heat.kinds.into_iter().max_by_key(|(_, (time, _))| *time)
    else {
        return String::new();
    };
    processes.sort_unstable();
    processes.dedup();
    let mostly = if ratio(time, heat.nanoseconds) < 0.9 { "mostly " } else { "" };
    match processes.len() {
        1 => format!(", {mostly}in the process {kind}"),
        count => format!(", {mostly}in {count} processes of {kind}"),
    }
}

fn in_calls(case: Case) -> Vec<Found> {
    let rows = &case.evidence.profile.observer.rows;
    let whole = rows.iter().map(|row| row.own.running()).fold(0, i64::saturating_add);
    let describe = |row: &ProfileRow| {
        let RowKey::Function(function) = &row.key else { return None };
        let (share, name) = (ratio(row.own.running(), whole), case.traces.names().mfa(function));
        let (amount, time) = (percent(share), duration(row.own.running()));
        let text = format!(
            "{amount} of the traced running time ({time}) is in {name}, over {} calls",
            row.calls
        );
        Some(found(case, function, share, text))
    };
    rows.iter()
        .filter(|row| is_hot(case, row.own.running(), row.own.gc, whole))
        .filter_map(describe)
        .collect()
}
