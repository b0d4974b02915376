//! Processes queue behind one that does their work in turn, or that is stuck.

use std::sync::Arc;

use ferrotrace_analysis::samples::Crowd;
use ferrotrace_format::Id;
use ferrotrace_format::records::SchedulerKind;

use crate::case::Case;
use crate::commands::follow_caller;
use crate::found::{Found, Symptom, Topic, places};
use crate::rule::{Need, Rule};
use crate::scene::{Scene, telling_frames};

pub const RULE: Rule =
    Rule { kind: "bottleneck", looks_for: "what processes wait for", needs: &[Need::Waits], look };

const LEAST_WAITERS: i64 = 3;
/// A burst of callers is served in less, and leaves the process idle for more than this part of the time.
const LEAST_NANOSECONDS: i64 = 10_000_000;
const BUSY: f64 = 0.4;
/// A process that mostly waits for a scheduler, and has less than this part of one, is only starved.
const LEAST_LOAD: f64 = 0.1;

fn look(case: Case) -> Vec<Found> {
    let of_scene = |scene: Scene| {
        let queues = scene.looks.queues();
        Vec::from_iter(
            queues.iter().filter_map(|(server, queue)| judge(case, scene, server, queue)),
        )
    };
    case.scenes().flat_map(of_scene).collect()
}

/// The topics that a finding about a process explains: those that it holds up, and where they wait.
pub fn consequences(scene: Scene, process: &Arc<Id>) -> Vec<Topic> {
    let held_up = scene.held_up_by(process);
    let waiters = scene.looks.crowd(|wait| wait.target().is_some_and(|on| held_up.contains(on)));
    let mut topics = vec![Topic::Timeouts, Topic::Memory];
    for wait in waiters.records() {
        let frames = telling_frames(&wait.stack, scene.traces);
        let new = places(frames).chain(wait.kind.clone().map(Topic::Kind));
        topics.extend(Vec::from_iter(new.filter(|topic| !topics.contains(topic))));
    }
    topics.into_iter().chain(held_up.iter().cloned().map(Topic::Backlog)).collect()
}

fn judge(case: Case, scene: Scene, server: &Arc<Id>, queue: &Crowd) -> Option<Found> {
    let states = scene.looks.awaited(server);
    let (wait, usual) = (queue.mean_wait(), states.usual()?);
    let load = case.load_of(scene.trace, server);
    // With nothing in its mailbox, it has put the answers off.
    let is_behind = states.lasts(1, |state| state.mailbox);
    if !is_behind
        || !queue.lasts(LEAST_WAITERS, |wait| wait.count)
        || wait.is_some_and(|wait| wait < LEAST_NANOSECONDS) && load.is_none_or(|load| load < BUSY)
    {
        return None;
    }
    let (name, is_stuck) = (scene.name(server), is_stuck(scene, &states));
    let state = if is_stuck { "stuck" } else { "a bottleneck" };
    let heading = format!("{name} is {state}: {}", scene.waiting_for_it(queue));
    let told = Vec::from_iter([heading.clone()].into_iter().chain(scene.callers(queue)));
    let is_starved = states.share(|state| &*state.status == "runnable") > 0.5
        && load.is_some_and(|load| load < LEAST_LOAD);
    let weight = if is_starved { 0.45 } else { 0.8 + 0.01 * queue.mean().log10().clamp(0.0, 4.0) };
    let next = follow_caller(case, scene, &queue.usual()?.stack);
    let found = Found::new(weight, name, heading, next)
        .and([format!("It {}", scene.doing(usual, 1))])
        .and(scene.root(&states))
        .and(low_priority(case, scene.trace, server))
        .and(scene.callers(queue))
        .about([Topic::Backlog(server.clone())])
        .explaining(consequences(scene, server))
        .explaining(places(&usual.stack));
    Some(match is_starved {
        true => found.about([Topic::Schedulers(SchedulerKind::Normal)]),
        false => found.told_as(Symptom::Text(told)),
    })
}

/// Whether it has done nothing in at least the later half of the looks.
pub fn is_stuck(scene: Scene, states: &Crowd) -> bool {
    2 * states.still_nanoseconds() > scene.looks.nanoseconds()
}

/// A sentence for a process that is behind, if its priority is a reason for that.
pub fn low_priority(case: Case, trace: u64, process: &Arc<Id>) -> Option<String> {
    let sentence = "It has low priority, so busy processes of normal priority starve it";
    (case.priority(trace, process) == Some("low")).then(|| sentence.into())
}
