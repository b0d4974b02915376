//! An ETS table or a process that grows steadily, but by too little for a finding. A cache that is still filling
//! looks the same, so this is only a doubt, with the command that would settle it.

use ferrotrace_analysis::samples::{MemoryRanking, NamedTable, TableMemory, TimeSeries};
use ferrotrace_text::family::Origin;
use ferrotrace_text::units::{bytes, duration, growth};

use super::heap::most_grown;
use super::memory::{CANDIDATES, growth_of_a_finding, keeps_growing, rises, rises_steadily};
use crate::case::Case;
use crate::commands::on_node;
use crate::rule::{Doubt, ratio};
use crate::scene::processes;

const BIG: i64 = 8 << 20;
const LEAST_GROWTH: i64 = 64 << 10;
const MINUTE: i64 = 60_000_000_000;
/// A table is of no concern if it would take longer than this to become a finding.
const MOST_MINUTES: f64 = 60.0;
/// The longer look is this many times as long as the growth needs.
const MARGIN: f64 = 1.5;

/// What has grown: its name, its bytes, and the words for both.
type Growth = (String, i64, String);

/// At most one for each node, and none for a node whose growth is a finding, or for the subject of one.
pub fn doubts(case: Case, is_told: impl Fn(&str) -> bool) -> Vec<Doubt> {
    let doubt = |ranking: &MemoryRanking| {
        let total =
            ranking.kind("total").filter(|total| !keeps_growing(case, ranking.trace, total))?;
        let all = [table(case, ranking), heap(case, ranking.trace)].into_iter().flatten();
        let (_, grown, what) =
            all.max_by_key(|&(_, grown, _)| grown).filter(|(name, ..)| !is_told(name))?;
        describe(case, ranking.trace, total, grown, &what)
    };
    case.memory.ranked(case.traces, CANDIDATES).iter().filter_map(doubt).collect()
}

/// One that grows ever more slowly is filling up. OTP's own small tables, as Mnesia's of its transactions, are
/// emptied from time to time.
fn table(case: Case, ranking: &MemoryRanking) -> Option<Growth> {
    let is_of_otp = |table: &TableMemory| {
        let call =
            || case.traces.meta(ranking.trace)?.process(table.owner.as_ref()?, "initial_call");
        let module =
            call().and_then(|call| call.split(':').next()).filter(|&module| module != "erlang");
        table.bytes.whole.last < BIG
            && module.is_some_and(|module| case.traces.origins.of(module) == Origin::Platform)
    };
    let keeps_its_pace =
        |series: &TimeSeries| rises(series).is_some_and(|[early, late]| 3 * late >= 2 * early);
    let NamedTable { name, owner, memory: table } = (ranking.tables.iter())
        .filter(|table| table.memory.rows.growth() > 0 && rises_steadily(&table.memory.bytes))
        .filter(|table| keeps_its_pace(&table.memory.bytes) && !is_of_otp(table.memory))
        .max_by_key(|table| table.memory.bytes.whole.growth())?;
    let (grown, rows) = (table.bytes.whole.growth(), table.rows.growth());
    let what = format!(
        "the ETS table {name} of {owner} grew steadily, by {} and {rows:+} rows",
        growth(grown)
    );
    Some((name.clone(), grown, what))
}

fn heap(case: Case, trace: u64) -> Option<Growth> {
    let scene = case.scenes().find(|scene| scene.trace == trace)?;
    let (last, grown) = most_grown(case, trace)?;
    let name = scene.kind(last.kind.as_ref(), last.pid.as_ref(), last.count);
    let whose = match last.count {
        1 => format!("heap of {name}"),
        count => format!("heaps of {} of {name}", processes(count)),
    };
    let what = format!(
        "the {whose} grew steadily, also through garbage collections, by {}",
        growth(grown)
    );
    Some((name, grown, what))
}

fn describe(case: Case, trace: u64, total: &TimeSeries, grown: i64, what: &str) -> Option<Doubt> {
    let a_minute = grown as f64 * ratio(MINUTE, case.nanoseconds());
    let minutes = growth_of_a_finding(total) as f64 / a_minute;
    if grown < LEAST_GROWTH || minutes > MOST_MINUTES {
        return None;
    }
    let text = format!(
        "{what} in {}. That would be {} in an hour, unless it is a cache that is still filling",
        duration(case.nanoseconds()),
        bytes((60.0 * a_minute) as i64)
    );
    let longer = MARGIN * minutes.max(ratio(case.nanoseconds(), MINUTE));
    let flags = format!("--max-time {}m", longer.ceil());
    Some(Doubt { text, next: on_node(case, Some(trace), "profile", &flags) })
}
