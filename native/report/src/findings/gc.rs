//! Heavy garbage collection, by the kind of process.

use std::collections::BTreeMap;

use ferrotrace_analysis::{Frame, Weight};
use ferrotrace_views::Label;
use ferrotrace_views::text::{count, duration};

use super::commands::{on_node, quoted};
use super::{Found, LEAST_SAMPLES, Rule, percent, ratio};
use crate::Facts;

pub const RULE: Rule =
    Rule { kind: "gc", looks_for: "heavy garbage collection", needs: "--sample-cpu", look };

/// Of all CPU time, and of one scheduler's time.
const LEAST_SHARE: f64 = 0.3;
const LEAST_LOAD: f64 = 0.15;
const LEAST_NANOSECONDS: i64 = 100_000_000;

fn look(facts: Facts) -> Option<Vec<Found>> {
    let cpu = &facts.replay().cpu;
    if cpu.total.samples > 0 && cpu.estimated.is_empty() {
        Some(in_samples(facts))
    } else {
        (!facts.survey.collections.0.is_empty()).then(|| in_events(facts))
    }
}

fn is_heavy(facts: Facts, nanoseconds: i64) -> bool {
    nanoseconds >= LEAST_NANOSECONDS && ratio(nanoseconds, facts.nanoseconds()) >= LEAST_LOAD
}

fn found(facts: Facts, subject: String, share: f64, text: String) -> Found {
    let flags = format!("--procs {} --events gc --print --max-events 20", quoted(&subject));
    // Making the garbage is hot code too, but this is the more telling of the two.
    Found {
        weight: 0.8 + 0.1 * share.min(1.0),
        next: on_node(facts, None, "record", &flags),
        subject,
        text,
    }
}

fn in_samples(facts: Facts) -> Vec<Found> {
    let (kinds, mut whole, mut times) = (facts.cpu().kinds(), 0, BTreeMap::<&str, Weight>::new());
    for entry in
        facts.replay().cpu.entries().filter(|entry| entry.stack != [&Frame::WaitingForWork])
    {
        whole = entry.weight.nanoseconds.saturating_add(whole);
        if let Some(process) = entry.process.filter(|_| entry.stack.contains(&&Frame::Gc)) {
            *times.entry(&kinds[process]).or_default() += entry.weight;
        }
    }
    times.retain(|_, weight| weight.samples >= LEAST_SAMPLES);
    let times = times.into_iter().map(|(kind, weight)| (kind, weight.nanoseconds));
    let describe = |(kind, time): (&str, i64)| {
        let share = ratio(time, whole);
        let text = format!(
            "{} of CPU ({}) is garbage collection in {kind}",
            percent(share),
            duration(time)
        );
        found(facts, kind.into(), share, text)
    };
    let heavy =
        times.filter(|&(_, time)| is_heavy(facts, time) && ratio(time, whole) >= LEAST_SHARE);
    heavy.map(describe).collect()
}

fn in_events(facts: Facts) -> Vec<Found> {
    let mut found_so_far = Vec::new();
    for ((trace, process), collected) in &facts.survey.collections.0 {
        let share = ratio(collected.nanoseconds, facts.nanoseconds());
        if is_heavy(facts, collected.nanoseconds) && share >= LEAST_SHARE {
            let label = Label::new(process, *trace, facts.metas, facts.survey.syntax);
            let (time, collections) =
                (duration(collected.nanoseconds), count(collected.count, "garbage collection"));
            let text =
                format!("{label} spent {} of the time ({time}) in {collections}", percent(share));
            found_so_far.push(found(facts, label.name.unwrap_or(label.pid), share, text));
        }
    }
    found_so_far
}
