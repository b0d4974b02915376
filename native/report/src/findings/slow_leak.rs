//! An ETS table that grows steadily, but by too little for a finding. A cache that is still filling looks
//! the same, so this is only a doubt, with the command that would settle it.

use ferrotrace_analysis::Series;
use ferrotrace_format::Meta;
use ferrotrace_views::memory::Report;
use ferrotrace_views::text::{bytes, duration, growth};

use super::commands::on_node;
use super::memory::{growth_of_a_finding, keeps_growing, rises_steadily};
use super::{Doubt, ratio};
use crate::Facts;

const LEAST_GROWTH: i64 = 64 << 10;
const MINUTE: i64 = 60_000_000_000;
/// A table is of no concern if it would take longer than this to become a finding.
const MOST_MINUTES: f64 = 60.0;
/// The longer look is this many times as long as the growth needs.
const MARGIN: f64 = 1.5;

/// At most one for each node, and none for a node whose growth is a finding.
pub fn doubts(facts: Facts) -> Vec<Doubt> {
    let of_node = |(&trace, memory)| {
        let meta = facts.meta(trace)?;
        let report = Report::new(memory, meta, facts.survey.syntax, 8, None);
        let &(_, total) = report.kinds.iter().find(|(kind, _)| *kind == "total")?;
        if keeps_growing(total) { None } else { doubt(facts, meta, total, &report) }
    };
    facts.survey.memories.by_trace.iter().filter_map(of_node).collect()
}

fn doubt(facts: Facts, meta: &Meta, total: &Series, report: &Report) -> Option<Doubt> {
    let (name, owner, table) = (report.tables.iter())
        .filter(|(.., table)| table.rows.growth() > 0 && rises_steadily(&table.bytes))
        .max_by_key(|(.., table)| table.bytes.whole.growth())?;
    let grown = table.bytes.whole.growth();
    let a_minute = grown as f64 * ratio(MINUTE, facts.nanoseconds());
    let minutes = growth_of_a_finding(total) as f64 / a_minute;
    if grown < LEAST_GROWTH || minutes > MOST_MINUTES {
        return None;
    }
    let text = format!(
        "the ETS table {name} of {owner} grew steadily, by {} and {:+} rows in {}. That would be {} in an \
        hour, unless it is a cache that is still filling",
        growth(grown),
        table.rows.growth(),
        duration(facts.nanoseconds()),
        bytes((60.0 * a_minute) as i64)
    );
    let longer = MARGIN * minutes.max(ratio(facts.nanoseconds(), MINUTE));
    let flags = format!("--max-time {}m", longer.ceil());
    Some(Doubt { text, next: on_node(facts, Some(meta.identity), "profile", &flags) })
}
