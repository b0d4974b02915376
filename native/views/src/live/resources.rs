//! The live view's tables of what the node holds: ETS tables, sockets, and its levels against their limits.

use ferrotrace_analysis::samples::{Levels, NamedTable};
use ferrotrace_findings::Case;
use ferrotrace_format::records::{LevelSample, Possession};
use ferrotrace_text::units::{bytes, grouped, growth};

use super::table::{Figure, Row, Table};

const MOST_TABLES: usize = 200;

fn signed(change: i64) -> String {
    format!("{change:+}")
}

pub(super) fn tables(case: Case) -> Table {
    let row = |NamedTable { name, owner, memory }: NamedTable| Row {
        figures: vec![
            Figure::new(memory.bytes.whole.last, bytes),
            Figure::or_dash(memory.bytes.whole.growth(), growth),
            Figure::new(memory.rows.last, grouped),
            Figure::or_dash(memory.binaries.last, bytes),
        ],
        name,
        remark: format!(", of {owner}"),
        details: vec![format!("Its owner is {owner}")],
        process: memory.owner.clone(),
    };
    let rows = case
        .memory
        .ranked(case.traces, MOST_TABLES)
        .into_iter()
        .flat_map(|ranking| ranking.tables)
        .map(row);
    let when_empty = "No table was measured in this window. From outside none can be.";
    Table {
        headings: &["memory", "growth", "rows", "binaries", "ETS table"],
        rows: rows.collect(),
        when_empty,
    }
}

pub(super) fn sockets(case: Case) -> Table {
    let mut rows = Vec::new();
    for levels in case.levels.by_trace.values() {
        for ((what, kind), history) in
            levels.current_owners().into_iter().filter(|((what, _), _)| *what != Possession::Tables)
        {
            rows.extend(history.last().map(|owner| Row {
                figures: vec![
                    Figure::new(owner.count, grouped),
                    Figure::or_dash(owner.opened, grouped),
                    Figure::or_dash(owner.closed, grouped),
                    Figure::or_dash(owner.queued, bytes),
                ],
                name: format!("{} of {}", what.name(), case.traces.names().kind(kind)),
                process: owner.pid.clone(),
                ..Row::default()
            }));
        }
        for (node, queued) in levels.samples.last().into_iter().flat_map(|sample| &sample.links) {
            let figures = [1, 0, 0]
                .map(|count| Figure::or_dash(count, grouped))
                .into_iter()
                .chain([Figure::new(*queued, bytes)]);
            rows.push(Row {
                figures: figures.collect(),
                name: format!("the link to {node}"),
                ..Row::default()
            });
        }
    }
    let when_empty = "No socket or port was counted in this window. From outside none can be.";
    Table {
        headings: &["count", "opened", "closed", "queued", "sockets and ports"],
        rows,
        when_empty,
    }
}

type Level = (&'static str, fn(&LevelSample) -> Option<(i64, i64)>, fn(i64) -> String);

const LEVELS: [Level; 5] = [
    ("processes", |sample| sample.processes, grouped),
    ("ports", |sample| sample.ports, grouped),
    ("atoms", |sample| sample.atoms, grouped),
    ("file descriptors", |sample| sample.descriptors, grouped),
    ("the container's memory", |sample| sample.container_memory, bytes),
];

fn level(levels: &Levels, (name, read, text): Level) -> Option<Row> {
    let mut readings = levels.samples.iter().filter_map(read);
    let first = readings.next()?;
    let (used, limit) = readings.next_back().unwrap_or(first);
    let change = Figure::or_dash(used - first.0, signed);
    let figures =
        vec![Figure::share(used, limit), Figure::new(used, text), Figure::new(limit, text), change];
    Some(Row { figures, name: name.into(), ..Row::default() })
}

/// The kinds of memory have no limit, and follow the levels.
pub(super) fn limits(case: Case) -> Table {
    let of_trace = |levels| LEVELS.into_iter().filter_map(move |one| level(levels, one));
    let mut rows = Vec::from_iter(case.levels.by_trace.values().flat_map(of_trace));
    for (kind, series) in case.memory.by_trace.values().flat_map(|memory| &memory.kinds) {
        let none = || Figure::or_dash(0, grouped);
        let figures = vec![
            none(),
            Figure::new(series.whole.last, bytes),
            none(),
            Figure::or_dash(series.whole.growth(), growth),
        ];
        rows.push(Row { figures, name: format!("memory: {kind}"), ..Row::default() });
    }
    Table {
        headings: &["of limit", "used", "limit", "change", "level"],
        rows,
        when_empty: "No level has been read yet.",
    }
}
