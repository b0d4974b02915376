//! The node has nearly as much of something as it may have.

use ferrotrace_analysis::samples::Levels;
use ferrotrace_format::records::{KindReading, LevelSample, Possession};
use ferrotrace_text::units::{bytes, grouped};

use crate::case::Case;
use crate::commands::on_node;
use crate::found::{Found, Symptom, Topic};
use crate::rule::{Need, Rule, percent, ratio};
use crate::scene::Scene;

pub const RULE: Rule =
    Rule { kind: "limit", looks_for: "a limit that is near", needs: &[Need::Levels], look };

const NEAR: f64 = 0.9;

/// Its name, its reading, and what sets its limit.
type Level = (&'static str, fn(&LevelSample) -> Option<(i64, i64)>, &'static str);

const CONTAINER: &str = "the container's memory";
const LEVELS: [Level; 5] = [
    ("processes", |sample| sample.processes, "The flag +P"),
    ("ports", |sample| sample.ports, "The flag +Q"),
    ("atoms", |sample| sample.atoms, "The flag +t"),
    ("file descriptors", |sample| sample.descriptors, "ulimit -n"),
    (CONTAINER, |sample| sample.container_memory, "Its control group"),
];

fn look(case: Case) -> Vec<Found> {
    let mut found = Vec::new();
    for (&trace, levels) in &case.evidence.levels.by_trace {
        let node = case.traces.meta(trace).map_or("", |meta| meta.node());
        for (name, level, setting) in LEVELS {
            let latest = levels.samples.iter().rev().find_map(level);
            let Some((used, limit)) = latest.filter(|&(used, limit)| ratio(used, limit) >= NEAR)
            else {
                continue;
            };
            let (figure, share) =
                (if name == CONTAINER { bytes } else { grouped }, percent(ratio(used, limit)));
            let text = format!(
                "{node} is at {share} of its limit on {name}, with {} of {}",
                figure(used),
                figure(limit)
            );
            let scene = case.scenes().find(|scene| scene.trace == trace);
            let topics = [Topic::Level(name)]
                .into_iter()
                .chain((name == CONTAINER).then_some(Topic::Memory));
            let one =
                Found::new(0.9, name.into(), text.clone(), on_node(case, Some(trace), "dump", ""))
                    .and(scene.and_then(|scene| owner(scene, levels, name)))
                    .and([format!("{setting} sets that limit")]);
            found.push(
                one.about(topics).explaining([Topic::Refusals]).told_as(Symptom::Text(vec![text])),
            );
        }
    }
    found
}

/// A sentence on who has most.
fn owner(scene: Scene, levels: &Levels, level: &str) -> Option<String> {
    let leading = |measure: fn(&KindReading) -> i64| {
        let kind = levels
            .current_kinds()
            .into_values()
            .filter_map(|history| history.last())
            .max_by_key(|one| measure(one))?;
        Some((measure(kind), scene.kind(kind.kind.as_ref(), kind.pid.as_ref(), kind.count)))
    };
    match level {
        "processes" => leading(|kind| kind.count)
            .map(|(count, name)| format!("{} are of the kind {name}", grouped(count))),
        CONTAINER => leading(|kind| kind.memory)
            .map(|(size, name)| format!("Of its processes, {name} has most, with {}", bytes(size))),
        "atoms" => None,
        _ => {
            let owners = levels.current_owners().into_values().filter_map(|history| history.last());
            let most = owners
                .filter(|one| one.what != Some(Possession::Tables))
                .max_by_key(|one| one.count)?;
            let name =
                scene.kind(most.kind.as_ref(), most.pid.as_ref(), 1 + i64::from(most.shared));
            Some(format!("{} {} belong to {name}", grouped(most.count), most.what?.name()))
        }
    }
}
