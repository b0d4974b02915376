//! Compares the spans of two traces. A span has changed if its mean time has, or the part of it that fails.

use std::collections::HashMap;

use ferrotrace_analysis::samples::{SpanKey, SpanTotal};

use super::{ERRORS, LEAST_CHANGE};
use crate::case::Case;

/// Fewer spans than this say nothing of how they vary.
const LEAST_CALLS: u64 = 5;
/// Whatever else the machine does can add as much to the quickest.
const LEAST_NANOSECONDS: f64 = 500_000.0;

/// The spans of one name, before and after.
#[allow(missing_docs)]
pub struct SpanChange<'a> {
    pub key: &'a SpanKey,
    pub sides: [Option<&'a SpanTotal>; 2],
    /// Whether two runs of the same code could differ as much.
    pub is_noise: bool,
}

/// A mean, and the variance of that mean.
type Mean = (f64, f64);

fn mean_time(total: &SpanTotal) -> Mean {
    let calls = total.tally.calls.max(1) as f64;
    let mean = total.time() as f64 / calls;
    let squares = total.tally.durations.iter().map(|(range, count)| {
        count as f64 * (range.start.midpoint(range.end) as f64 - mean).powi(2)
    });
    (mean, squares.sum::<f64>() / calls / calls)
}

fn failing(total: &SpanTotal) -> Mean {
    let calls = total.tally.calls.max(1) as f64;
    let part = total.tally.exceptions as f64 / calls;
    (part, part * (1.0 - part) / calls)
}

fn differ([before, after]: [Mean; 2], least: f64) -> bool {
    let error = ERRORS * (before.1 + after.1).sqrt();
    (after.0 - before.0).abs() > error.max(LEAST_CHANGE * before.0).max(least)
}

fn is_noise(sides: [Option<&SpanTotal>; 2]) -> bool {
    match sides {
        _ if sides.iter().flatten().any(|total| total.tally.calls < LEAST_CALLS) => true,
        [Some(before), Some(after)] => {
            let both = [before, after];
            !differ(both.map(mean_time), LEAST_NANOSECONDS) && !differ(both.map(failing), 0.0)
        }
        _ => false,
    }
}

/// The real changes come first, and among those the greatest in total time. Empty unless both have counted spans.
pub fn span_changes<'a>(both: [Case<'a>; 2]) -> Vec<SpanChange<'a>> {
    let mut pairs = HashMap::<&SpanKey, [Option<&SpanTotal>; 2]>::new();
    if both.iter().all(|case| case.spans.were_counted()) {
        for (side, case) in both.into_iter().enumerate() {
            for total in case.evidence.spans.rows().into_iter().filter(|row| !row.key.is_plumbing())
            {
                pairs.entry(&total.key).or_default()[side] = Some(total);
            }
        }
    }
    let change = |(key, sides)| SpanChange { key, sides, is_noise: is_noise(sides) };
    let mut changes = Vec::from_iter(pairs.into_iter().map(change));
    changes.sort_by_cached_key(|change| {
        let [before, after] = change.sides.map(|side| side.map_or(0, SpanTotal::time));
        (change.is_noise, -(after - before).abs(), change.key.name(both[0].traces.names()))
    });
    changes
}
