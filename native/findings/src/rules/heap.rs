//! The kind of process whose heaps keep growing.

use ferrotrace_analysis::samples::Rise;
use ferrotrace_format::records::KindReading;

use crate::case::Case;

/// A heap has garbage too, so it takes more growth than a table, and a size.
const LEAST_GROWTH: i64 = 1 << 20;
const LEAST_SIZE: i64 = 8 << 20;

/// The last reading of the kind whose heaps grew most, and their growth. A heap fills with garbage until it is
/// collected. One that leaks stays as full through its collections.
pub fn most_grown(case: Case<'_>, trace: u64) -> Option<(&KindReading, i64)> {
    let is_kept = |Rise { first, last, growth, .. }: &Rise<KindReading>| {
        let survived = last.survived.unwrap_or(0) - first.survived.unwrap_or(0);
        last.count == first.count
            && last.memory >= LEAST_SIZE
            && *growth >= LEAST_GROWTH
            && 3 * survived >= *growth
    };
    let kinds = case.levels(trace)?.current_kinds().into_values();
    let rises = kinds.filter_map(|history| history.rise(|kind| kind.in_use)).filter(is_kept);
    rises.max_by_key(|rise| rise.growth).map(|rise| (rise.last, rise.growth))
}
