//! A crowd waits for no one process: for a lock, for a service that is slow or hung, or to try again.
//!
//! Idle connections, long polls and workers with no job are crowds too. What tells these from them is that they
//! grow, or that they wait for something outside on behalf of a request.

use ferrotrace_analysis::samples::{Activity, Crowd};
use ferrotrace_format::records::{Wait, WaitRole};
use ferrotrace_text::units::duration;

use crate::case::Case;
use crate::commands::follow_caller;
use crate::found::{Found, Topic, places};
use crate::rule::{Need, Rule, each_second};
use crate::scene::{Scene, code, processes, telling_frames};

pub const RULE: Rule =
    Rule { kind: "waiting", looks_for: "what processes wait for", needs: &[Need::Waits], look };

const LEAST_CROWD: i64 = 5;
const LEAST_FOR_A_LOCK: i64 = 3;
const LEAST_GROWTH: i64 = 20;
/// A service is slow if it takes this long.
const SLOW: i64 = 500_000_000;
/// A crowd is one of requests if this part of it was born during the trace.
const YOUNG: f64 = 0.3;
/// It tries again if this part of it wakes between two looks, and is back at the same place.
const AGAIN: f64 = 0.25;

fn look(case: Case) -> Vec<Found> {
    let mut found = Vec::new();
    for scene in case.scenes() {
        found.extend(lock(case, scene));
        for crowd in scene.looks.places().values() {
            let usual = crowd.usual().filter(|usual| !usual.idle && scene.depth(&usual.stack) >= 2);
            let Some(usual) = usual else { continue };
            let judged =
                piling_up(case, scene, crowd, usual).or_else(|| steady(case, scene, crowd, usual));
            found.extend(judged.map(|one| one.and(scene.root(crowd)).about(topics(scene, usual))));
        }
    }
    found
}

fn topics(scene: Scene, wait: &Wait) -> Vec<Topic> {
    places(telling_frames(&wait.stack, scene.traces).into_iter().take(1)).collect()
}

fn found(case: Case, scene: Scene, weight: f64, usual: &Wait, text: String) -> Found {
    let frames = telling_frames(&usual.stack, scene.traces);
    let subject =
        frames.first().map(|place| case.function_name(&place.function)).unwrap_or_default();
    let next = follow_caller(case, scene, &usual.stack);
    Found::new(weight, subject, text, next).explaining(places(frames).chain([Topic::Timeouts]))
}

/// The part of a crowd for which a figure of its records counts, in the looks that can tell.
fn part(crowd: &Crowd, figure: impl Fn(&Wait) -> i64) -> f64 {
    crowd.total(figure) / crowd.total(|wait| if wait.ns > 0 { wait.count } else { 0 }).max(1.0)
}

fn retries(crowd: &Crowd, usual: &Wait) -> bool {
    Activity::of(usual) == Activity::Sleep && part(crowd, |wait| wait.worked) >= AGAIN
}

fn piling_up(case: Case, scene: Scene, crowd: &Crowd, usual: &Wait) -> Option<Found> {
    let history = crowd.history();
    let rise = history.rise(|&count| Some(count)).filter(|rise| rise.growth >= LEAST_GROWTH)?;
    let arrived = crowd.total(|wait| wait.born);
    // Processes that only move here from elsewhere, or that leave about as they come, are no pile.
    if 2 * case.process_growth(scene.trace) < rise.growth || arrived > 2.0 * rise.growth as f64 {
        return None;
    }
    let (count, rate) = (*rise.last, each_second(rise.rate()));
    let text = format!(
        "{} pile up, {rate} more each second: they {}",
        processes(count),
        scene.doing(usual, count)
    );
    let again = retries(crowd, usual).then(|| "They wake, try again, and go back to sleep".into());
    let explained = usual.kind.clone().map(Topic::Kind).into_iter().chain([
        Topic::Memory,
        Topic::Level("processes"),
        Topic::Level("ports"),
        Topic::Level("file descriptors"),
    ]);
    Some(found(case, scene, 0.84, usual, text).and(again).explaining(explained))
}

fn steady(case: Case, scene: Scene, crowd: &Crowd, usual: &Wait) -> Option<Found> {
    let (count, wait) = (crowd.usual_count(), crowd.mean_wait());
    let are_young = part(crowd, |wait| wait.young) >= YOUNG;
    let is_remote = usual.on.as_ref().is_some_and(|on| !scene.is_local(on));
    let is_outside = match Activity::of(usual) {
        // From outside, a client's socket cannot be told from one to a service.
        Activity::Read
            if scene.traces.meta(scene.trace).is_some_and(|meta| meta.is_from_outside()) =>
        {
            false
        }
        Activity::Read => crowd.share(|wait| wait.inbound) < 0.5,
        Activity::Connect | Activity::Program => true,
        _ => is_remote,
    };
    if !crowd.lasts(LEAST_CROWD, |wait| wait.count) {
        return None;
    }
    let who = format!("{} {}", processes(count), scene.doing(usual, count));
    let (weight, verdict) = match wait {
        _ if are_young && retries(crowd, usual) => {
            (0.75, "They wake, try again, and go back to sleep".into())
        }
        _ if !is_outside => return None,
        Some(wait) if wait >= SLOW && (are_young || scene.is_deep(&usual.stack)) => {
            (0.72, format!("The other side is slow: each waits for about {}", duration(wait)))
        }
        None if scene.is_deep(&usual.stack) => (
            0.65,
            format!(
                "The other side seems hung: none has gone on in {}",
                duration(scene.looks.nanoseconds())
            ),
        ),
        _ => return None,
    };
    Some(found(case, scene, weight, usual, who).and([verdict]))
}

fn lock(case: Case, scene: Scene) -> Option<Found> {
    let is_group = |wait: &Wait| wait.role == Some(WaitRole::Group);
    let waiters = scene.looks.crowd(|wait| is_group(wait) && Activity::of(wait) == Activity::Lock);
    let usual = waiters.usual().filter(|_| waiters.lasts(LEAST_FOR_A_LOCK, |wait| wait.count))?;
    let is_inside = |wait: &Wait| {
        let mut functions = wait.stack.iter().map(|place| &place.function);
        functions.any(|one| {
            matches!((&*one.module, &*one.name), ("global", "trans") | ("mnesia_tm", "apply_fun"))
        })
    };
    let holders = scene
        .looks
        .crowd(|wait| is_group(wait) && is_inside(wait) && Activity::of(wait) != Activity::Lock);
    let holder =
        holders.usual().map(|holder| format!("One that has a lock {}", scene.doing(holder, 1)));
    let of_mnesia = usual.stack.iter().any(|place| place.function.module.starts_with("mnesia"));
    let (count, place) = (waiters.usual_count(), code(&usual.stack, scene.traces));
    let text = format!(
        "There is contention for a lock of {}: {} wait for it in {place}",
        if of_mnesia { "Mnesia" } else { "`global`" },
        processes(count)
    );
    Some(found(case, scene, 0.85, usual, text).and(holder))
}
