//! Schedulers of one kind have no time to spare, and work waits for them.

use ferrotrace_analysis::samples::Activity;
use ferrotrace_format::records::{SchedulerKind, Wait, WaitRole};

use crate::case::Case;
use crate::commands::on_node;
use crate::found::{Found, Symptom, Topic};
use crate::rule::{Need, Rule, percent};
use crate::scene::{code, processes, verb};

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
            let one = Found::new(weight, name.into(), text, next).and(occupants(case, trace, kind));
            let topic = [Topic::Schedulers(kind)];
            let is_told = kind != SchedulerKind::Normal;
            let symptom =
                if is_told { Symptom::Text(one.sentences[..1].into()) } else { Symptom::Evidence };
            found.push(one.about(topic.clone()).explaining(topic).told_as(symptom));
        }
    }
    found
}

/// A sentence on the biggest group of processes that run on them, or wait to.
fn occupants(case: Case, trace: u64, kind: SchedulerKind) -> Option<String> {
    let scene = case.scenes().find(|scene| scene.trace == trace)?;
    let wanted = match kind {
        SchedulerKind::Normal => Activity::Running,
        SchedulerKind::DirtyIo => Activity::File,
        SchedulerKind::DirtyCpu => return None,
    };
    let is_there =
        |wait: &&Wait| wait.role == Some(WaitRole::Group) && Activity::of(wait) == wanted;
    let kinds = scene.looks.crowds(|wait| Some(wait).filter(is_there)?.kind.as_ref());
    let (kind, crowd) = kinds.iter().max_by(|a, b| a.1.mean().total_cmp(&b.1.mean()))?;
    let (usual, count) =
        (crowd.usual().filter(|usual| !usual.stack.is_empty())?, crowd.usual_count());
    Some(format!(
        "{} of {} {} most of them, often in {}",
        processes(count),
        case.traces.names().kind(kind),
        verb(count, "need"),
        code(&usual.stack, case.traces)
    ))
}
