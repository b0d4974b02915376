//! Schedulers of one kind have no time to spare, and work waits for them.

use super::commands::on_node;
use super::{Found, Rule, percent};
use crate::Facts;

pub const RULE: Rule = Rule {
    kind: "saturation",
    looks_for: "saturated schedulers",
    needs: "--sample-processes 1s",
    look,
};

const NAMES: [&str; 3] = ["schedulers", "dirty CPU schedulers", "dirty I/O schedulers"];
const LEAST_BUSY: f64 = 0.9;

fn look(facts: Facts) -> Option<Vec<Found>> {
    let loads = &facts.replay().leaders.0;
    let mut found = Vec::new();
    for (&trace, load) in loads {
        for (kind, name) in NAMES.into_iter().enumerate() {
            let queue = load.run_queues[kind].max;
            let Some(busy) = load.busy(kind).filter(|&busy| busy >= LEAST_BUSY && queue > 0) else {
                continue;
            };
            let node = facts.meta(trace).map_or("", |meta| meta.node());
            let text = format!(
                "The {name} of {node} were {} busy, with up to {queue} waiting for them",
                percent(busy)
            );
            // Busy normal schedulers follow from nearly any fault. Full dirty ones hold up all that needs one.
            let weight = if kind == 0 { 0.5 } else { 0.92 };
            let next = on_node(facts, Some(trace), "profile", "--max-time 30s -o profile.html");
            found.push(Found { weight, subject: name.into(), text, next });
        }
    }
    loads.values().any(|load| load.busy(0).is_some()).then_some(found)
}
