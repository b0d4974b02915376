//! `dump`: every process at one moment, grouped by its stack, with whom it waits for.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ferrotrace_analysis::driver::Reading;
use ferrotrace_analysis::samples::{Look, WaitSamples};
use ferrotrace_analysis::stacks::StackSource;
use ferrotrace_findings::scene::{Scene, processes};
use ferrotrace_format::records::{CodePlace, Wait, WaitRole};
use ferrotrace_text::units::{count, grouped, listed};
use serde::Serialize;

use crate::stacks::why_none;
use crate::view::View;
use crate::{json, notes};

/// So many kinds of a group are named.
const NAMED: usize = 6;

/// Its options.
pub struct Dump {
    /// How many groups are shown.
    pub limit: usize,
}

#[derive(Serialize)]
struct DumpJson<'a> {
    groups: Vec<Group<'a>>,
}

/// The processes that have one stack, and wait for the same.
#[derive(Serialize)]
struct Group<'a> {
    node: &'a str,
    processes: i64,
    /// The most numerous first.
    kinds: Vec<Members>,
    status: &'a str,
    doing: String,
    waits_for: Option<String>,
    /// That of a single process which others wait for, or which has a backlog.
    mailbox: Option<i64>,
    stack: Vec<Frame<'a>>,
}

#[derive(Serialize)]
struct Members {
    name: String,
    processes: i64,
    /// One of them.
    pid: Option<String>,
}

#[derive(Serialize)]
struct Frame<'a> {
    function: String,
    file: Option<&'a str>,
    line: Option<i64>,
}

fn group<'a>(scene: Scene<'a>, look: &'a Look, mut waits: Vec<&'a Wait>) -> Group<'a> {
    waits.sort_by_key(|wait| Reverse(wait.count));
    let (names, total) =
        (scene.traces.names(), waits.iter().map(|wait| wait.count).fold(0, i64::saturating_add));
    // A single process that has been followed was asked more.
    let followed = waits[0].pid.as_ref().and_then(|pid| look.awaited(pid));
    let followed = followed.filter(|own| total == 1 && own.stack == waits[0].stack);
    let first = followed.unwrap_or(waits[0]);
    let members = |wait: &&Wait| Members {
        name: scene.kind(wait.kind.as_ref(), wait.pid.as_ref(), wait.count),
        processes: wait.count,
        pid: wait.pid.as_ref().map(|pid| names.process(pid)),
    };
    let frame = |place: &'a CodePlace| Frame {
        function: names.mfa(&place.function),
        file: place.line.as_ref().map(|(file, _)| &**file),
        line: place.line.as_ref().map(|&(_, line)| line),
    };
    Group {
        node: scene.traces.meta(scene.trace).map_or("", |meta| meta.node()),
        processes: total,
        kinds: waits.iter().map(members).collect(),
        status: &first.status,
        doing: scene.action(first, total),
        waits_for: first
            .on
            .as_ref()
            .map(|on| scene.name(on))
            .or(first.peer.as_deref().map(String::from)),
        mailbox: followed.map(|own| own.mailbox),
        stack: first.stack.iter().map(frame).collect(),
    }
}

/// The groups of each trace's last look, the biggest first, and notes on what they lack.
fn groups<'a>(samples: &'a WaitSamples, reading: &'a Reading) -> (Vec<Group<'a>>, Vec<String>) {
    let (mut groups, mut notes) = (Vec::new(), notes::losses(reading));
    notes.extend(notes::of_outside(reading));
    for (&trace, looks) in &samples.by_trace {
        let (scene, Some(look)) = (Scene { trace, looks, traces: reading }, looks.0.back()) else {
            continue;
        };
        let mut by_stack = BTreeMap::<_, Vec<&Wait>>::new();
        for wait in look.with_role(WaitRole::Group) {
            let is_followed =
                wait.count == 1 && wait.pid.as_ref().is_some_and(|pid| look.awaited(pid).is_some());
            let own = wait.pid.as_ref().filter(|_| is_followed);
            by_stack
                .entry((&wait.stack, &wait.status, &wait.on, &wait.peer, own))
                .or_default()
                .push(wait);
        }
        groups.extend(by_stack.into_values().map(|waits| group(scene, look, waits)));
        let others = look.with_role(WaitRole::Others);
        notes.extend(
            others.map(|rest| {
                format!("{} in smaller groups were not recorded", processes(rest.count))
            }),
        );
        notes.extend(
            look.sampled
                .map(|sampled| format!("the numbers are estimated from {}", processes(sampled))),
        );
    }
    groups
        .sort_by_key(|group| Reverse((group.processes, group.mailbox, group.waits_for.is_some())));
    (groups, notes)
}

fn group_lines(group: &Group, names_node: bool) -> Vec<String> {
    let named = |kind: &Members| match kind.processes {
        1 => kind.name.clone(),
        _ if group.kinds.len() == 1 => kind.name.clone(),
        many => format!("{} × {}", grouped(many), kind.name),
    };
    let heading = match &group.kinds[..] {
        [Members { pid: Some(pid), name, processes: 1 }] => format!("{pid} {name} {}", group.doing),
        kinds => format!(
            "{} {}: {}",
            processes(group.processes),
            group.doing,
            listed(kinds.iter().map(named), NAMED)
        ),
    };
    let mailbox = group.mailbox.filter(|&length| length > 0);
    let mailbox =
        mailbox.map(|length| format!(", with {} in its mailbox", count(length as u64, "message")));
    let node = names_node.then(|| format!("{}: ", group.node));
    let frame = |Frame { function, file, line }: &Frame| match file.zip(*line) {
        Some((file, line)) => format!("    {function} ({file}:{line})"),
        None => format!("    {function}"),
    };
    let heading = [node.unwrap_or_default(), heading, mailbox.unwrap_or_default()].concat();
    [String::new(), heading].into_iter().chain(group.stack.iter().map(frame)).collect()
}

impl View for Dump {
    type Query = WaitSamples;

    fn query(&self) -> WaitSamples {
        WaitSamples::default()
    }

    fn why_empty(&self, samples: &WaitSamples) -> Option<&'static str> {
        samples.by_trace.is_empty().then_some(why_none(StackSource::Waits))
    }

    fn lines(&self, samples: &WaitSamples, reading: &Reading) -> Vec<String> {
        let ((groups, notes), nodes) = (groups(samples, reading), reading.nodes());
        let total = groups.iter().map(|group| group.processes).fold(0, i64::saturating_add);
        let shown = if groups.len() > self.limit {
            format!(" ({} shown)", self.limit)
        } else {
            String::new()
        };
        let heading = format!(
            "{}: {} in {}{shown}",
            nodes.join(", "),
            processes(total),
            count(groups.len() as u64, "group")
        );
        let lines =
            groups.iter().take(self.limit).flat_map(|group| group_lines(group, nodes.len() > 1));
        [heading].into_iter().chain(lines).chain(notes::lines(notes)).collect()
    }

    fn json<'a>(&'a self, samples: &'a WaitSamples, reading: &'a Reading<'a>) -> impl Serialize {
        let (mut groups, notes) = groups(samples, reading);
        groups.truncate(self.limit);
        json::with_notes(DumpJson { groups }, notes, reading)
    }
}
