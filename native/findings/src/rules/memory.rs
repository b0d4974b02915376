//! Memory that keeps growing, with the table or process that holds it.

use ferrotrace_analysis::samples::{MemoryRanking, NamedProcess, NamedTable, TimeSeries};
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

/// What holds a part of the growth.
struct Holder {
    growth: i64,
    subject: String,
    /// As a sentence names it.
    text: String,
    topics: Vec<Topic>,
}

/// The table or process that has grown most, if that is much of the node's growth.
fn owner(total: &TimeSeries, ranking: &MemoryRanking) -> Option<Holder> {
    let tables = ranking.tables.iter().map(|NamedTable { name, owner, memory }| Holder {
        growth: memory.bytes.whole.growth(),
        subject: name.clone(),
        text: format!("the ETS table {name} of {owner}, with {:+} rows", memory.rows.growth()),
        topics: vec![Topic::OwnedMemory],
    });
    let processes = ranking.processes.iter().map(|NamedProcess { id, name, memory }| Holder {
        growth: memory.growth(),
        subject: name.clone(),
        text: format!("the process {name}"),
        topics: vec![Topic::OwnedMemory, Topic::Backlog(id.clone())],
    });
    let most = tables.chain(processes).max_by_key(|holder| holder.growth);
    most.filter(|holder| ratio(holder.growth, total.whole.growth()) >= OWNED_PART)
}

/// The kind of memory that has grown most, which the ranking has first.
fn kind(total: &TimeSeries, ranking: &MemoryRanking) -> Holder {
    let holder = |series: &TimeSeries, subject: &str, text| Holder {
        growth: series.whole.growth(),
        subject: subject.into(),
        text,
        topics: vec![Topic::Memory],
    };
    match ranking.kinds.iter().find(|(kind, _)| !matches!(*kind, "total" | "system")) {
        Some((kind, series)) => {
            holder(series, kind, format!("`{kind}` memory, of no one table or process"))
        }
        None => holder(total, "total", "no known owner".into()),
    }
}

fn describe(case: Case, total: &TimeSeries, ranking: &MemoryRanking) -> Found {
    let holder = owner(total, ranking).unwrap_or_else(|| kind(total, ranking));
    let (from, to, time) =
        (bytes(total.whole.first), bytes(total.whole.last), duration(case.nanoseconds()));
    let text = format!(
        "The memory of {} grew from {from} to {to} in {time}. {} is in {}",
        ranking.node,
        growth(holder.growth),
        holder.text
    );
    let flags = "--sample-memory 1s --sample-processes 1s --events gc --max-time 1m \
        -o growth.ftr && ferrotrace memory growth.ftr";
    let next = on_node(case, Some(ranking.trace), "record", flags);
    Found::new(weight(total), holder.subject, text, next)
        .about(holder.topics)
        .explaining([Topic::Memory])
}
