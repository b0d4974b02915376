//! The places in the program at which most processes wait.

use ferrotrace_analysis::samples::{Activity, Crowd};
use ferrotrace_findings::Case;
use ferrotrace_findings::scene::{Scene, telling_frames};
use ferrotrace_format::records::{Wait, WaitRole};
use ferrotrace_text::family::family;
use ferrotrace_text::units::{duration, grouped};
use ferrotrace_text::{Column, cells, columns};
use serde::Serialize;

use crate::notes;

/// The processes of one kind at one place.
#[derive(Serialize)]
#[allow(missing_docs)]
pub struct WaitRow {
    /// How many there were on average.
    pub processes: f64,
    /// For how long each waits, if any was seen to go on.
    pub wait_ns: Option<i64>,
    pub kind: String,
    pub doing: String,
    /// The innermost frame of the program's own.
    pub place: String,
    /// One of them, and its stack.
    #[serde(skip)]
    pub example: Wait,
    /// These processes, the one that they wait for, and so on.
    #[serde(skip)]
    pub chain: Vec<Link>,
}

/// One step of a chain of waits.
#[derive(Clone)]
#[allow(missing_docs)]
pub struct Link {
    pub who: String,
    pub doing: String,
}

/// For a pool, it goes on to those that hold what the pool lends.
fn chain(scene: Scene, first: &Wait, count: i64) -> Vec<Link> {
    let many = |wait: &Wait, count| Link {
        who: match scene.kind(wait.kind.as_ref(), wait.pid.as_ref(), count) {
            kind if count > 1 => format!("{} × {kind}", grouped(count)),
            kind => kind,
        },
        doing: scene.doing(wait, count),
    };
    let one = |wait: &Wait| Link {
        who: wait.pid.as_ref().map_or(String::new(), |pid| scene.name(pid)),
        ..many(wait, 1)
    };
    let hops = Vec::from_iter(scene.hops(first));
    let holders = hops.last().filter(|last| last.idle).and_then(|pool| {
        let holder = scene.looks.holders(pool.pid.as_ref()?).usual()?;
        let link = many(holder, holder.holders);
        Some(Link { who: format!("its holders, {}", link.who), ..link })
    });
    [many(first, count)].into_iter().chain(hops.into_iter().map(one)).chain(holders).collect()
}

impl WaitRow {
    /// Whether it is of several processes.
    pub fn is_crowd(&self) -> bool {
        self.processes >= 2.0
    }
}

/// A row for each place in the program's own code, or else in a library's. The biggest is first. Processes that
/// are idle, wait for a client to connect, or wait for Ferrotrace itself have none.
pub fn wait_rows(case: Case) -> Vec<WaitRow> {
    let of_scene = |scene: Scene| {
        let is_shown = |wait: &Wait| {
            let is_at_rest = matches!(Activity::of(wait), Activity::Idle | Activity::Accept)
                || wait.stack.iter().any(|place| family(&place.function.module) == "ferrotrace");
            wait.role == Some(WaitRole::Group)
                && wait.is_waiting()
                && !is_at_rest
                && scene.depth(&wait.stack) > 0
        };
        let places = scene.looks.crowds(|wait| {
            let place = *telling_frames(&wait.stack, scene.traces).first()?;
            is_shown(wait).then_some((&wait.kind, place, wait.target()))
        });
        let row = |crowd: &Crowd| {
            let (usual, count) = (crowd.usual()?, crowd.usual_count());
            Some(WaitRow {
                example: usual.clone(),
                chain: chain(scene, usual, count),
                processes: crowd.mean(),
                wait_ns: crowd.mean_wait().filter(|_| count > 1),
                kind: scene.kind(usual.kind.as_ref(), usual.pid.as_ref(), count),
                doing: scene.action(usual, count),
                place: scene
                    .traces
                    .names()
                    .place(telling_frames(&usual.stack, scene.traces).first()?),
            })
        };
        Vec::from_iter(places.values().filter_map(row))
    };
    let mut rows = Vec::from_iter(case.scenes().flat_map(of_scene));
    rows.sort_by(|a, b| b.processes.total_cmp(&a.processes));
    rows
}

/// The first `limit` rows under a heading, or nothing if there is none.
pub fn wait_lines(rows: &[WaitRow], limit: usize) -> Vec<String> {
    let count = |row: &WaitRow| match row.processes {
        ..0.95 => format!("{:.1}", row.processes),
        _ => grouped(row.processes.round() as i64),
    };
    let all: [Column<WaitRow>; 3] = [
        (true, "waiting", &count),
        (true, "each for", &|row| row.wait_ns.map_or("-".into(), duration)),
        (true, "processes", &|row| format!("{} {} in {}", row.kind, row.doing, row.place)),
    ];
    if rows.is_empty() { Vec::new() } else { columns(&cells(&all, rows.iter().take(limit))) }
}

/// What the looks at the waits and the levels could not see.
pub fn wait_notes(case: Case) -> Vec<String> {
    let mut notes = Vec::from_iter(notes::of_outside(case.traces));
    for scene in case.scenes() {
        let node = scene.traces.meta(scene.trace).map_or("", |meta| meta.node());
        if let Some(sampled) = scene.looks.0.back().and_then(|look| look.sampled) {
            notes.push(format!(
                "the kinds and waits of {node} are estimated from {sampled} of its processes"
            ));
        }
        let levels = case.levels.by_trace.get(&scene.trace);
        if levels.is_some_and(|levels| levels.samples.iter().all(|one| one.descriptors.is_none())) {
            notes.push(format!(
                "the file descriptors of {node} could not be counted, which takes Linux's /proc"
            ));
        }
    }
    notes
}
