//! Memory that keeps growing, with the table or process that holds it.

use ferrotrace_analysis::Series;
use ferrotrace_format::Meta;
use ferrotrace_views::memory::Report;
use ferrotrace_views::text::{bytes, duration, growth};

use super::commands::on_node;
use super::mailbox::is_backed_up;
use super::{Found, Rule, ratio};
use crate::Facts;

pub const RULE: Rule =
    Rule { kind: "memory", looks_for: "growing memory", needs: "--sample-memory 1s", look };

const LEAST_GROWTH: i64 = 8 << 20;
const LEAST_PART: f64 = 0.02;
/// A table or process is the owner if it has this part of the growth.
const OWNED_PART: f64 = 0.33;
const PARTS: usize = 3;

fn look(facts: Facts) -> Option<Vec<Found>> {
    let (mut has_samples, mut found) = (false, Vec::new());
    for (&trace, memory) in &facts.survey.memories.by_trace {
        let total = memory.kinds.get("total").filter(|total| total.points.len() >= PARTS);
        let Some((total, meta)) = total.zip(facts.meta(trace)) else { continue };
        has_samples = true;
        if keeps_growing(total) {
            found.push(describe(
                facts,
                meta,
                total,
                &Report::new(memory, meta, facts.survey.syntax, 8, None),
            ));
        }
    }
    has_samples.then_some(found)
}

/// Whether a node's memory is a finding.
pub fn keeps_growing(total: &Series) -> bool {
    total.whole.growth() >= growth_of_a_finding(total) && rises_steadily(total)
}

/// The fewest bytes by which this node has to grow.
pub fn growth_of_a_finding(total: &Series) -> i64 {
    LEAST_GROWTH.max((LEAST_PART * total.whole.first as f64) as i64)
}

/// Garbage comes and goes, so this goes by the lowest reading in each third of the trace. One step up, as
/// when load begins, is not enough.
pub fn rises_steadily(series: &Series) -> bool {
    let count = series.points.len();
    let third = |part: usize| &series.points[part * count / PARTS..(part + 1) * count / PARTS];
    let [first, middle, last] =
        [0, 1, 2].map(|part| third(part).iter().map(|(_, gauge)| gauge.min).min().unwrap_or(0));
    count >= PARTS && (middle - first).min(last - middle) >= series.whole.growth() / 10
}

/// Memory that has doubled weighs more than the code that fills it, unless it is a mailbox's.
fn weight(facts: Facts, meta: &Meta, total: &Series) -> f64 {
    let load = facts.replay().leaders.0.get(&meta.identity);
    let has_backlog =
        load.is_some_and(|load| load.leaders.values().any(|leader| is_backed_up(leader, load)));
    if has_backlog {
        0.64
    } else {
        0.64 + 0.27 * ratio(total.whole.growth(), total.whole.first).min(1.0)
    }
}

fn describe(facts: Facts, meta: &Meta, total: &Series, report: &Report) -> Found {
    let tables = report.tables.iter().map(|(name, owner, table)| {
        let text = format!("the ETS table {name} of {owner}, with {:+} rows", table.rows.growth());
        (table.bytes.whole.growth(), name.clone(), text)
    });
    let processes = report
        .processes
        .iter()
        .map(|(name, process)| (process.growth(), name.clone(), format!("the process {name}")));
    let owner = tables
        .chain(processes)
        .max()
        .filter(|(grown, ..)| ratio(*grown, total.whole.growth()) >= OWNED_PART);
    let kinds = report.kinds.iter().filter(|(kind, _)| !matches!(*kind, "total" | "system"));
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
        (bytes(total.whole.first), bytes(total.whole.last), duration(facts.nanoseconds()));
    let text = format!(
        "The memory of {} grew from {from} to {to} in {time}. {} is in {holder}",
        meta.node(),
        growth(part)
    );
    let flags = "--sample-memory 1s --sample-processes 1s --events gc --max-time 1m \
        -o growth.ftr && ferrotrace memory growth.ftr";
    Found {
        weight: weight(facts, meta, total),
        subject,
        text,
        next: on_node(facts, Some(meta.identity), "record", flags),
    }
}
