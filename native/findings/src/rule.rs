//! What a rule is, and the kinds of evidence that it can declare.

use ferrotrace_format::records::SchedulerKind;
use ferrotrace_format::{Kind, Meta};
pub use ferrotrace_text::units::each_second;
use serde::Serialize;

use crate::case::Case;
pub use crate::case::ratio;
use crate::found::Found;

/// On a node that is mostly idle a few samples stand for much time, and prove nothing.
pub const LEAST_SAMPLES: i64 = 15;
/// With fewer readings than this, growth cannot be told from one step up.
pub const LEAST_READINGS: usize = 3;

/// How to look for one kind of finding.
pub struct Rule {
    /// The name of its findings in JSON.
    pub kind: &'static str,
    /// The faults that it finds, to follow "This trace could not have shown".
    pub looks_for: &'static str,
    /// It runs if the trace has any of these. If not, the user is told how to record the first.
    pub needs: &'static [Need],
    pub look: fn(Case) -> Vec<Found>,
}

/// What may be wrong, but would take a longer trace to be a finding.
#[derive(Serialize)]
pub struct Doubt {
    /// The evidence, in figures.
    pub text: String,
    /// A command that would settle it.
    pub next: String,
}

/// A kind of evidence.
#[derive(Clone, Copy)]
pub enum Need {
    /// CPU samples that have stacks.
    CpuStacks,
    /// Timed calls, with the events that tell their running from their waiting.
    RunningCalls,
    /// The durations of calls, recorded or counted.
    Durations,
    /// The events of garbage collections.
    Collections,
    /// Enough samples of the processes to see one change.
    ProcessSamples,
    /// Enough looks at the kinds of process, and at where they wait.
    Waits,
    /// The levels against their limits.
    Levels,
    /// How busy the schedulers were.
    SchedulerLoad,
    /// Enough samples of the node's memory to see it grow.
    MemorySamples,
    /// The counts of `telemetry`'s spans.
    Spans,
    /// Followed requests.
    Requests,
    /// Exits with their reasons, the log, or requests that raised.
    Failures,
}

impl Need {
    /// The flags of `ferrotrace record` that give it.
    pub fn flags(self) -> &'static str {
        match self {
            Need::CpuStacks => "--sample-cpu",
            Need::RunningCalls => "--call-tree --events running",
            Need::Durations => "'SPEC -> duration'",
            Need::Collections => "--events gc",
            Need::ProcessSamples | Need::SchedulerLoad | Need::Waits | Need::Levels => {
                "--sample-processes 1s"
            }
            Need::MemorySamples => "--sample-memory 1s",
            Need::Spans => "--spans",
            Need::Requests => "--follow-entry SPEC",
            Need::Failures => "--events procs,receive,log",
        }
    }

    /// Whether the trace was looking for it, and there was none to be had, as on an idle node.
    pub fn was_sought(self, case: Case) -> bool {
        let is_sampling = case.traces.metas.iter().any(|meta| meta.option("sample_cpu").is_some());
        matches!(self, Need::CpuStacks) && is_sampling && case.samples.estimated.is_empty()
    }

    pub fn is_met(self, case: Case) -> bool {
        let mut loads = case.processes.by_trace.values();
        match self {
            Need::CpuStacks => case.samples.total.samples > 0 && case.samples.estimated.is_empty(),
            Need::RunningCalls => {
                case.profile.observer.is_timed() && case.profile.has_seen(Kind::Out)
            }
            Need::Durations => {
                case.profile.observer.rows.iter().any(|row| row.percentile(0.5).is_some())
                    || case.statistics.rows().iter().any(|row| !row.tally.durations.is_empty())
            }
            Need::Collections => !case.collections.0.is_empty(),
            Need::ProcessSamples => loads.any(|load| load.times.samples >= LEAST_READINGS as u64),
            Need::Waits => {
                case.waits.by_trace.values().any(|looks| looks.0.len() >= LEAST_READINGS)
            }
            Need::Levels => !case.evidence.levels.by_trace.is_empty(),
            Need::SchedulerLoad => loads.any(|load| load.busy(SchedulerKind::Normal).is_some()),
            Need::MemorySamples => {
                let mut totals =
                    case.memory.by_trace.values().filter_map(|memory| memory.kinds.get("total"));
                totals.any(|total| total.points.len() >= LEAST_READINGS)
            }
            Need::Spans => case.spans.were_counted(),
            Need::Requests => case.followed.count > 0,
            Need::Failures => could_show_failures(case),
        }
    }
}

fn could_show_failures(case: Case) -> bool {
    let has_reasons =
        |meta: &Meta| case.profile.has_seen(Kind::Exit) && meta.option("detail") != Some("minimal");
    // A healthy node logs nothing, so only the header can tell.
    let has_log = |meta: &Meta| meta.option("events").is_some_and(|events| events.contains("log"));
    case.traces.metas.iter().any(|meta| has_reasons(meta) || has_log(meta))
        || !case.crashes.all.is_empty()
        || case.followed.failed.is_some()
}

/// `41%`.
pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}
