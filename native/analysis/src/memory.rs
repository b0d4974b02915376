//! Follows memory over time: the node's from `memory` records, and each process's from its GCs
//! and from `processes` records.

use std::collections::HashMap;
use std::sync::Arc;

use ferrotrace_format::{Event, Id, Kind, Meta, RecordKind, Term};

use crate::gauge::{Gauge, number, place};
use crate::leaders::Leaders;

/// A series keeps at most this many points, unless it has an interval of the user's.
const POINTS: usize = 512;
const MAX_POINTS: usize = 100_000;
/// The most kinds, allocators, tables and processes. Past them, those that grew least are dropped.
const MAX_KINDS: usize = 32;
const MAX_TABLES: usize = 1000;
const MAX_PROCESSES: usize = 100_000;

/// Readings over time.
#[derive(Debug, Default, Clone)]
pub struct Series {
    /// All of them.
    pub whole: Gauge,
    /// Those of each stretch, which begins that many nanoseconds into the trace.
    pub points: Vec<(i64, Gauge)>,
    width: i64,
}

impl Series {
    fn add(&mut self, offset: i64, value: i64, interval: Option<i64>) {
        self.whole.then(Gauge::of(value));
        self.width = self.width.max(interval.unwrap_or(1));
        self.put(offset, Gauge::of(value));
        while self.points.len() > interval.map_or(POINTS, |_| MAX_POINTS) {
            *self = self.by(self.width.saturating_mul(if interval.is_some() { 2 } else { 10 }));
        }
    }

    fn put(&mut self, offset: i64, gauge: Gauge) {
        let start = offset - offset % self.width;
        match self.points.last_mut() {
            Some((last, known)) if *last >= start => known.then(gauge),
            _ => self.points.push((start, gauge)),
        }
    }

    /// The same in stretches of `width` nanoseconds, or of its own if those are wider.
    pub fn by(&self, width: i64) -> Series {
        let mut series =
            Series { whole: self.whole, points: Vec::new(), width: width.max(self.width).max(1) };
        self.points.iter().for_each(|&(offset, gauge)| series.put(offset, gauge));
        series
    }

    /// The nanoseconds in a stretch.
    pub fn width(&self) -> i64 {
        self.width
    }
}

/// One of the VM's allocators, over all its instances.
#[derive(Debug, Default, Clone)]
#[allow(missing_docs)]
pub struct Allocator {
    pub blocks: Gauge,
    pub block_bytes: Gauge,
    pub carriers: Gauge,
    pub carrier_bytes: Gauge,
    /// These count from the VM's start, so their growth is what happened in the trace.
    pub allocs: Gauge,
    pub frees: Gauge,
    pub reallocs: Gauge,
}

/// An ETS table.
#[derive(Debug, Default, Clone)]
pub struct Table {
    /// Its name, which others may have too.
    pub name: Option<Term>,
    /// Its owner.
    pub owner: Option<Arc<Id>>,
    /// Its objects.
    pub rows: Gauge,
    /// The bytes of the binaries that it keeps alive.
    pub binaries: Gauge,
    /// Those, and its own.
    pub bytes: Series,
    /// How the binaries were last measured: `exact`, `estimated` or `unknown`.
    pub measure: Option<Arc<str>>,
}

/// A process.
#[derive(Debug, Default, Clone, Copy)]
pub struct ProcessMemory {
    /// Its own bytes. From a sample they include its mailbox, but not the binaries in that.
    pub heap: Gauge,
    /// At most so many bytes of binaries are kept alive by it. Only its GCs tell, and they count a
    /// binary whole for each slice of it and each copy of a reference to it.
    pub binaries: Gauge,
    /// The growth of those, as far as the node's binaries allow for it.
    pub binary_growth: i64,
    /// The length of its mailbox, if it was sampled.
    pub mailbox: Gauge,
}

impl ProcessMemory {
    /// In bytes.
    pub fn growth(&self) -> i64 {
        self.heap.growth() + self.binary_growth
    }
}

/// One trace's memory.
#[derive(Default)]
#[allow(missing_docs)]
pub struct Memory {
    /// As `erlang:memory/0` names them.
    pub kinds: HashMap<Arc<str>, Series>,
    pub allocators: HashMap<Arc<str>, Allocator>,
    pub tables: HashMap<Arc<Id>, Table>,
    /// The bytes of each process's heaps, and of the binaries that it refers to, after a GC.
    collected: HashMap<Arc<Id>, [Gauge; 2]>,
    sampled: Leaders,
    interval: Option<i64>,
}

impl Memory {
    /// With `interval`, the kinds are kept in stretches of that many nanoseconds.
    pub fn new(interval: Option<i64>) -> Self {
        Memory { interval, ..Memory::default() }
    }

    /// Takes the next event, which is `offset` nanoseconds into the trace.
    pub fn take(&mut self, event: &Event, meta: &Meta, offset: i64) {
        match (event.kind, event.tracee, event.record()) {
            (Kind::GcMinorEnd | Kind::GcMajorEnd, Some(process), _) => {
                let Ok(parts) = event.parts() else { return };
                let word = meta
                    .header
                    .get("word_size")
                    .and_then(|size| size.parse::<u8>().ok())
                    .unwrap_or(8);
                let bytes = |keys: &[&str]| {
                    let words: i64 =
                        keys.iter().map(|key| number(parts.message.property(key))).sum();
                    Gauge::of(words * i64::from(word.min(8)))
                };
                let growth = |[heap, binaries]: &[Gauge; 2]| heap.growth() + binaries.growth();
                let [heap, binaries] = place(&mut self.collected, process, MAX_PROCESSES, growth);
                heap.then(bytes(&["heap_block_size", "old_heap_block_size", "mbuf_size"]));
                binaries.then(bytes(&["bin_vheap_size", "bin_old_vheap_size"]));
            }
            (Kind::Exit, Some(process), _) => _ = self.collected.remove(process),
            (.., Some((RecordKind::Memory, data))) => self.sample(&data, offset.max(0)),
            (.., Some((RecordKind::Processes, data))) => self.sampled.take(&data, event.time, meta),
            _ => {}
        }
    }

    /// Every process of which something is known. A sample has the mailbox too, so it goes before
    /// a GC for the heap.
    pub fn processes(&self) -> HashMap<Arc<Id>, ProcessMemory> {
        let collected = |(id, &[heap, binaries]): (&Arc<Id>, &[Gauge; 2])| {
            let (binaries, binary_growth) = self.within_the_node(binaries);
            (id.clone(), ProcessMemory { heap, binaries, binary_growth, mailbox: Gauge::default() })
        };
        let mut all = HashMap::from_iter(self.collected.iter().map(collected));
        for load in self.sampled.0.values() {
            for (id, leader) in load.leaders.iter().filter(|(_, leader)| load.is_current(leader)) {
                let process: &mut ProcessMemory = all.entry(id.clone()).or_default();
                process.heap = leader.memory_before.map(Gauge::of).unwrap_or_default();
                process.heap.then(leader.memory);
                process.mailbox = leader.mailbox;
            }
        }
        all
    }

    fn node_binaries(&self) -> Option<Gauge> {
        self.kinds.get("binary").map(|series| series.whole)
    }

    /// A process's binaries and their growth, as far as the node has that many.
    fn within_the_node(&self, binaries: Gauge) -> (Gauge, i64) {
        let Some(node) = self.node_binaries() else { return (binaries, binaries.growth()) };
        let mut capped = binaries.at_most(node.max);
        capped.last = capped.last.min(node.last);
        capped.min = capped.min.min(capped.last);
        let swing = node.max - node.min;
        (capped, binaries.growth().clamp(-swing, swing))
    }

    /// The bytes of the node's growth that no table's or process's accounts for. Several of them
    /// can refer to one binary, so together they explain no more than the node's binaries grew.
    pub fn unexplained(&self) -> Option<i64> {
        let (mut own, mut binaries) = (0i64, 0i64);
        let of_table = |table: &Table| (table.bytes.whole.growth(), table.binaries.growth());
        let of_process = |process: ProcessMemory| (process.growth(), process.binary_growth);
        let all = self.tables.values().map(of_table);
        for (growth, in_binaries) in all.chain(self.processes().into_values().map(of_process)) {
            own = own.saturating_add(growth - in_binaries);
            binaries = binaries.saturating_add(in_binaries);
        }
        let most = self.node_binaries().map_or(i64::MAX, |node| node.growth().max(0));
        let explained = own.saturating_add(binaries.min(most)).max(0);
        Some(self.kinds.get("total")?.whole.growth().saturating_sub(explained).max(0))
    }

    fn sample(&mut self, data: &Term, offset: i64) {
        let Term::Map(pairs) = (if let Term::Cut(cut) = data { &cut.prefix } else { data }) else {
            return;
        };
        for (kind, value) in pairs {
            if let (Term::Atom(kind), Term::Integer(_)) = (kind, value) {
                let series =
                    place(&mut self.kinds, kind, MAX_KINDS, |series| series.whole.growth());
                series.add(offset, number(Some(value)), self.interval);
            }
        }
        let list = |key| data.get(key).map_or(&[][..], Term::items);
        for entry in list("allocators") {
            let Some(Term::Atom(name)) = entry.get("name") else { continue };
            let Allocator { blocks, block_bytes, carriers, carrier_bytes, allocs, frees, reallocs } =
                place(&mut self.allocators, name, MAX_KINDS, |known| known.block_bytes.growth());
            let keys = [
                "blocks",
                "block_bytes",
                "carriers",
                "carrier_bytes",
                "allocs",
                "frees",
                "reallocs",
            ];
            for (gauge, key) in
                [blocks, block_bytes, carriers, carrier_bytes, allocs, frees, reallocs]
                    .into_iter()
                    .zip(keys)
            {
                gauge.then(Gauge::of(number(entry.get(key))));
            }
        }
        list("tables").iter().for_each(|entry| self.table(entry, offset));
    }

    fn table(&mut self, entry: &Term, offset: i64) {
        let Some(Term::Id(id)) = entry.get("id") else { return };
        let is_news = self.kinds.values().any(|series| series.whole.samples > 1);
        // An estimate from a few rows counts a binary that they share many times.
        let most = self.node_binaries().map_or(i64::MAX, |node| node.last);
        let table = place(&mut self.tables, id, MAX_TABLES, |table| table.bytes.whole.growth());
        let mut read = |entry: &Term| {
            let binaries = number(entry.get("binaries")).min(most);
            table.rows.then(Gauge::of(number(entry.get("rows"))));
            table.binaries.then(Gauge::of(binaries));
            table.bytes.add(offset, number(entry.get("bytes")) + binaries, None);
        };
        // A table that has only now become one of the largest says what it was a sample earlier.
        entry
            .get("before")
            .filter(|_| is_news && table.name.is_none())
            .into_iter()
            .for_each(&mut read);
        read(entry);
        table.name = Some(
            entry
                .get("name")
                .filter(|name| name.as_atom().is_some())
                .cloned()
                .unwrap_or(Term::Id(id.clone())),
        );
        table.owner = entry
            .get("owner")
            .and_then(|owner| if let Term::Id(id) = owner { Some(id.clone()) } else { None });
        table.measure = entry.get("measure").and_then(Term::as_atom).map(Arc::from);
    }
}
