//! Processes wait for each other in a circle.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrotrace_analysis::samples::Look;
use ferrotrace_format::Id;
use ferrotrace_format::records::{Wait, WaitRole};

use super::bottleneck::consequences;
use crate::case::Case;
use crate::commands::on_node;
use crate::found::Found;
use crate::rule::{Need, Rule};
use crate::scene::{Scene, code};

pub const RULE: Rule =
    Rule { kind: "deadlock", looks_for: "what processes wait for", needs: &[Need::Waits], look };

/// A look asks one process after another, so it can see a circle once where there was none.
const LEAST_LOOKS: usize = 2;

fn look(case: Case) -> Vec<Found> {
    let mut found = Vec::new();
    for scene in case.scenes() {
        let mut seen = BTreeMap::<Vec<&Option<Arc<Id>>>, (usize, Vec<&Wait>)>::new();
        for circle in scene.looks.0.iter().flat_map(circles) {
            let entry = seen.entry(circle.iter().map(|wait| &wait.pid).collect()).or_default();
            *entry = (entry.0 + 1, circle);
        }
        let lasting = seen.into_values().filter(|(looks, _)| *looks >= LEAST_LOOKS);
        found.extend(lasting.filter_map(|(_, circle)| describe(case, scene, &circle)));
    }
    found
}

/// Each begins with its least pid. The request that has closed a circle lies in a mailbox, which tells it from
/// processes that only monitor each other.
fn circles(look: &Look) -> Vec<Vec<&Wait>> {
    let next = |wait: &Wait| look.awaited(wait.on.as_ref()?);
    let from = |first: &'_ Wait| {
        let mut circle = vec![next(first)?];
        while circle.last()?.pid != first.pid {
            let wait = next(circle.last()?)?;
            if wait.pid < first.pid || circle.iter().any(|known| known.pid == wait.pid) {
                return None;
            }
            circle.push(wait);
        }
        circle.rotate_right(1);
        let is_first = circle.iter().all(|wait| wait.pid >= first.pid);
        (is_first && circle.iter().any(|wait| wait.mailbox > 0)).then_some(circle)
    };
    look.with_role(WaitRole::Awaited).filter_map(from).collect()
}

fn describe(case: Case, scene: Scene, circle: &[&Wait]) -> Option<Found> {
    let pids = Option::<Vec<_>>::from_iter(circle.iter().map(|wait| wait.pid.as_ref()))?;
    let names = Vec::from_iter(pids.iter().map(|pid| scene.name(pid)));
    let (last, others) = names.split_last()?;
    let heading = match others {
        [] => format!("{last} is in a deadlock: it waits for itself"),
        _ => {
            format!("{} and {last} are in a deadlock: they wait for each other", others.join(", "))
        }
    };
    let step = |(place, wait): (usize, &&Wait)| {
        let (name, next) = (&names[place], &names[(place + 1) % names.len()]);
        format!("{name} waits for {next} in {}", code(&wait.stack, scene.traces))
    };
    let next = on_node(case, Some(scene.trace), "dump", "");
    let found =
        Found::new(0.97, names[0].clone(), heading, next).and(circle.iter().enumerate().map(step));
    Some(found.explaining(pids.into_iter().flat_map(|pid| consequences(scene, pid))))
}
