//! The live view's tables of what the node does: functions, applications, waits and spans.

use std::collections::BTreeMap;

use ferrotrace_analysis::calls::By;
use ferrotrace_analysis::samples::SpanTotal;
use ferrotrace_analysis::stacks::StackFrame;
use ferrotrace_findings::Case;
use ferrotrace_format::records::ProcessKind;
use ferrotrace_text::family::family;
use ferrotrace_text::units::{bytes, duration, each_second, grouped};

use super::table::{Figure, Row, Table};
use crate::tables::{
    CpuKey, CpuRow, CpuTable, Grouping, Link, Selection, SpanRow, WaitRow, wait_rows,
};

const NO_SAMPLES: &str = "No CPU sample has come in this window.";
const CALLERS: usize = 10;

pub(super) fn functions(case: Case) -> Table {
    let (names, whole) = (case.traces.names(), case.nanoseconds());
    let table = |by| {
        CpuTable::new(&case.evidence.samples, Grouping::By(by), &Selection::default(), case.traces)
    };
    let (functions, mut callers) = (table(By::Function), BTreeMap::<_, Vec<String>>::new());
    for edge in &table(By::Edge).rows {
        if let CpuKey::Edge { caller: Some(caller), callee } = edge.key {
            let share = Figure::share(edge.total.nanoseconds, whole).text;
            callers
                .entry(callee)
                .or_default()
                .push(format!("{share:>7} from {}", caller.name(names)));
        }
    }
    let row = |row: &CpuRow| {
        let function = if let CpuKey::Frame(frame) = row.key { frame.function() } else { None };
        let callers = function.and_then(|function| callers.get(function));
        Row {
            figures: [row.own.nanoseconds, row.total.nanoseconds, row.gc]
                .map(|time| Figure::share(time, whole))
                .into(),
            name: functions.label(row),
            details: callers.into_iter().flatten().take(CALLERS).cloned().collect(),
            ..Row::default()
        }
    };
    Table {
        headings: &["own cpu", "total", "gc", "function"],
        rows: functions.rows.iter().map(row).collect(),
        when_empty: NO_SAMPLES,
    }
}

/// A sample counts for the nearest code that is not OTP's or a language's, and a process for the code that it began with.
pub(super) fn applications(case: Case) -> Table {
    let mut all = BTreeMap::<&str, [i64; 3]>::new();
    let origins = case.traces.origins;
    let name = |function| {
        if origins.is_platform(function) { "(OTP and the VM)" } else { family(&function.module) }
    };
    for entry in
        case.evidence.samples.entries().filter(|entry| entry.stack != [&StackFrame::WaitingForWork])
    {
        let nearest =
            origins.nearest(entry.stack.iter().rev().filter_map(|frame| frame.function()));
        all.entry(nearest.map_or("(OTP and the VM)", name)).or_default()[0] +=
            entry.weight.nanoseconds;
    }
    for (kind, history) in
        case.evidence.levels.by_trace.values().flat_map(|levels| levels.current_kinds())
    {
        let application = match kind {
            ProcessKind::Function(function) => name(function),
            _ => "(named or labelled processes)",
        };
        if let Some(reading) = history.last() {
            let [_, memory, count] = all.entry(application).or_default();
            (*memory, *count) =
                (memory.saturating_add(reading.memory), count.saturating_add(reading.count));
        }
    }
    let row = |(name, [cpu, memory, count]): (&str, [i64; 3])| Row {
        figures: vec![
            Figure::share(cpu, case.nanoseconds()),
            Figure::or_dash(memory, bytes),
            Figure::or_dash(count, grouped),
        ],
        name: name.trim_start_matches("Elixir.").into(),
        ..Row::default()
    };
    let headings = &["cpu", "memory", "processes", "application"];
    Table { headings, rows: all.into_iter().map(row).collect(), when_empty: NO_SAMPLES }
}

pub(super) fn waits(case: Case) -> Table {
    let names = case.traces.names();
    let row = |row: WaitRow| {
        let link = |(depth, Link { who, doing }): (usize, &Link)| {
            format!(
                "{}{who} {doing}",
                if depth == 0 { String::new() } else { "  ".repeat(depth - 1) + "└ " }
            )
        };
        let kind = row.example.kind.as_ref().map_or(row.kind.clone(), |kind| names.kind(kind));
        Row {
            figures: vec![
                Figure { value: row.processes, text: each_second(row.processes) },
                Figure::or_dash(row.wait_ns.unwrap_or(0), duration),
            ],
            name: format!("{kind} in {}", row.place),
            remark: format!(": {}", row.doing),
            details: row.chain.iter().enumerate().map(link).collect(),
            process: row.example.pid,
        }
    };
    let when_empty = "No process waits in the middle of its work.";
    Table {
        headings: &["waiting", "each for", "who waits for what"],
        rows: wait_rows(case).into_iter().map(row).collect(),
        when_empty,
    }
}

pub(super) fn spans(case: Case) -> Table {
    let spans = &case.evidence.spans;
    let row = |total: &SpanTotal| {
        let row = SpanRow::new(total, case.traces.names());
        let rate = spans.rate(row.calls);
        let queued = row.queued_ns.map(|time| format!("Queued for {} in all", duration(time)));
        let error = total
            .error
            .as_ref()
            .map(|error| format!("The last error was {}", case.traces.names().error(error)));
        let counted = format!(
            "{} of the kind {}, the slowest {}",
            grouped(row.calls as i64),
            row.kind,
            duration(row.max_ns as i64)
        );
        Row {
            figures: vec![
                Figure::new(row.total_ns, duration),
                Figure { value: rate, text: each_second(rate) },
                Figure::or_dash(row.errors as i64, grouped),
                Figure::new(row.p50_ns, duration),
                Figure::new(row.p99_ns, duration),
            ],
            name: row.name,
            details: [counted].into_iter().chain(queued).chain(error).collect(),
            ..Row::default()
        }
    };
    let when_empty = "No span of telemetry's has been counted in this window.";
    Table {
        headings: &["total", "per s", "errors", "p50", "p99", "span"],
        rows: spans.rows().into_iter().map(row).collect(),
        when_empty,
    }
}
