//! A memory report as tables, with the likeliest culprits first.

use ferrotrace_analysis::Gauge;

use super::report::Report;
use crate::text::{bytes, columns, duration, growth, harmless};

const KINDS: [&str; 6] = ["total", "processes", "binary", "ets", "code", "atom"];
const CULPRITS: usize = 5;

type Rows = Vec<Vec<String>>;

fn table(heading: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Rows {
    [heading.iter().map(|name| name.to_string()).collect()].into_iter().chain(rows).collect()
}

fn culprits(report: &Report) -> Rows {
    let tables = report.tables.iter().map(|(name, owner, table)| {
        let (rows, binaries) = (table.rows.growth(), growth(table.binaries.growth()));
        let unit = if matches!(rows, -1 | 1) { "row" } else { "rows" };
        (
            table.bytes.whole.growth(),
            format!("ETS table {name} of {owner}: {rows:+} {unit}, {binaries} in binaries"),
        )
    });
    let processes = report.processes.iter().map(|(name, [heap, binaries])| {
        let mut text = format!("process {name}: {} of heap", growth(heap.growth()));
        if binaries.samples > 0 {
            text += &format!(", {} in binaries", growth(binaries.growth()));
        }
        (heap.growth() + binaries.growth(), text)
    });
    let mut all = Vec::from_iter(tables.chain(processes).filter(|(grown, _)| *grown > 0));
    all.sort_by_key(|(grown, _)| -grown);
    all.truncate(CULPRITS);
    let unexplained = report.unexplained.filter(|&bytes| bytes > 0);
    all.extend(
        unexplained.map(|bytes| {
            (bytes, "not explained by any table or process that the trace has".into())
        }),
    );
    table(&["growth", "grew most"], all.into_iter().map(|(grown, text)| vec![growth(grown), text]))
}

fn sections(report: &Report) -> [Rows; 6] {
    let spread = |gauge: &Gauge| {
        vec![growth(gauge.growth()), bytes(gauge.last), bytes(gauge.min), bytes(gauge.max)]
    };
    let kinds = report
        .kinds
        .iter()
        .map(|(kind, series)| [spread(&series.whole), vec![kind.to_string()]].concat());
    let intervals = report.intervals(&KINDS).into_iter().map(|(offset, gauges)| {
        let total = [gauges[0].last, gauges[0].min, gauges[0].max];
        let cells = total.into_iter().chain(gauges[1..].iter().map(|gauge| gauge.last)).map(bytes);
        [if offset == 0 { "0".into() } else { duration(offset) }]
            .into_iter()
            .chain(cells)
            .chain([String::new()])
            .collect()
    });
    let allocators = report.allocators.iter().map(|(name, one)| {
        let used = format!(
            "{}%",
            i128::from(one.block_bytes.last) * 100 / i128::from(one.carrier_bytes.last.max(1))
        );
        let sizes = [
            growth(one.block_bytes.growth()),
            one.blocks.last.to_string(),
            bytes(one.block_bytes.last),
        ];
        let carriers = [one.carriers.last.to_string(), bytes(one.carrier_bytes.last), used];
        [
            sizes,
            carriers,
            [one.allocs, one.frees, one.reallocs].map(|calls| calls.growth().to_string()),
        ]
        .concat()
        .into_iter()
        .chain([name.to_string()])
        .collect()
    });
    let tables = report.tables.iter().map(|(name, owner, table)| {
        let binaries = match table.measure.as_deref() {
            Some("exact") => bytes(table.binaries.last),
            Some("estimated") => format!("~{}", bytes(table.binaries.last)),
            _ => "?".into(),
        };
        [
            spread(&table.bytes.whole),
            vec![binaries, table.rows.last.to_string(), format!("{name} of {owner}")],
        ]
        .concat()
    });
    let processes = report.processes.iter().map(|(name, [heap, binaries])| {
        let held = if binaries.samples > 0 { bytes(binaries.last) } else { "?".into() };
        let sizes = [bytes(heap.last), bytes(heap.max), held];
        [
            &[growth(heap.growth() + binaries.growth())],
            &sizes[..],
            &[binaries.samples.to_string(), name.clone()],
        ]
        .concat()
    });
    [
        culprits(report),
        table(&["growth", "last", "min", "max", "kind"], kinds),
        table(&[&["from", "total", "min", "max"], &KINDS[1..], &[""]].concat(), intervals),
        table(&["growth", "last", "min", "max", "binaries", "rows", "table"], tables),
        table(&["growth", "heap", "max", "binaries", "GCs", "process"], processes),
        table(
            &[
                "growth",
                "blocks",
                "bytes",
                "carriers",
                "bytes",
                "used",
                "allocs",
                "frees",
                "reallocs",
                "allocator",
            ],
            allocators,
        ),
    ]
}

/// The notes, and then each trace's tables.
pub fn as_text(reports: &[Report], notes: &[String]) -> Vec<String> {
    let mut lines = Vec::from_iter(notes.iter().map(|note| format!("note: {}", harmless(note))));
    for (index, report) in reports.iter().enumerate() {
        let total = report.kind("total").map_or("no samples".into(), |series| {
            let Gauge { first, last, samples, .. } = series.whole;
            format!("{} to {} in {samples} samples", bytes(first), bytes(last))
        });
        if index > 0 {
            lines.push(String::new());
        }
        lines.push(format!("{}: {total}", harmless(report.node)));
        for rows in sections(report).iter().filter(|rows| rows.len() > 1) {
            lines.push(String::new());
            lines.extend(columns(rows));
        }
    }
    lines
}
