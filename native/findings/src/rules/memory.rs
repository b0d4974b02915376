//! Memory that keeps growing, with the table or process that holds it.

use ferrotrace_analysis::samples::{MemoryRanking, NamedTable, TimeSeries};
use ferrotrace_text::units::{bytes, duration, growth};

use super::heap::most_grown;
use crate::case::Case;
use crate::commands::on_node;
use crate::found::{Found, Topic};
use crate::rule::{Need, Rule, ratio};

pub const RULE: Rule =
    Rule { kind: "memory", looks_for: "growing memory", needs: &[Need::MemorySamples], look };

const LEAST_GROWTH: i64 = 8 << 20;
const LEAST_PART: f64 = 0.02;
/// A table or process is the owner if it has this part of the growth.
const OWNED_PART: f64 = 0.33;
/// So many tables and processes are considered as the owner.
pub const CANDIDATES: usize = 8;
const PARTS: usize = 3;

fn look(case: Case) -> Vec<Found> {
    let found = |ranking: &MemoryRanking| {
        let total =
            ranking.kind("total").filter(|total| keeps_growing(case, ranking.trace, total))?;
        Some(describe(case, total, ranking))
    };
    case.memory.ranked(case.traces, CANDIDATES).iter().filter_map(found).collect()
}

/// Whether a node's memory is a finding. A big heap takes its room in a few large steps, so it is enough that what
/// it holds grows steadily.
pub fn keeps_growing(case: Case, trace: u64, total: &TimeSeries) -> bool {
    let least = growth_of_a_finding(total);
    let has_a_growing_heap = || most_grown(case, trace).is_some_and(|(_, grown)| grown >= least);
    total.whole.growth() >= least && (rises_steadily(total) || has_a_growing_heap())
}

/// The fewest bytes by which this node has to grow.
pub fn growth_of_a_finding(total: &TimeSeries) -> i64 {
    LEAST_GROWTH.max((LEAST_PART * total.whole.first as f64) as i64)
}

/// The growth from the first third of the trace to the second, and from that to the last. Garbage comes and goes,
/// so this goes by the lowest reading in each.
pub fn rises(series: &TimeSeries) -> Option<[i64; 2]> {
    let count = series.points.len();
    let third = |part: usize| &series.points[part * count / PARTS..(part + 1) * count / PARTS];
    let [first, middle, last] =
        [0, 1, 2].map(|part| third(part).iter().map(|(_, gauge)| gauge.min).min());
    Some([middle? - first?, last? - middle?])
}

/// One step up, as when load begins, is not enough.
pub fn rises_steadily(series: &TimeSeries) -> bool {
    rises(series).is_some_and(|[early, late]| early.min(late) >= series.whole.growth() / 10)
}

/// Memory that has doubled weighs more than the code that fills it.
fn weight(total: &TimeSeries) -> f64 {
    0.64 + 0.27 * ratio(total.whole.growth(), total.whole.first).min(1.0)
}

fn describe(case: Case, total: &TimeSeries, ranking: &MemoryRanking) -> Found {
    let tables = ranking.tables.iter().map(|NamedTable { name, owner, memory: table }| {
        let text = format!("the ETS table {name} of {owner}, with {:+} rows", table.rows.growth());
        (table.bytes.whole.growth(), name.clone(), text)
    });
    let processes = ranking
        .processes
        .iter()
        .map(|(name, process)| (process.growth(), name.clone(), format!("the process {name}")));
    let owner = tables
        .chain(processes)
        .max()
        .filter(|(grown, ..)| ratio(*grown, total.whole.growth()) >= OWNED_PART);
    let kinds = ranking.kinds.iter().filter(|(kind, _)| !matches!(*kind, "total" | "system"));
    let kind = kinds
        .map(|(kind, series)| {
            (
                series.whole.growth(),
                kind.to_string(),
                format!("`{kind}` memory, of no one table or process"),
            )
        })
        .max();
    let (part, subject, holder) = owner
        .or(kind)
        .unwrap_or_else(|| (total.whole.growth(), "total".into(), "no known owner".into()));
    let (from, to, time) =
        (bytes(total.whole.first), bytes(total.whole.last), duration(case.nanoseconds()));
    let text = format!(
        "The memory of {} grew from {from} to {to} in {time}. {} is in {holder}",
        ranking.node,
        growth(part)
    );
    let flags = "--sample-memory 1s --sample-processes 1s --events gc --max-time 1m \
        -o growth.ftr && ferrotrace memory growth.ftr";
    let next = on_node(case, Some(ranking.trace), "record", flags);
    Found::new(weight(total), subject, text, next)
        .about([Topic::Memory])
        .explaining([Topic::Memory])
}
