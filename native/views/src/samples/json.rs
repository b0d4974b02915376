//! The tables of samples as JSON.

use ferrotrace_analysis::{Frame, SCHEDULERS};
use ferrotrace_format::Function;
use serde_json::{Value, json};

use super::cpu::frame_name;
use super::cpu_table::{CpuKey, CpuRow, CpuTable};
use super::processes::{ProcessRow, ProcessTable};
use crate::json::{gauge, object, with_caveats};
use crate::text::harmless;

fn texts(all: impl IntoIterator<Item = String>) -> Value {
    all.into_iter().map(|text| harmless(&text).into_owned()).collect()
}

fn cpu_row(table: &CpuTable, row: &CpuRow) -> Value {
    let spelling = table.view.spelling();
    let mut value = json!({"name": harmless(&table.label(row))});
    row.figures().into_iter().for_each(|(key, figure)| value[key] = figure.into());
    let mut name_function = |Function { module, name, arity }: &Function| {
        value["module"] = harmless(module).into();
        value["function"] = harmless(name).into();
        value["arity"] = (*arity).into();
    };
    match &row.key {
        CpuKey::Frame(Frame::Function(function)) => name_function(function),
        CpuKey::Edge { caller, callee } => {
            name_function(callee);
            value["caller"] =
                caller.map(|caller| harmless(&frame_name(caller, spelling)).into_owned()).into();
        }
        CpuKey::Module(module) => value["module"] = harmless(module).into(),
        CpuKey::Frame(_) => {}
        CpuKey::Process(_) | CpuKey::Kind(_) => {
            let only = row.processes.first().filter(|_| row.processes.len() == 1);
            value["pid"] =
                only.map(|&only| harmless(&table.view.label(only).pid).into_owned()).into();
            value["processes"] = row.processes.len().into();
            value["hottest"] =
                row.hottest().map(|(place, _)| harmless(&spelling.mfa(place)).into_owned()).into();
        }
    }
    value
}

/// The first `limit` rows.
pub fn cpu_rows(table: &CpuTable, limit: usize) -> Value {
    table.rows.iter().take(limit).map(|row| cpu_row(table, row)).collect()
}

/// The same, with their sum and what is missing.
pub fn cpu(table: &CpuTable, limit: usize, is_complete: bool) -> Value {
    let (view, total) = (table.view, table.view.cpu.total);
    let value = json!({"rows": cpu_rows(table, limit), "samples": total.samples, "cpu_ns": total.nanoseconds});
    let mut value = with_caveats(value, view.caveats, is_complete, view.spelling());
    value["notes"] = texts(view.notes());
    value
}

/// Adds the keys `nodes` and `processes` to a view's object, and the table's notes to its own.
pub fn with_processes(mut view: Value, table: &ProcessTable, limit: usize) -> Value {
    let row = |row: &ProcessRow| {
        json!({
            "name": harmless(&row.name()),
            "pid": (row.count == 1).then(|| harmless(&row.label.pid)),
            "processes": row.count,
            "mailbox": gauge(&row.leader.mailbox),
            "memory": gauge(&row.leader.memory),
            "reductions": gauge(&row.leader.reductions),
            "reduction_rate": row.reduction_rate,
            "status": row.leader.status.as_deref().map(harmless),
            "stack": texts(row.leader.stack.iter().map(|function| table.spelling.mfa(function))),
            "current": row.load.is_current(row.leader),
            "estimated": row.leader.is_estimated,
        })
    };
    let nodes = table.loads.iter().map(|(meta, load)| {
        let kinds = || SCHEDULERS.into_iter().enumerate();
        json!({
            "node": harmless(meta.node()),
            "duration_ns": load.times.growth(),
            "samples": load.times.samples,
            "processes": gauge(&load.total),
            "busy": object(kinds().map(|(index, kind)| (kind, load.busy(index)))),
            "run_queues": object(kinds().map(|(index, kind)| (kind, gauge(&load.run_queues[index])))),
        })
    });
    view["nodes"] = nodes.collect();
    view["processes"] = table.rows.iter().take(limit).map(row).collect();
    if let Some(notes) = view["notes"].as_array_mut() {
        notes.extend(table.notes().into_iter().map(Value::from));
    }
    view
}
