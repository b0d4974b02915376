//! Binaries that are kept alive for nothing: by processes that do not collect their garbage, or by the slices in
//! a table. These are findings of the kind `leak`.

use ferrotrace_analysis::samples::{Levels, NamedTable};
use ferrotrace_format::records::WaitRole;
use ferrotrace_text::units::{bytes, duration};

use super::memory::CANDIDATES;
use crate::case::Case;
use crate::commands::on_node;
use crate::found::{Found, Topic};
use crate::rule::ratio;
use crate::scene::{Scene, processes};

/// Binaries that grow are a leak from the first size on, and those of idle processes from the second.
const MANY: i64 = 32 << 20;
const VERY_MANY: i64 = 100 << 20;
const LEAST_GROWTH: i64 = 1 << 20;
/// A table's slices keep so many times what they show.
const SLICED: i64 = 10;

fn found(case: Case, trace: u64, subject: String, text: String) -> Found {
    let flags = "--sample-memory 1s --sample-processes 1s --max-time 1m -o growth.ftr && ferrotrace memory growth.ftr";
    Found::new(0.8, subject, text, on_node(case, Some(trace), "record", flags))
        .explaining([Topic::Memory, Topic::OwnedMemory])
}

/// A kind counts a binary for each of its references, so it has no more than the node has.
pub fn in_processes(case: Case, scene: Scene, levels: &Levels) -> Vec<Found> {
    let memory = case.evidence.memory.by_trace.get(&scene.trace);
    let Some(of_node) =
        memory.and_then(|memory| memory.kinds.get("binary")).map(|series| series.whole)
    else {
        return Vec::new();
    };
    let mut all = Vec::new();
    for (kind, history) in levels.current_kinds() {
        let Some(last) = history.last().filter(|last| 2 * last.binaries >= of_node.last) else {
            continue;
        };
        let rise = history.rise(|reading| Some(reading.binaries));
        let rise = rise.filter(|rise| {
            rise.growth.min(2 * of_node.growth()) >= LEAST_GROWTH.max(rise.growth / 2)
        });
        let (held, is_idle) = (
            last.binaries.min(of_node.last),
            ratio(last.still_ns, scene.looks.nanoseconds()) >= 0.9,
        );
        let course = match rise {
            Some(rise) if held >= MANY => {
                let rate = rise.rate().min(of_node.growth() as f64 * 1e9 / rise.nanoseconds as f64);
                format!("{} more each second", bytes(rate as i64))
            }
            None if held >= VERY_MANY && is_idle => {
                format!("and has done nothing for {}", duration(last.still_ns))
            }
            _ => continue,
        };
        let name = scene.kind(Some(kind), last.pid.as_ref(), last.count);
        let who = if last.count == 1 {
            name.clone()
        } else {
            format!("The kind {name}, with {},", processes(last.count))
        };
        let text = format!("{who} keeps {} of binaries alive, {course}", bytes(held));
        let groups = scene
            .looks
            .crowd(|wait| wait.role == Some(WaitRole::Group) && wait.kind.as_ref() == Some(kind));
        let place = groups.usual().map(|usual| {
            format!(
                "{} {}",
                if last.count == 1 { "It" } else { "They" },
                scene.doing(usual, last.count)
            )
        });
        let why = "A binary is freed only once the process that had it collects its garbage".into();
        let about =
            last.pid.clone().map(Topic::Backlog).into_iter().chain([Topic::Kind(kind.clone())]);
        all.push(
            Found { weight: 0.65, ..found(case, scene.trace, name, text) }
                .and(place)
                .and([why])
                .about(about),
        );
    }
    all
}

pub fn in_tables(case: Case) -> Vec<Found> {
    let mut all = Vec::new();
    for ranking in case.memory.ranked(case.traces, 4 * CANDIDATES) {
        for NamedTable { name, owner, memory: table } in &ranking.tables {
            let kept = table.binaries.last;
            let Some(shown) = table.shown.filter(|&shown| kept >= MANY && kept / SLICED >= shown)
            else {
                continue;
            };
            let text = format!(
                "The ETS table {name} of {owner} keeps {} of binaries alive, where its rows have only about {} of them",
                bytes(kept),
                bytes(shown)
            );
            let why = "They are slices, and each keeps the whole binary that it is from. binary:copy/1 would free the rest";
            all.push(found(case, ranking.trace, name.clone(), text).and([why.into()]));
        }
    }
    all
}
