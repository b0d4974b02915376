//! A function that is mostly quick, and now and then far slower.

use ferrotrace_analysis::Key;
use ferrotrace_format::Function;
use ferrotrace_views::family::is_standard;
use ferrotrace_views::text::duration;

use super::commands::{on_node, quoted};
use super::{Found, Rule};
use crate::Facts;

pub const RULE: Rule = Rule {
    kind: "slow_call",
    looks_for: "calls that are rarely slow",
    needs: "'SPEC -> duration'",
    look,
};

const LEAST_CALLS: u64 = 20;
/// The OS alone can hold a call up for some tens of milliseconds.
const LEAST_NANOSECONDS: i64 = 100_000_000;
/// The slowest call takes at least so many times the median.
const LEAST_FACTOR: i64 = 20;

struct Timed<'a> {
    function: &'a Function,
    calls: u64,
    median: i64,
    slowest: i64,
}

fn look(facts: Facts) -> Option<Vec<Found>> {
    // With whole call trees, these would be the places where every server waits for work.
    let has_trees = facts.metas.iter().any(|meta| meta.call_tree);
    let of_calls = facts.replay().observer.rows.iter().filter_map(|row| {
        let Key::Function(function) = &row.key else { return None };
        let (median, slowest) = (row.percentile(0.5)?, row.percentile(1.0)?);
        (!has_trees || !is_standard(&function.module)).then_some(Timed {
            function,
            calls: row.calls,
            median,
            slowest,
        })
    });
    let of_statistics = facts.survey.statistics.rows().into_iter().filter_map(|row| {
        let (median, slowest) =
            (row.tally.percentile(0.5)?.try_into().ok()?, row.tally.max.try_into().ok()?);
        Some(Timed { function: &row.function, calls: row.tally.calls, median, slowest })
    });
    let mut all = Vec::from_iter(of_calls.chain(of_statistics));
    if all.is_empty() {
        return None;
    }
    all.retain(|one| {
        one.calls >= LEAST_CALLS
            && one.slowest >= LEAST_NANOSECONDS.max(one.median.saturating_mul(LEAST_FACTOR))
    });
    // A slow call makes its callers about as slow. Of those, the one that is quickest as a rule is innermost.
    all.sort_by_key(|one| one.median);
    let mut causes = Vec::<Timed>::new();
    for one in all {
        if !causes.iter().any(|cause| (one.slowest - cause.slowest).abs() < one.slowest / 8) {
            causes.push(one);
        }
    }
    Some(causes.iter().map(|cause| describe(facts, cause)).collect())
}

fn describe(facts: Facts, &Timed { function, calls, median, slowest }: &Timed) -> Found {
    let subject = facts.spelling().mfa(function);
    let text = format!(
        "{subject} took up to {}, where half of its {calls} calls took {} or less",
        duration(slowest),
        duration(median)
    );
    let flags = format!(
        "{} --slower-than {}ms --follow-rate 100 -n 1",
        quoted(&subject),
        slowest / 2_000_000
    );
    Found {
        weight: 0.5 + 0.005 * (slowest as f64).log10(),
        next: on_node(facts, None, "follow", &flags),
        subject,
        text,
    }
}
