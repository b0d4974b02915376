//! Says in words what one of Ferrotrace's own records is.

use std::sync::Arc;

use ferrotrace_analysis::samples::Statistics;
use ferrotrace_analysis::stacks::StackFrame;
use ferrotrace_format::Term;
use ferrotrace_format::records::{CpuSample, Firing, KindReading, Mute, StackTrace};
use ferrotrace_format::{Id, Parts, Record};
use ferrotrace_text::units::{count, duration, listed};
use ferrotrace_text::{EventFormatter, NameFormatter};

use crate::notes;
use crate::tables::{StatsOrder, StatsTable};

/// How many muted functions a line names.
const NAMED: usize = 8;
const STATS_ROWS: usize = 20;
const SAMPLED_FRAMES: usize = 4;

/// The record's line, and those that go below it. One that has no words is written as its name and its term.
pub(super) fn describe_record(
    formatter: EventFormatter,
    name: &str,
    parts: &Parts,
) -> (String, Vec<String>) {
    let record = parts.record();
    let mut text = record.as_ref().and_then(|record| record_text(formatter, record));
    let below = match &record {
        Some(Record::Stats(interval)) => {
            let mut statistics = Statistics::default();
            statistics.add_interval(interval, 0);
            let table = StatsTable::new(&statistics, StatsOrder::Calls, formatter);
            text = Some(table.heading(STATS_ROWS));
            table.lines(STATS_ROWS)
        }
        Some(Record::Stack(StackTrace { stack: Some(stack), .. })) => formatter.stack(stack),
        _ => Vec::new(),
    };
    let text = text.unwrap_or_else(|| format!("{name} {}", formatter.term(&parts.message)));
    (format!("ferrotrace: {text}"), below)
}

/// What a record says. `None` if its term says that best.
pub fn record_text(formatter: EventFormatter, record: &Record) -> Option<String> {
    let names = formatter.names();
    let pid = |pid: &Option<Arc<Id>>| pid.as_ref().map(|id| names.id(id));
    Some(match record {
        Record::Gap(gap) => format!("dropped {} ({})", count(gap.count as u64, "event"), gap.cause),
        Record::Muted(mute) if mute.is_of_results() => {
            format!(
                "no longer traces the results of {}, of which too many were pending",
                muted(mute, names)
            )
        }
        Record::Muted(mute) => format!("muted {} to stay within the budget", muted(mute, names)),
        Record::Unmuted(mute) => format!("traces {} again", muted(mute, names)),
        Record::Reloaded(reload) => {
            format!("now tracing the newly loaded {}", names.atom(&reload.module))
        }
        Record::Updated(update) => format!("updated {}", formatter.term(update.changes.as_ref()?)),
        Record::Trigger(Firing { trigger, on, pid: process, value }) => {
            let place = pid(process).map(|pid| format!(" in {pid}")).unwrap_or_default();
            let value = value.map(|value| format!(" {value}")).unwrap_or_default();
            format!("trigger {trigger} fired on {on}{value}{place}")
        }
        Record::Memory(sample) => format!("memory {} bytes", sample.kind("total")?),
        Record::Stack(trace) => format!("stack of {}", pid(&trace.pid)?),
        Record::Cpu(sample) => cpu_sample(sample, names),
        Record::Held(held) => {
            let function = names.mfa(&held.stack.first()?.function);
            format!(
                "{} has held a scheduler for {} in {function}",
                pid(&held.pid)?,
                duration(held.ns)
            )
        }
        Record::Processes(sample) => {
            format!("measured {} of {} processes", sample.scanned, sample.total)
        }
        Record::Kinds(sample) => {
            let kind = |one: &KindReading| {
                Some(format!("{} × {}", one.count, names.kind(one.kind.as_ref()?)))
            };
            format!("kinds: {}", listed(sample.kinds.iter().filter_map(kind), SAMPLED_FRAMES))
        }
        Record::Waits(wait) => {
            let frames = Vec::from_iter(
                wait.stack.iter().take(SAMPLED_FRAMES).map(|place| names.place(place)),
            );
            let (kind, on) =
                (names.kind(wait.kind.as_ref()?), pid(&wait.on).map(|on| format!(" for {on}")));
            format!(
                "{} × {kind} {}{} in {}",
                wait.count,
                wait.status,
                on.unwrap_or_default(),
                frames.join(" < ")
            )
        }
        Record::Request(notice) => format!("follows a request of {}", pid(&notice.pid)?),
        Record::RequestCut(notice) => {
            format!("cut the request of {} short ({})", pid(&notice.pid)?, notice.cause)
        }
        Record::RequestEnd(notice) => format!("the request of {} is over", pid(&notice.pid)?),
        _ => return None,
    })
}

/// Its time, its process, and its innermost frames.
fn cpu_sample(sample: &CpuSample, names: NameFormatter) -> String {
    let stack = StackFrame::stack_of(sample);
    let frames =
        Vec::from_iter(stack.iter().rev().take(SAMPLED_FRAMES).map(|frame| frame.name(names)));
    let process = sample.pid.as_ref().map(|id| names.process(id) + " ").unwrap_or_default();
    format!("cpu {} {process}{}", duration(sample.ns), frames.join(" < "))
}

/// The first few of the functions, modules and classes of events.
fn muted(mute: &Mute, names: NameFormatter) -> String {
    listed(notes::muted_names(&mute.functions, &mute.events, names), NAMED)
}

/// The line for how often a function was called, or an event with a tag came.
pub fn total_text(formatter: EventFormatter, counted: &Term, count: u64) -> String {
    let name = counted.as_atom().map_or_else(|| formatter.function(counted), String::from);
    format!("{count:>12} {name}")
}
