//! Says in sentences what is missing from a view.

use std::sync::Arc;

use ferrotrace_analysis::driver::{Losses, Reading};
use ferrotrace_analysis::replay::Caveats;
use ferrotrace_analysis::stacks::{StackTimes, Unit};
use ferrotrace_findings::Evidence;
use ferrotrace_format::Meta;
use ferrotrace_format::records::MutedCode;
use ferrotrace_text::NameFormatter;
use ferrotrace_text::units::{count, duration, listed};

/// How many of the muted functions a note names.
const NAMED: usize = 5;
/// From this percentage of late samples on, a note says so.
const NOTABLY_LATE: u8 = 10;
const OVERFLOWED: &str = "too many functions, processes or stacks: some are lumped or cut short";

/// The notes as lines under a table.
pub fn lines(notes: impl IntoIterator<Item = String>) -> Vec<String> {
    notes.into_iter().map(|note| format!("note: {note}")).collect()
}

/// What follows the name of a function, if some of its calls are missing.
pub fn mute_mark(is_muted: bool) -> &'static str {
    if is_muted { " [muted]" } else { "" }
}

/// Everything that was muted, by name.
pub fn muted(reading: &Reading) -> Vec<String> {
    muted_names(&reading.losses.muted.code, &reading.losses.muted.events, reading.names())
}

pub(crate) fn muted_names<'a>(
    code: impl IntoIterator<Item = &'a MutedCode>,
    events: impl IntoIterator<Item = &'a Arc<str>>,
    names: NameFormatter,
) -> Vec<String> {
    let name = |code: &MutedCode| match code {
        MutedCode::Module(module) => names.atom(module),
        MutedCode::Function(function) => names.mfa(function),
    };
    code.into_iter()
        .map(name)
        .chain(events.into_iter().map(|class| format!("{class} events")))
        .collect()
}

fn gaps(losses: &Losses) -> Option<String> {
    (losses.gaps > 0).then(|| {
        format!("{} dropped in {}", count(losses.dropped, "event"), count(losses.gaps, "gap"))
    })
}

fn endings(losses: &Losses) -> impl Iterator<Item = String> {
    losses.endings.iter().map(|why| format!("the trace ended early ({why})"))
}

/// One for each way in which events are missing.
pub fn losses(reading: &Reading) -> Vec<String> {
    let (losses @ &Losses { reloaded, updates, is_filtered, .. }, muted) =
        (reading.losses, muted(reading));
    let notes = [
        gaps(losses),
        (!muted.is_empty())
            .then(|| format!("muted for part of the trace: {}", listed(muted, NAMED))),
        (reloaded > 0).then(|| {
            format!("{} loaded during the trace and traced late", count(reloaded, "module"))
        }),
        is_filtered.then(|| "exported through filters, so events are missing".into()),
        (updates > 0).then(|| {
            format!("what is traced changed during the trace ({})", count(updates, "update"))
        }),
    ];
    notes.into_iter().flatten().chain(endings(losses)).collect()
}

/// The same, and one for each way in which the times of calls are.
pub fn of_calls(caveats: &Caveats, reading: &Reading) -> Vec<String> {
    let Caveats { unattributed, unknown_state, unfinished, untimed, overflowed, .. } = *caveats;
    let notes = [
        (unattributed > 0).then(|| {
            format!(
                "{} unknown, and given to no function: events are missing there",
                duration(unattributed)
            )
        }),
        (unknown_state > 0).then(|| {
            format!("{} in calls in an unknown state, running or waiting", duration(unknown_state))
        }),
        (unfinished > 0).then(|| {
            format!(
                "{} with no end in what was read, timed as far as seen",
                count(unfinished, "call")
            )
        }),
        (untimed > 0).then(|| {
            format!("{} not timed: that needs call_tree or '-> return'", count(untimed, "call"))
        }),
        overflowed.then(|| OVERFLOWED.into()),
    ];
    losses(reading).into_iter().chain(notes.into_iter().flatten()).collect()
}

/// For a view of CPU samples. What is missing of calls does not concern it.
pub fn of_samples(samples: &StackTimes, reading: &Reading) -> Vec<String> {
    let lost = gaps(reading.losses).into_iter().chain(endings(reading.losses));
    let late = reading
        .metas
        .iter()
        .filter_map(|meta| lateness(meta))
        .filter(|_| samples.unit == Unit::Cpu);
    estimates(samples)
        .chain(late)
        .chain(lost)
        .chain(samples.overflowed.then(|| OVERFLOWED.into()))
        .collect()
}

/// A sampler that runs outside the VM has to get a core first.
fn lateness(meta: &Meta) -> Option<String> {
    let percent: u8 = meta.end.as_ref()?.get("late_percent")?.parse().ok()?;
    (percent >= NOTABLY_LATE).then(|| {
        format!(
            "{percent}% of the samples waited over 1ms for a core, so work that comes in shorter bursts may get \
             too few of them"
        )
    })
}

/// What cannot be known of the VMs that were read from outside, if any was.
pub fn of_outside(reading: &Reading) -> Option<String> {
    let unknown = "read from outside the VM, so this cannot show ETS tables, sockets and ports, the log, \
        the node's total memory, or the size of waiting messages";
    reading.metas.iter().any(|meta| meta.is_from_outside()).then(|| unknown.into())
}

/// Why CPU time is only estimated, if it is.
pub(crate) fn estimates(samples: &StackTimes) -> impl Iterator<Item = String> {
    samples.estimated.iter().map(|why| {
        let reason = match &**why {
            "platform" => "stacks can be sampled only on Linux, on x86-64 and aarch64",
            "memory_unreadable" => "the OS refuses process_vm_readv, or has no /proc",
            "unknown_vm" => {
                "this VM has no JIT, or is laid out in a way that the sampler does not know"
            }
            "signal_taken" => "another library in the VM has the signal SIGURG",
            "no_timers" => "the OS refuses timer_create",
            other => other,
        };
        format!("CPU time is by process only, and estimated from reductions, because {reason}")
    })
}

/// For a report, which goes by both events and samples.
pub fn of_evidence(evidence: &Evidence, reading: &Reading) -> Vec<String> {
    losses(reading)
        .into_iter()
        .chain(estimates(&evidence.samples))
        .chain(of_outside(reading))
        .collect()
}
