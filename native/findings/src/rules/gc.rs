//! Heavy garbage collection, by the kind of process.

use std::collections::BTreeMap;

use ferrotrace_analysis::stacks::StackFrame;
use ferrotrace_text::units::{count, duration};

use super::heat::Heat;
use crate::case::Case;
use crate::commands::{on_node, quoted};
use crate::found::{Found, Symptom, Topic};
use crate::rule::{LEAST_SAMPLES, Need, Rule, percent, ratio};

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
    nanoseconds >= LEAST_NANOSECONDS && case.load(nanoseconds) >= LEAST_LOAD
}

fn found(case: Case, subject: String, share: f64, text: String) -> Found {
    let flags = format!("--procs {} --events gc --print --max-events 20", quoted(&subject));
    let (weight, next) = (0.8 + 0.1 * share.min(1.0), on_node(case, None, "record", &flags));
    Found::new(weight, subject, text, next)
}

fn in_samples(case: Case) -> Vec<Found> {
    let (kinds, mut whole, mut heats) =
        (case.samples.kinds(case.traces), 0, BTreeMap::<&str, Heat>::new());
    for entry in case.working_samples() {
        whole = entry.weight.nanoseconds.saturating_add(whole);
        if let Some(process) = entry.process.filter(|_| entry.stack.contains(&&StackFrame::Gc)) {
            heats.entry(&kinds[process]).or_default().add(&entry);
        }
    }
    let describe = |(kind, heat): (&str, Heat)| {
        let (time, function) = (heat.weight.nanoseconds, heat.own_function(case));
        let share = ratio(time, case.samples.total.nanoseconds);
        let text = format!(
            "{} of CPU ({}) is garbage collection in {kind}",
            percent(share),
            duration(time)
        );
        let cause = function
            .as_ref()
            .map(|function| format!("Most of it comes about in {}", case.function_name(function)));
        let symptom = Symptom::Text(vec![text.clone()]);
        let found = found(case, kind.into(), share, text).and(cause).told_as(symptom);
        found.about([Topic::Collections(kind.into())]).explaining(heat.consequences(case))
    };
    let is_found = |(_, Heat { weight, .. }): &(&str, Heat)| {
        weight.samples >= LEAST_SAMPLES
            && is_heavy(case, weight.nanoseconds)
            && ratio(weight.nanoseconds, whole) >= LEAST_SHARE
    };
    heats.into_iter().filter(is_found).map(describe).collect()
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
