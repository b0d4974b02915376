//! Heavy garbage collection, by the kind of process.

use std::collections::BTreeMap;

use ferrotrace_analysis::stacks::{StackFrame, Weight};
use ferrotrace_text::units::{count, duration};

use crate::case::Case;
use crate::commands::{on_node, quoted};
use crate::rule::{Found, LEAST_SAMPLES, Need, Rule, percent, ratio};

pub const RULE: Rule = Rule {
    kind: "gc",
    looks_for: "heavy garbage collection",
    needs: &[Need::CpuStacks, Need::Collections],
    look,
};

/// Of all CPU time, and of one scheduler's time.
const LEAST_SHARE: f64 = 0.3;
const LEAST_LOAD: f64 = 0.15;
const LEAST_NANOSECONDS: i64 = 100_000_000;

fn look(case: Case) -> Vec<Found> {
    if Need::CpuStacks.is_met(case) { in_samples(case) } else { in_events(case) }
}

fn is_heavy(case: Case, nanoseconds: i64) -> bool {
    nanoseconds >= LEAST_NANOSECONDS && ratio(nanoseconds, case.nanoseconds()) >= LEAST_LOAD
}

fn found(case: Case, subject: String, share: f64, text: String) -> Found {
    let flags = format!("--procs {} --events gc --print --max-events 20", quoted(&subject));
    // Making the garbage is hot code too, but this is the more telling of the two.
    Found {
        weight: 0.8 + 0.1 * share.min(1.0),
        next: on_node(case, None, "record", &flags),
        subject,
        text,
    }
}

fn in_samples(case: Case) -> Vec<Found> {
    let (kinds, mut whole, mut times) =
        (case.samples.kinds(case.traces), 0, BTreeMap::<&str, Weight>::new());
    for entry in case.working_samples() {
        whole = entry.weight.nanoseconds.saturating_add(whole);
        if let Some(process) = entry.process.filter(|_| entry.stack.contains(&&StackFrame::Gc)) {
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
        found(case, kind.into(), share, text)
    };
    let heavy =
        times.filter(|&(_, time)| is_heavy(case, time) && ratio(time, whole) >= LEAST_SHARE);
    heavy.map(describe).collect()
}

fn in_events(case: Case) -> Vec<Found> {
    let mut found_so_far = Vec::new();
    for ((trace, process), collected) in &case.evidence.collections.0 {
        let share = ratio(collected.nanoseconds, case.nanoseconds());
        if is_heavy(case, collected.nanoseconds) && share >= LEAST_SHARE {
            let label = case.traces.label(process, *trace);
            let (time, collections) =
                (duration(collected.nanoseconds), count(collected.count, "garbage collection"));
            let text =
                format!("{label} spent {} of the time ({time}) in {collections}", percent(share));
            found_so_far.push(found(case, label.name_or_pid(), share, text));
        }
    }
    found_so_far
}
