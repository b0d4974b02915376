//! A mailbox that keeps growing, stays long, or is never read, with where its owner is.

use std::sync::Arc;

use ferrotrace_analysis::samples::{Activity, Gauge, Load, TopProcess};
use ferrotrace_format::Id;
use ferrotrace_format::records::{CodePlace, Wait};
use ferrotrace_text::{NameFormatter, Syntax};

use super::bottleneck::{consequences, is_stuck, low_priority};
use crate::case::Case;
use crate::commands::{on_node, quoted};
use crate::found::{Found, Symptom, Topic};
use crate::rule::{Need, Rule};
use crate::scene::Scene;

pub const RULE: Rule =
    Rule { kind: "mailbox", looks_for: "a growing mailbox", needs: &[Need::ProcessSamples], look };

const LEAST_GROWTH: i64 = 100;
/// A mailbox that is never shorter is a backlog, also if it does not grow.
const BACKLOG: i64 = 1000;

/// A burst makes a mailbox long in one sample or two, and a fault in most.
fn is_backed_up(process: &TopProcess, load: &Load) -> bool {
    let (mailbox, rises) = (process.mailbox, process.mailbox_rises);
    let is_steady =
        rises >= 2 && 3 * rises >= 2 * (mailbox.samples - 1) && mailbox.last >= mailbox.max / 2;
    load.is_current(process)
        && (is_steady && mailbox.growth() >= LEAST_GROWTH
            || mailbox.samples > 1 && mailbox.min >= BACKLOG)
}

/// A process that is at rest may have a few messages that it will never take. One that is stuck in a callback, or
/// held by `sys:suspend/1`, should have none.
fn is_neglected(scene: Scene, process: &Id) -> bool {
    let states = scene.looks.awaited(process);
    let is_in_behaviour = |place: &CodePlace| place.function.module.starts_with("gen_s");
    let least = match states.usual() {
        Some(usual) if Activity::of(usual) == Activity::Paused => 1,
        Some(usual) if usual.calling || usual.stack.iter().any(is_in_behaviour) => 5,
        _ => LEAST_GROWTH,
    };
    is_stuck(scene, &states) && states.lasts(least, |state| state.mailbox)
}

fn look(case: Case) -> Vec<Found> {
    let mut found = Vec::new();
    for (&trace, load) in &case.evidence.processes.by_trace {
        let scene = case.scenes().find(|scene| scene.trace == trace);
        for (id, process) in load.current().filter(|(_, process)| process.mailbox.last > 0) {
            if is_backed_up(process, load) || scene.is_some_and(|scene| is_neglected(scene, id)) {
                found.push(describe(case, scene, (trace, id), process));
            }
        }
    }
    found
}

fn describe(
    case: Case,
    scene: Option<Scene>,
    (trace, id): (u64, &Arc<Id>),
    process: &TopProcess,
) -> Found {
    let (label, Gauge { first, last, .. }) = (case.traces.label(id, trace), process.mailbox);
    let course = match last - first {
        LEAST_GROWTH.. => format!("grew from {first} to {last}"),
        change if change <= -LEAST_GROWTH => {
            format!("is long, though it fell from {first} to {last}")
        }
        _ => format!("stays at about {last} messages"),
    };
    let states = scene.map(|scene| (scene, scene.looks.awaited(id)));
    let seen = states
        .as_ref()
        .and_then(|(scene, states)| Some((*scene, states.usual()?, is_stuck(*scene, states))));
    let place = match seen {
        Some((scene, usual, is_stuck)) => {
            // A flood keeps a process runnable that only passes over its messages. Its samples tell that.
            let is_there =
                usual.stack.first().map(|place| &place.function) == process.stack.first();
            let status = process.status.clone().filter(|status| is_there && &**status == "waiting");
            let usual = Wait { status: status.unwrap_or(usual.status.clone()), ..usual.clone() };
            let lead = if is_stuck { "It is stuck, and" } else { "It" };
            Some(format!("{lead} {}", scene.doing(&usual, 1)))
        }
        None => process.whereabouts(case.traces).map(|(doing, caller)| {
            format!(
                "It {doing}{}",
                caller.map(|caller| format!(", from {caller}")).unwrap_or_default()
            )
        }),
    };
    let text = format!("The mailbox of {label} {course}");
    let registered = case.traces.meta(trace).and_then(|meta| meta.process(id, "name"));
    let subject = label.name.filter(|_| registered.is_some()).unwrap_or(label.pid);
    let (weight, next) =
        (0.66 + 0.005 * (last as f64).log10().min(8.0), watch_senders(case, trace, id, registered));
    let found = Found::new(weight, subject, text, next)
        .and(place)
        .and(states.and_then(|(scene, states)| scene.root(&states)))
        .and(low_priority(case, trace, id))
        .about([Topic::Backlog(id.clone())]);
    let symptom = Symptom::Text(found.sentences[..1].into());
    let explained = scene.map_or_else(
        || vec![Topic::Memory, Topic::Backlog(id.clone())],
        |scene| consequences(scene, id),
    );
    found.explaining(explained).told_as(symptom)
}

/// Prints a few of the messages that are sent to a process. Its own `receive` events would not do: the
/// VM gives one only when the process gets round to looking for new messages.
fn watch_senders(case: Case, trace: u64, process: &Id, registered: Option<&str>) -> String {
    let syntax = case.traces.syntax;
    let pid = NameFormatter { syntax, node: &process.node }.process(process);
    let name = registered.map(|name| case.traces.names().atom(name));
    let rules = Vec::from_iter([pid].into_iter().chain(name).map(|to| format!("send({to}, _)")));
    let flag = if syntax == Syntax::Elixir { " --syntax elixir" } else { "" };
    let flags = format!("{}{flag} --print --max-events 10", quoted(&rules.join(", ")));
    on_node(case, Some(trace), "record", &flags)
}
