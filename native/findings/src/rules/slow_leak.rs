//! An ETS table that grows steadily, but by too little for a finding. A cache that is still filling looks
//! the same, so this is only a doubt, with the command that would settle it.

use ferrotrace_analysis::samples::{MemoryRanking, NamedTable};
use ferrotrace_text::units::{bytes, duration, growth};

use super::memory::{CANDIDATES, growth_of_a_finding, keeps_growing, rises_steadily};
use crate::case::Case;
use crate::commands::on_node;
use crate::rule::{Doubt, ratio};

const LEAST_GROWTH: i64 = 64 << 10;
const MINUTE: i64 = 60_000_000_000;
/// A table is of no concern if it would take longer than this to become a finding.
const MOST_MINUTES: f64 = 60.0;
/// The longer look is this many times as long as the growth needs.
const MARGIN: f64 = 1.5;

/// At most one for each node, and none for a node whose growth is a finding.
pub fn doubts(case: Case) -> Vec<Doubt> {
    case.memory
        .ranked(case.traces, CANDIDATES)
        .iter()
        .filter_map(|ranking| doubt(case, ranking))
        .collect()
}

fn doubt(case: Case, ranking: &MemoryRanking) -> Option<Doubt> {
    let total = ranking.kind("total").filter(|total| !keeps_growing(total))?;
    let NamedTable { name, owner, memory: table } = (ranking.tables.iter())
        .filter(|table| table.memory.rows.growth() > 0 && rises_steadily(&table.memory.bytes))
        .max_by_key(|table| table.memory.bytes.whole.growth())?;
    let grown = table.bytes.whole.growth();
    let a_minute = grown as f64 * ratio(MINUTE, case.nanoseconds());
    let minutes = growth_of_a_finding(total) as f64 / a_minute;
    if grown < LEAST_GROWTH || minutes > MOST_MINUTES {
        return None;
    }
    let text = format!(
        "the ETS table {name} of {owner} grew steadily, by {} and {:+} rows in {}. That would be {} in an \
        hour, unless it is a cache that is still filling",
        growth(grown),
        table.rows.growth(),
        duration(case.nanoseconds()),
        bytes((60.0 * a_minute) as i64)
    );
    let longer = MARGIN * minutes.max(ratio(case.nanoseconds(), MINUTE));
    let flags = format!("--max-time {}m", longer.ceil());
    Some(Doubt { text, next: on_node(case, Some(ranking.trace), "profile", &flags) })
}
