//! Hot code: one function of the user's own has much of the CPU time, in itself or in the libraries of OTP
//! and Elixir that it calls.

use std::collections::BTreeMap;

use ferrotrace_analysis::{Frame, Key};
use ferrotrace_format::{Function, Kind};
use ferrotrace_views::family::{is_standard, named_function};
use ferrotrace_views::samples::frame_name;
use ferrotrace_views::text::duration;

use super::commands::{on_node, quoted};
use super::{Found, LEAST_SAMPLES, Rule, percent, ratio};
use crate::Facts;

pub const RULE: Rule = Rule { kind: "cpu", looks_for: "hot code", needs: "--sample-cpu", look };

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
    frames: BTreeMap<&'a Frame, i64>,
    /// By the kind of process, with the processes.
    kinds: BTreeMap<&'a str, (i64, Vec<usize>)>,
}

fn look(facts: Facts) -> Option<Vec<Found>> {
    let has_stacks =
        facts.replay().cpu.total.samples > 0 && facts.replay().cpu.estimated.is_empty();
    if has_stacks {
        Some(in_samples(facts))
    } else if facts.replay().observer.is_timed() && facts.replay().has_seen(Kind::Out) {
        Some(in_calls(facts))
    } else {
        None
    }
}

/// Collections count towards the load, or a function with some of both would fall between the two rules.
fn is_hot(facts: Facts, nanoseconds: i64, collecting: i64, whole: i64) -> bool {
    nanoseconds >= LEAST_NANOSECONDS
        && ratio(nanoseconds, whole) >= LEAST_SHARE
        && ratio(nanoseconds.saturating_add(collecting), facts.nanoseconds()) >= LEAST_LOAD
}

fn found(facts: Facts, function: &Function, share: f64, text: String) -> Found {
    let subject = facts.spelling().mfa(function);
    let next = on_node(facts, None, "stats", &quoted(&format!("{subject} -> duration")));
    Found { weight: 0.65 + 0.25 * share, subject, text, next }
}

/// The function of the user's own that is nearest to the top, or else the topmost of any.
fn owner(stack: &[&Frame]) -> Option<Function> {
    let functions = stack.iter().rev().filter_map(|frame| match frame {
        Frame::Function(function) => Some(function),
        _ => None,
    });
    let own = functions.clone().find(|function| !is_standard(&function.module));
    own.or(functions.clone().next()).map(named_function)
}

fn in_samples(facts: Facts) -> Vec<Found> {
    let (kinds, mut whole, mut heats) = (facts.cpu().kinds(), 0, BTreeMap::<Function, Heat>::new());
    for entry in
        facts.replay().cpu.entries().filter(|entry| entry.stack != [&Frame::WaitingForWork])
    {
        let nanoseconds = entry.weight.nanoseconds;
        whole = nanoseconds.saturating_add(whole);
        let Some(function) = owner(&entry.stack) else { continue };
        let heat = heats.entry(function).or_default();
        if entry.stack.contains(&&Frame::Gc) {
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
        .filter(|(_, heat)| is_hot(facts, heat.nanoseconds, heat.collecting, whole));
    let describe = |(function, heat): (Function, Heat)| {
        let (share, name) = (ratio(heat.nanoseconds, whole), facts.spelling().mfa(&function));
        let amount = format!("{} of CPU ({})", percent(share), duration(heat.nanoseconds));
        let text =
            format!("{amount} is under {name}{}{}", hottest(facts, &function, &heat), place(heat));
        found(facts, &function, share, text)
    };
    hot.map(describe).collect()
}

/// The library function in which most of the time is, if there is one.
fn hottest(facts: Facts, function: &Function, heat: &Heat) -> String {
    match heat.frames.iter().max_by_key(|&(_, time)| time) {
        Some((Frame::Function(inner), _)) if named_function(inner) == *function => String::new(),
        Some((frame, &time)) if ratio(time, heat.nanoseconds) > LEAST_SHARE => {
            format!(
                ", {} of it in {}",
                percent(ratio(time, heat.nanoseconds)),
                frame_name(frame, facts.spelling())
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

fn in_calls(facts: Facts) -> Vec<Found> {
    let rows = &facts.replay().observer.rows;
    let whole = rows.iter().map(|row| row.own.running()).fold(0, i64::saturating_add);
    let describe = |row: &ferrotrace_analysis::Row| {
        let Key::Function(function) = &row.key else { return None };
        let (share, name) = (ratio(row.own.running(), whole), facts.spelling().mfa(function));
        let (amount, time) = (percent(share), duration(row.own.running()));
        let text = format!(
            "{amount} of the traced running time ({time}) is in {name}, over {} calls",
            row.calls
        );
        Some(found(facts, function, share, text))
    };
    rows.iter()
        .filter(|row| is_hot(facts, row.own.running(), row.own.gc, whole))
        .filter_map(describe)
        .collect()
}
