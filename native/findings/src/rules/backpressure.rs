//! The other end of a socket, or of a link to another node, does not take what processes send.

use std::collections::BTreeMap;

use ferrotrace_analysis::samples::{Activity, Crowd};
use ferrotrace_format::records::{Wait, WaitRole};
use ferrotrace_text::units::bytes;

use super::bottleneck::consequences;
use crate::case::Case;
use crate::commands::on_node;
use crate::found::{Found, Topic, places};
use crate::rule::{Need, Rule};
use crate::scene::{Scene, code, processes, telling_frames, verb};

pub const RULE: Rule = Rule {
    kind: "backpressure",
    looks_for: "what processes wait for",
    needs: &[Need::Waits],
    look,
};

/// A few that send to slow clients hold nobody up, unless they have a backlog.
const LEAST_SENDERS: i64 = 3;
const LEAST_BACKLOG: i64 = 3;
/// A full link has more bytes waiting than this.
const FULL_LINK: i64 = 64 << 10;
/// The bytes that may wait in the sockets of one kind of process.
const MUCH_QUEUED: i64 = 32 << 20;

fn look(case: Case) -> Vec<Found> {
    let of_scene =
        |scene| [link(case, scene), crowd(case, scene), server(case, scene), queued(case, scene)];
    case.scenes().flat_map(of_scene).flatten().collect()
}

fn found(case: Case, scene: Scene, subject: String, text: String, usual: &Wait) -> Found {
    let explained =
        places(telling_frames(&usual.stack, scene.traces)).chain([Topic::Timeouts, Topic::Memory]);
    Found::new(0.88, subject, text, on_node(case, Some(scene.trace), "dump", ""))
        .explaining(explained)
}

/// The servers among them, and those that wait for these.
fn behind(scene: Scene, activity: Activity) -> Vec<Topic> {
    let is_server =
        |wait: &Wait| wait.role == Some(WaitRole::Awaited) && Activity::of(wait) == activity;
    let servers = scene.looks.crowds(|wait| wait.pid.as_ref().filter(|_| is_server(wait)));
    servers.into_keys().flat_map(|server| consequences(scene, server)).collect()
}

fn groups(scene: Scene<'_>, activity: Activity) -> Crowd<'_> {
    scene.looks.crowd(|wait| wait.role == Some(WaitRole::Group) && Activity::of(wait) == activity)
}

fn link(case: Case, scene: Scene) -> Option<Found> {
    let mut links = BTreeMap::new();
    for (node, queued) in case.levels(scene.trace)?.samples.iter().flat_map(|sample| &sample.links)
    {
        links.entry(node).and_modify(|most| *most = *queued.max(most)).or_insert(*queued);
    }
    let (node, queued) = links.into_iter().max_by_key(|&(_, queued)| queued)?;
    let senders = groups(scene, Activity::Suspended);
    let (usual, count) = (senders.usual()?, senders.usual_count());
    // A link that is full drains now and then.
    let is_often = 3 * senders.sums(|wait| wait.count).iter().filter(|&&count| count > 0).count()
        > scene.looks.0.len();
    let text = format!(
        "The link to {node} is full, with up to {} waiting to be sent, so the VM suspends what sends to it",
        bytes(queued)
    );
    let place = format!(
        "{} {} suspended in {}",
        processes(count),
        verb(count, "are"),
        code(&usual.stack, scene.traces)
    );
    let found = found(case, scene, node.to_string(), text, usual).and([place]);
    (queued >= FULL_LINK && is_often).then(|| found.explaining(behind(scene, Activity::Suspended)))
}

fn crowd(case: Case, scene: Scene) -> Option<Found> {
    let senders = groups(scene, Activity::Write);
    let (usual, count) = (senders.usual().filter(|usual| !usual.inbound)?, senders.usual_count());
    let is_slow = senders.mean_wait().is_none_or(|wait| wait >= 100_000_000);
    let text = format!(
        "{} {}. The other end does not read fast enough",
        processes(count),
        scene.doing(usual, count)
    );
    let subject = scene.kind(usual.kind.as_ref(), usual.pid.as_ref(), count);
    let found = found(case, scene, subject, text, usual).explaining(behind(scene, Activity::Write));
    (senders.lasts(LEAST_SENDERS, |wait| wait.count) && is_slow).then_some(found)
}

fn server(case: Case, scene: Scene) -> Option<Found> {
    let is_blocked =
        |wait: &Wait| wait.role == Some(WaitRole::Awaited) && Activity::of(wait) == Activity::Write;
    let servers = scene.looks.crowds(|wait| wait.pid.as_ref().filter(|_| is_blocked(wait)));
    let lasting =
        servers.iter().filter(|(_, states)| states.lasts(LEAST_BACKLOG, |state| state.mailbox));
    let (&pid, states) =
        lasting.max_by_key(|(_, states)| states.usual().map(|state| state.mailbox))?;
    let (name, usual) = (scene.name(pid), states.usual()?);
    let text =
        format!("{name} is blocked by a peer that does not read: it {}", scene.doing(usual, 1));
    let found = found(case, scene, name, text, usual).explaining(consequences(scene, pid));
    Some(found.about(places(telling_frames(&usual.stack, scene.traces))))
}

/// A socket with a high watermark never blocks its sender, and keeps all.
fn queued(case: Case, scene: Scene) -> Option<Found> {
    let owners = case.levels(scene.trace)?.current_owners();
    let rises = owners.values().filter_map(|history| history.rise(|owner| Some(owner.queued)));
    let rise =
        rises.filter(|rise| rise.last.queued >= MUCH_QUEUED).max_by_key(|rise| rise.last.queued)?;
    let name = scene.kind(
        rise.last.kind.as_ref(),
        rise.last.pid.as_ref(),
        1 + i64::from(rise.last.shared),
    );
    let text = format!(
        "{} wait to be sent in the sockets of {name}, {} more each second. The other end does not read fast enough",
        bytes(rise.last.queued),
        bytes(rise.rate() as i64)
    );
    Some(
        Found::new(0.85, name, text, on_node(case, Some(scene.trace), "dump", ""))
            .explaining([Topic::Memory]),
    )
}
