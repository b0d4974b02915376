//! What the page's script draws: numbers as JSON, and the names of frames as lines of text.

use std::collections::HashMap;

use ferrotrace_views::Spelling;
use ferrotrace_views::family::{family, is_standard};
use ferrotrace_views::text::harmless;

use super::Text;
use crate::Facts;
use crate::diff::{Diff, FLAME_SCALE};
use crate::flame::{Flame, Level};
use crate::timeline::Readings;

/// Narrow stacks are merged into those below them until there are no more than these. That keeps a page
/// under about 8 MB.
const MAX_NODES: usize = 15_000;
const MAX_WEIGHTS: usize = 200_000;
const MAX_NAME: usize = 200;

/// The colours that `page.css` has: for the VM, for waiting, for OTP and Elixir, and then for applications.
const OF_THE_VM: usize = 0;
const OF_WAITING: usize = 1;
const OF_THE_PLATFORM: usize = 2;
const APPLICATION_COLOURS: usize = 6;

fn small_enough(flame: &Flame) -> Flame {
    let thresholds = std::iter::successors(Some(1e-5), |least| Some(least * 2.0))
        .take_while(|&least| least < 2.0);
    let fits =
        |pruned: &Flame| pruned.nodes.len() <= MAX_NODES && pruned.weights.len() <= MAX_WEIGHTS;
    thresholds.map(|least| flame.pruned(least)).find(fits).unwrap_or_default()
}

/// Applications get their colours in the order in which they are met.
fn colour<'a>(level: &'a Level, families: &mut HashMap<&'a str, usize>) -> usize {
    match level.function() {
        Some(function) if is_standard(&function.module) => OF_THE_PLATFORM,
        Some(function) => {
            let next = families.len();
            OF_THE_PLATFORM
                + 1
                + *families.entry(family(&function.module)).or_insert(next) % APPLICATION_COLOURS
        }
        None if *level == Level::State("[waiting]") => OF_WAITING,
        None => OF_THE_VM,
    }
}

/// `more` are further keys of the JSON.
fn elements(flame: &Flame, spelling: Spelling, more: &str) -> String {
    let flame = small_enough(flame);
    let (mut numbers, mut families) = (HashMap::new(), HashMap::new());
    let (mut names, mut colours, mut nodes) = (Vec::new(), Vec::new(), Vec::new());
    for node in &flame.nodes {
        let number = *numbers.entry(&node.level).or_insert_with(|| {
            names.push(String::from_iter(
                harmless(&node.level.name(spelling)).chars().take(MAX_NAME),
            ));
            colours.push(colour(&node.level, &mut families));
            names.len() - 1
        });
        nodes.push([node.parent as usize, number]);
    }
    let mut weights = Vec::from_iter(
        flame.weights.iter().map(|(&(node, slice), &time)| [node.into(), slice as i64, time]),
    );
    weights.sort_unstable();
    let json =
        format!(r#"{{"nodes":{nodes:?},"colours":{colours:?},"weights":{weights:?},{more}}}"#)
            .replace(' ', "");
    format!(
        "<div hidden id=\"names\">{}</div>\n<div hidden id=\"data\">{json}</div>",
        Text(&names.join("\n"))
    )
}

pub fn of_report(facts: Facts, flame: &Flame) -> String {
    let (slices, timeline) = (&facts.survey.slices, &facts.survey.timeline);
    let points = |readings: &Readings| {
        Vec::from_iter(readings.iter().map(|(&slice, &value)| [slice as i64, value]))
    };
    let more = format!(
        r#""began":{},"slices":{},"sliceTime":{},"busy":{:?},"mailbox":{:?},"memory":{:?}"#,
        slices.start / 1_000_000,
        slices.current + 1,
        slices.width,
        points(&timeline.busy),
        points(&timeline.mailbox),
        points(&timeline.memory)
    );
    elements(flame, facts.spelling(), &more)
}

pub fn of_diff(diff: &Diff, spelling: Spelling) -> String {
    elements(&diff.flame, spelling, &format!(r#""diffScale":{FLAME_SCALE}"#))
}
