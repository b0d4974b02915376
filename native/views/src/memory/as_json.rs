//! A memory report as JSON, in bytes.

use serde_json::{Value, json};

use super::report::Report;
use crate::json::{gauge, object};
use crate::text::harmless;

/// One trace's report.
pub fn as_json(report: &Report) -> Value {
    let names = Vec::from_iter(report.kinds.iter().map(|(kind, _)| *kind));
    let intervals = report.intervals(&names).into_iter().map(|(offset, gauges)| {
        let kinds = names.iter().zip(&gauges).map(|(kind, one)| (harmless(kind), gauge(one)));
        json!({"offset_ns": offset, "samples": gauges[0].samples, "kinds": object(kinds)})
    });
    let kinds = report
        .kinds
        .iter()
        .map(|(kind, series)| json!({"name": harmless(kind), "bytes": gauge(&series.whole)}));
    let allocators = report.allocators.iter().map(|(name, allocator)| {
        json!({
            "name": harmless(name),
            "blocks": gauge(&allocator.blocks),
            "block_bytes": gauge(&allocator.block_bytes),
            "carriers": gauge(&allocator.carriers),
            "carrier_bytes": gauge(&allocator.carrier_bytes),
            "allocs": allocator.allocs.growth(),
            "frees": allocator.frees.growth(),
            "reallocs": allocator.reallocs.growth(),
        })
    });
    let tables = report.tables.iter().map(|(name, owner, table)| {
        json!({
            "name": harmless(name),
            "owner": harmless(owner),
            "bytes": gauge(&table.bytes.whole),
            "binaries": gauge(&table.binaries),
            "measure": table.measure.as_deref().map(harmless),
            "rows": gauge(&table.rows),
        })
    });
    let processes = report.processes.iter().map(|(name, process)| {
        json!({
            "name": harmless(name),
            "heap": gauge(&process.heap),
            "binaries": gauge(&process.binaries),
            "collections": process.binaries.samples,
            "mailbox": (process.mailbox.samples > 0).then(|| gauge(&process.mailbox)),
        })
    });
    json!({
        "node": harmless(report.node),
        "unexplained": report.unexplained,
        "interval_ns": report.interval,
        "intervals": Value::from_iter(intervals),
        "kinds": Value::from_iter(kinds),
        "allocators": Value::from_iter(allocators),
        "tables": Value::from_iter(tables),
        "processes": Value::from_iter(processes),
    })
}
