//! Memory as tables, with the likeliest culprits first.

use ferrotrace_analysis::samples::{Gauge, MemoryRanking, NamedProcess, NamedTable, ProcessMemory};
use ferrotrace_format::records::Accuracy;
use ferrotrace_text::columns;
use ferrotrace_text::units::{bytes, count, duration, growth};

const KINDS: [&str; 6] = ["total", "processes", "binary", "ets", "code", "atom"];
const CULPRITS: usize = 5;
/// A table or process is among the largest if it has one part in so many of the node's memory.
const LARGE: i64 = 10;
/// Growth that is unexplained comes first if it is so many times the greatest that is explained.
const DWARFS: i64 = 10;
/// A mailbox from this length on is named.
const LONG_MAILBOX: i64 = 10;

type Rows = Vec<Vec<String>>;

fn table(heading: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Rows {
    [heading.iter().map(|name| name.to_string()).collect()].into_iter().chain(rows).collect()
}

fn culprits(ranking: &MemoryRanking) -> Rows {
    let tables = ranking.tables.iter().map(|NamedTable { name, owner, memory: table }| {
        let (rows, binaries) = (table.rows.growth(), growth(table.binaries.growth()));
        let unit = if matches!(rows, -1 | 1) { "row" } else { "rows" };
        (
            table.bytes.whole.growth(),
            format!("ETS table {name} of {owner}: {rows:+} {unit}, {binaries} in binaries"),
        )
    });
    let processes =
        ranking.processes.iter().map(|NamedProcess { name, memory: process, .. }| {
            let mut text = format!("process {name}: {} of heap", growth(process.heap.growth()));
            if process.binaries.samples > 0 {
                let bound = if process.binary_growth > 0 { "at most " } else { "" };
                text += &format!(", {bound}{} in binaries", growth(process.binary_growth));
            }
            text.extend(long_mailbox(process).map(|mailbox| format!(", {mailbox}")));
            (process.growth(), text)
        });
    let mut all = Vec::from_iter(tables.chain(processes).filter(|(grown, _)| *grown > 0));
    all.sort_by_key(|(grown, _)| -grown);
    all.truncate(CULPRITS);
    if let Some(unexplained) = ranking.unexplained.filter(|&bytes| bytes > 0) {
        // Where it dwarfs the others, they are not the culprits.
        let is_most = all.first().is_none_or(|(grown, _)| unexplained / DWARFS > *grown);
        all.insert(if is_most { 0 } else { all.len() }, (unexplained, unexplained_text(ranking)));
    }
    table(&["growth", "grew most"], all.into_iter().map(|(grown, text)| vec![growth(grown), text]))
}

fn unexplained_text(ranking: &MemoryRanking) -> String {
    let is_sampled = ranking.processes.iter().any(|process| process.memory.mailbox.samples > 0);
    let hint = if is_sampled { "" } else { "; sample_processes would add idle ones and mailboxes" };
    format!("not explained by any table or process that the trace has{hint}")
}

fn long_mailbox(process: &ProcessMemory) -> Option<String> {
    let length = process.mailbox.last;
    (length >= LONG_MAILBOX).then(|| format!("{} in its mailbox", count(length as u64, "message")))
}

/// What is large at the end, whether it grew or not. A long mailbox may be, through its binaries.
fn largest(ranking: &MemoryRanking) -> Rows {
    let total = ranking.kind("total").map(|total| total.whole.last);
    let is_large = |size| total.is_some_and(|total| size > total / LARGE);
    let tables = ranking.tables.iter().map(|NamedTable { name, owner, memory: table }| {
        (table.bytes.whole.last, format!("ETS table {name} of {owner}"))
    });
    let processes =
        ranking.processes.iter().filter_map(|NamedProcess { name, memory: process, .. }| {
            let text = match long_mailbox(process) {
                Some(mailbox) => format!("process {name}: {mailbox}, whose binaries come on top"),
                None if is_large(process.heap.last) => format!("process {name}"),
                None => return None,
            };
            Some((process.heap.last, text))
        });
    let mut all = Vec::from_iter(tables.filter(|(size, _)| is_large(*size)).chain(processes));
    all.sort_by_key(|(size, _)| -size);
    table(&["size", "holds most"], all.into_iter().map(|(size, text)| vec![bytes(size), text]))
}

fn sections(ranking: &MemoryRanking) -> [Rows; 7] {
    let spread = |gauge: &Gauge| {
        vec![growth(gauge.growth()), bytes(gauge.last), bytes(gauge.min), bytes(gauge.max)]
    };
    let kinds = ranking
        .kinds
        .iter()
        .map(|(kind, series)| [spread(&series.whole), vec![kind.to_string()]].concat());
    let intervals = ranking.intervals(&KINDS).into_iter().map(|(offset, gauges)| {
        let total = [gauges[0].last, gauges[0].min, gauges[0].max];
        let cells = total.into_iter().chain(gauges[1..].iter().map(|gauge| gauge.last)).map(bytes);
        [if offset == 0 { "0".into() } else { duration(offset) }]
            .into_iter()
            .chain(cells)
            .chain([String::new()])
            .collect()
    });
    let allocators = ranking.allocators.iter().map(|(name, one)| {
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
    let tables = ranking.tables.iter().map(|NamedTable { name, owner, memory: table }| {
        let binaries = match table.measure {
            Some(Accuracy::Exact) => bytes(table.binaries.last),
            Some(Accuracy::Estimated) => format!("~{}", bytes(table.binaries.last)),
            _ => "?".into(),
        };
        [
            spread(&table.bytes.whole),
            vec![binaries, table.rows.last.to_string(), format!("{name} of {owner}")],
        ]
        .concat()
    });
    let processes =
        ranking.processes.iter().map(|NamedProcess { name, memory: process, .. }| {
            let ProcessMemory { heap, binaries, mailbox, .. } = process;
            let held = match binaries {
                Gauge { samples: 0, .. } => "?".into(),
                Gauge { last: 0, .. } => bytes(0),
                Gauge { last, .. } => format!("≤{}", bytes(*last)),
            };
            let waiting = if mailbox.samples > 0 { mailbox.last.to_string() } else { "?".into() };
            let (grown, collections) = (growth(process.growth()), binaries.samples.to_string());
            vec![grown, bytes(heap.last), bytes(heap.max), held, collections, waiting, name.clone()]
        });
    [
        culprits(ranking),
        largest(ranking),
        table(&["growth", "last", "min", "max", "kind"], kinds),
        table(&[&["from", "total", "min", "max"], &KINDS[1..], &[""]].concat(), intervals),
        table(&["growth", "last", "min", "max", "binaries", "rows", "table"], tables),
        table(&["growth", "heap", "max", "binaries", "GCs", "mailbox", "process"], processes),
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

/// Each trace's tables.
pub fn lines(rankings: &[MemoryRanking]) -> Vec<String> {
    let mut lines = Vec::new();
    for (index, ranking) in rankings.iter().enumerate() {
        let total = ranking.kind("total").map_or("no samples".into(), |series| {
            let Gauge { first, last, samples, .. } = series.whole;
            format!("{} to {} in {samples} samples", bytes(first), bytes(last))
        });
        if index > 0 {
            lines.push(String::new());
        }
        lines.push(format!("{}: {total}", ranking.node));
        for rows in sections(ranking).iter().filter(|rows| rows.len() > 1) {
            lines.push(String::new());
            lines.extend(columns(rows));
        }
    }
    lines
}
