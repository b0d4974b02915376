//! `memory`: what grew, by kind, allocator, table and process.

use ferrotrace_analysis::driver::Reading;
use ferrotrace_analysis::samples::{
    Allocator, Gauge, MemoryRanking, MemorySamples, NamedProcess, NamedTable,
};
use serde::Serialize;

use crate::json::{self, GaugeJson, Object};
use crate::view::View;
use crate::{notes, tables};

/// Its options.
pub struct Memory {
    /// How many allocators, tables and processes are shown.
    pub limit: usize,
    /// The nanoseconds that a row covers. With none, there are about ten rows.
    pub interval: Option<i64>,
}

#[derive(Serialize)]
struct MemoryJson<'a> {
    traces: Vec<TraceJson<'a>>,
}

#[derive(Serialize)]
struct TraceJson<'a> {
    node: &'a str,
    unexplained: Option<i64>,
    interval_ns: i64,
    intervals: Vec<IntervalJson<'a>>,
    kinds: Vec<KindJson<'a>>,
    allocators: Vec<AllocatorJson<'a>>,
    tables: Vec<TableJson>,
    processes: Vec<ProcessJson>,
}

#[derive(Serialize)]
struct IntervalJson<'a> {
    offset_ns: i64,
    samples: u64,
    kinds: Object<&'a str, GaugeJson>,
}

#[derive(Serialize)]
struct KindJson<'a> {
    name: &'a str,
    bytes: GaugeJson,
}

#[derive(Serialize)]
struct AllocatorJson<'a> {
    name: &'a str,
    blocks: GaugeJson,
    block_bytes: GaugeJson,
    carriers: GaugeJson,
    carrier_bytes: GaugeJson,
    allocs: i64,
    frees: i64,
    reallocs: i64,
}

#[derive(Serialize)]
struct TableJson {
    name: String,
    owner: String,
    bytes: GaugeJson,
    binaries: GaugeJson,
    measure: Option<&'static str>,
    rows: GaugeJson,
}

#[derive(Serialize)]
struct ProcessJson {
    name: String,
    heap: GaugeJson,
    binaries: GaugeJson,
    collections: u64,
    mailbox: Option<GaugeJson>,
}

fn trace_json<'a>(ranking: MemoryRanking<'a>) -> TraceJson<'a> {
    let names = Vec::from_iter(ranking.kinds.iter().map(|&(name, _)| name));
    let interval = |(offset_ns, gauges): (i64, Vec<Gauge>)| IntervalJson {
        offset_ns,
        samples: gauges[0].samples,
        kinds: names.iter().copied().zip(gauges.into_iter().map(GaugeJson::from)).collect(),
    };
    let allocator = |&(name, allocator): &(&'a str, &Allocator)| AllocatorJson {
        name,
        blocks: allocator.blocks.into(),
        block_bytes: allocator.block_bytes.into(),
        carriers: allocator.carriers.into(),
        carrier_bytes: allocator.carrier_bytes.into(),
        allocs: allocator.allocs.growth(),
        frees: allocator.frees.growth(),
        reallocs: allocator.reallocs.growth(),
    };
    let table = |NamedTable { name, owner, memory }| TableJson {
        name,
        owner,
        bytes: memory.bytes.whole.into(),
        binaries: memory.binaries.into(),
        measure: memory.measure.map(|accuracy| accuracy.name()),
        rows: memory.rows.into(),
    };
    let process = |NamedProcess { name, memory, .. }| ProcessJson {
        name,
        heap: memory.heap.into(),
        binaries: memory.binaries.into(),
        collections: memory.binaries.samples,
        mailbox: (memory.mailbox.samples > 0).then(|| memory.mailbox.into()),
    };
    TraceJson {
        node: ranking.node,
        unexplained: ranking.unexplained,
        interval_ns: ranking.interval,
        intervals: ranking.intervals(&names).into_iter().map(interval).collect(),
        kinds: ranking
            .kinds
            .iter()
            .map(|&(name, series)| KindJson { name, bytes: series.whole.into() })
            .collect(),
        allocators: ranking.allocators.iter().map(allocator).collect(),
        tables: ranking.tables.into_iter().map(table).collect(),
        processes: ranking.processes.into_iter().map(process).collect(),
    }
}

impl View for Memory {
    type Query = MemorySamples;

    fn query(&self) -> MemorySamples {
        MemorySamples { interval: self.interval, ..MemorySamples::default() }
    }

    fn why_empty(&self, samples: &MemorySamples) -> Option<&'static str> {
        samples.by_trace.values().all(|memory| memory.is_empty()).then_some(
            "the trace says nothing of memory here; record with sample_memory => 1000 (--sample-memory 1s), \
            and for processes sample_processes => 1000 or events => [gc]",
        )
    }

    fn lines(&self, samples: &MemorySamples, reading: &Reading) -> Vec<String> {
        [
            notes::lines(notes::losses(reading)),
            tables::memory::lines(&samples.ranked(reading, self.limit)),
        ]
        .concat()
    }

    fn json<'a>(&'a self, samples: &'a MemorySamples, reading: &'a Reading<'a>) -> impl Serialize {
        let traces = samples.ranked(reading, self.limit).into_iter().map(trace_json).collect();
        json::with_notes(MemoryJson { traces }, notes::losses(reading), reading)
    }
}
