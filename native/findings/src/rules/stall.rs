//! One thing holds up processes that have nothing to do with it: a NIF that does not yield, or a persistent term
//! that is replaced again and again.

use ferrotrace_format::records::{Making, SchedulerKind};
use ferrotrace_text::family::named_function;
use ferrotrace_text::units::{count, duration};

use crate::case::Case;
use crate::commands::{on_node, quoted};
use crate::evidence::Hold;
use crate::found::{Found, Topic, places};
use crate::rule::{Need, Rule, each_second};
use crate::scene::{Scene, code, processes, telling_frames};

pub const RULE: Rule = Rule {
    kind: "stall",
    looks_for: "a scheduler that is held",
    needs: &[Need::CpuStacks, Need::Levels],
    look,
};

/// Many short calls in a row look like one long one, so it takes this many such stretches, or a process that did
/// not answer.
const LEAST_HOLDS: u64 = 2;
/// One call is enough if it has been measured, and has taken so many nanoseconds.
const LEAST_SINGLE: i64 = 500_000_000;
/// The VM visits so many processes a second for replaced persistent terms, which are so many a second.
const LEAST_VISITS: f64 = 10_000.0;
const LEAST_UPDATES: f64 = 3.0;

fn look(case: Case) -> Vec<Found> {
    let holds = case.evidence.natives.holds.values().filter_map(|hold| held(case, hold));
    holds.chain(case.scenes().filter_map(|scene| persistent_terms(case, scene))).collect()
}

fn held(case: Case, hold: &Hold) -> Option<Found> {
    let load = case.evidence.processes.by_trace.get(&hold.trace);
    let was_deaf = load.is_some_and(|load| load.unanswered.contains(&hold.process));
    let is_repeated = hold.count >= LEAST_HOLDS && (hold.is_measured || !hold.may_yield());
    if !(was_deaf || is_repeated || hold.is_measured && hold.longest >= LEAST_SINGLE) {
        return None;
    }
    let native = hold.stack.first()?;
    let caller = case.traces.origins.nearest(hold.stack.iter().skip(1)).map(named_function);
    let subject = case.function_name(caller.as_ref().unwrap_or(native));
    let text = format!(
        "{} holds a scheduler for up to {} without yielding, {} in {}{}",
        case.function_name(native),
        duration(hold.longest),
        count(hold.count, "time"),
        duration(case.nanoseconds()),
        caller.as_ref().map(|_| format!(", called from {subject}")).unwrap_or_default()
    );
    let next = on_node(case, Some(hold.trace), "stats", &quoted(&format!("{subject} -> duration")));
    let place = Topic::Place(caller.unwrap_or_else(|| native.clone()));
    let asleep = hold.is_asleep.then(|| "It is blocked in the OS, and uses no CPU".into());
    let harm = "All else on that scheduler waits meanwhile, timers too".into();
    let explained = [place, Topic::Schedulers(SchedulerKind::Normal), Topic::Timeouts];
    Some(Found::new(0.905, subject, text, next).and(asleep).and([harm]).explaining(explained))
}

fn persistent_terms(case: Case, scene: Scene) -> Option<Found> {
    let levels = case.levels(scene.trace)?;
    let (sample, total) =
        (levels.callers.get(&Making::PersistentTerms)?, levels.samples.last()?.processes?.0);
    let caller = sample.callers.first()?;
    let rate = caller.calls as f64 * 1e9 / sample.ns.max(1) as f64;
    let subject =
        case.function_name(&telling_frames(&caller.stack, scene.traces).first()?.function);
    let text = format!(
        "Persistent terms are replaced {} times a second, in {}",
        each_second(rate),
        code(&caller.stack, scene.traces)
    );
    let harm = format!("For each, the VM scans the heaps of all {}", processes(total));
    let next = on_node(
        case,
        Some(scene.trace),
        "stats",
        &quoted("persistent_term:put(Key, _) -> show(Key), duration"),
    );
    let explained = [Topic::Schedulers(SchedulerKind::Normal), Topic::Literals, Topic::Timeouts];
    let found = Found::new(0.91, subject, text, next).and([harm]).explaining(explained);
    (rate >= LEAST_UPDATES && rate * total as f64 >= LEAST_VISITS)
        .then(|| found.explaining(places(&caller.stack)))
}
