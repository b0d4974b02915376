//! A pool has lent out all that it has, and processes wait for it. What its holders do is the cause.

use std::sync::Arc;

use ferrotrace_analysis::samples::{Activity, Crowd, SpanTotal};
use ferrotrace_format::Id;
use ferrotrace_format::records::{SpanKind, Wait};
use ferrotrace_text::units::{duration, grouped};

use super::bottleneck::{consequences, is_stuck};
use crate::case::Case;
use crate::commands::follow_caller;
use crate::found::{Found, Topic, places};
use crate::rule::{Need, Rule};
use crate::scene::{Scene, telling_frames};

pub const RULE: Rule =
    Rule { kind: "pool", looks_for: "what processes wait for", needs: &[Need::Waits], look };

const LEAST_WAITERS: i64 = 2;
const LEAST_NANOSECONDS: i64 = 50_000_000;
/// A pool that is dry has the same number of holders all the time. A look can miss this part, as they change.
const MISSED: f64 = 0.3;

fn look(case: Case) -> Vec<Found> {
    let of_scene = |scene: Scene| {
        let queues = scene.looks.queues();
        Vec::from_iter(queues.iter().filter_map(|(pool, queue)| judge(case, scene, pool, queue)))
    };
    case.scenes().flat_map(of_scene).collect()
}

fn judge(case: Case, scene: Scene, pool: &Arc<Id>, queue: &Crowd) -> Option<Found> {
    let (holders, waiter) = (scene.looks.holders(pool), queue.usual()?);
    let (size, holder) = (holders.records().map(|wait| wait.holders).max()?, holders.usual()?);
    let least = ((1.0 - MISSED) * size as f64).ceil() as i64;
    let is_seen_dry = holders.lasts(1, |wait| i64::from(wait.holders >= least))
        && queue.lasts(LEAST_WAITERS, |wait| wait.count)
        && queue.mean_wait().is_none_or(|wait| wait >= LEAST_NANOSECONDS);
    // DBConnection drops its whole queue now and then, so many looks find none. But its queries say how long they waited.
    let is_of_queries =
        waiter.stack.iter().any(|place| place.function.module.starts_with("Elixir.DBConnection"));
    let counted = queueing_of_queries(case).filter(|_| is_of_queries);
    let is_dry = is_seen_dry || counted.is_some();
    // Workers that wait for a job look the same, but they are old, and at the top of their loop.
    let are_requests = queue.total(|wait| wait.young) > 0.3 * queue.total(|wait| wait.count)
        || scene.is_deep(&waiter.stack);
    // A server also monitors processes to which it has lent nothing, and those are idle.
    let is_leak = matches!(Activity::of(holder), Activity::Idle | Activity::Message);
    let does_harm =
        case.crashes.has_timeouts() || queue.history().rise(|&count| Some(count)).is_some();
    if !is_dry || !are_requests || is_leak && !does_harm {
        return None;
    }
    let name = scene.registered(pool).or(scene.parent(pool)).unwrap_or_else(|| scene.name(pool));
    let waits = match counted.filter(|_| !is_seen_dry) {
        Some(wait) => format!("a query waits for it for {} on average", duration(wait)),
        None => scene.waiting_for_it(queue),
    };
    let heading = format!("The pool {name} has run dry: {waits}");
    let leaked = (is_leak && is_stuck(scene, &holders)).then(|| {
        let time = duration(holders.still_nanoseconds());
        format!("They have done nothing for {time}, so they seem to have leaked what they hold")
    });
    let next = follow_caller(case, scene, &holder.stack);
    let found = Found::new(0.86, name, heading, next)
        .and([holding(scene, &holders, holder, size)])
        .and(scene.root(&holders).filter(|_| holder.on.as_ref() != Some(pool)))
        .and(leaked)
        .about([Topic::Backlog(pool.clone())]);
    Some(
        found
            .explaining(consequences(scene, pool))
            .explaining(places(telling_frames(&holder.stack, scene.traces))),
    )
}

/// The mean wait of the queries that have asked for a connection, if that is long and most of their time.
fn queueing_of_queries(case: Case) -> Option<i64> {
    let mut rows = case.evidence.spans.rows();
    rows.retain(|row| row.key.kind == SpanKind::Query && row.queued.is_some());
    let sum = |figure: fn(&SpanTotal) -> i64| {
        rows.iter().map(|row| figure(row)).fold(0, i64::saturating_add)
    };
    let queued = sum(|row| row.queued.unwrap_or(0));
    let mean = queued / sum(|row| row.tally.calls as i64).max(1);
    (mean >= LEAST_NANOSECONDS / 2 && queued > sum(SpanTotal::time) / 2).then_some(mean)
}

fn holding(scene: Scene, holders: &Crowd, usual: &Wait, size: i64) -> String {
    let share = holders.share(|wait| wait.stack == usual.stack);
    let who = match (size, share >= 0.8) {
        (1, _) => "Its one holder".into(),
        (_, true) => format!("All {} of its holders", grouped(size)),
        (_, false) => format!("Of its {} holders, {:.0}%", grouped(size), 100.0 * share),
    };
    let kind = match (Activity::of(usual), &usual.kind) {
        (Activity::Idle, Some(kind)) => {
            format!(", and of the kind {}", scene.traces.names().kind(kind))
        }
        _ => String::new(),
    };
    format!("{who} {}{kind}", scene.doing(usual, size))
}
