//! A function that is mostly quick, and now and then far slower.

use ferrotrace_analysis::calls::RowKey;
use ferrotrace_format::Function;
use ferrotrace_text::units::duration;

use crate::case::Case;
use crate::commands::{on_node, quoted};
use crate::found::Found;
use crate::rule::{Need, Rule};

pub const RULE: Rule = Rule {
    kind: "slow_call",
    looks_for: "calls that are rarely slow",
    needs: &[Need::Durations],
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

fn look(case: Case) -> Vec<Found> {
    // With whole call trees, these would be the places where every server waits for work.
    let has_trees = case.has_call_trees();
    let of_calls = case.evidence.profile.observer.rows.iter().filter_map(|row| {
        let RowKey::Function(function) = &row.key else { return None };
        let (median, slowest) = (row.percentile(0.5)?, row.percentile(1.0)?);
        (!has_trees || !case.traces.origins.is_platform(function)).then_some(Timed {
            function,
            calls: row.calls,
            median,
            slowest,
        })
    });
    let of_statistics = case.evidence.statistics.rows().into_iter().filter_map(|row| {
        let (median, slowest) =
            (row.tally.percentile(0.5)?.try_into().ok()?, row.tally.max.try_into().ok()?);
        Some(Timed { function: &row.function, calls: row.tally.calls, median, slowest })
    });
    let mut all = Vec::from_iter(of_calls.chain(of_statistics));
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
    causes.iter().map(|cause| describe(case, cause)).collect()
}

fn describe(case: Case, &Timed { function, calls, median, slowest }: &Timed) -> Found {
    let subject = case.traces.names().mfa(function);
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
    let next = on_node(case, None, "follow", &flags);
    Found::new(0.5 + 0.005 * (slowest as f64).log10(), subject, text, next)
}
