//! Schedulers of one kind have no time to spare, and work waits for them.

use ferrotrace_format::records::SchedulerKind;

use crate::case::Case;
use crate::commands::on_node;
use crate::rule::{Found, Need, Rule, percent};

pub const RULE: Rule = Rule {
    kind: "saturation",
    looks_for: "saturated schedulers",
    needs: &[Need::SchedulerLoad],
    look,
};

const LEAST_BUSY: f64 = 0.9;

fn look(case: Case) -> Vec<Found> {
    let mut found = Vec::new();
    for (&trace, load) in &case.processes.by_trace {
        for kind in SchedulerKind::ALL {
            let (name, queue) = (kind.plural(), load.run_queues[kind].max);
            let Some(busy) = load.busy(kind).filter(|&busy| busy >= LEAST_BUSY && queue > 0) else {
                continue;
            };
            let node = case.traces.meta(trace).map_or("", |meta| meta.node());
            let text = format!(
                "The {name} of {node} were {} busy, with up to {queue} waiting for them",
                percent(busy)
            );
            // Busy normal schedulers follow from nearly any fault. Full dirty ones hold up all that needs one.
            let weight = if kind == SchedulerKind::Normal { 0.5 } else { 0.92 };
            let next = on_node(case, Some(trace), "profile", "--max-time 30s -o profile.html");
            found.push(Found { weight, subject: name.into(), text, next });
        }
    }
    found
}
