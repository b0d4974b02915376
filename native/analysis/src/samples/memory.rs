//! Follows memory over time: the node's from `memory` records, and each process's from its GCs
//! and from `processes` records.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use ferrotrace_format::records::{Accuracy, MemorySample, TableReading, TableSize};
use ferrotrace_format::{FromTerm, Id, Kind, Record, Term};

use super::gauge::{Gauge, TimeSeries, place};
use super::processes::Load;
use crate::driver::{Item, Query, QueryError};

/// The most kinds, allocators, tables and processes. Past them, those that grew least are dropped.
const MAX_KINDS: usize = 32;
const MAX_TABLES: usize = 1000;
const MAX_PROCESSES: usize = 100_000;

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
pub struct TableMemory {
    /// Its name, which others may have too.
    pub name: Option<Term>,
    /// Its owner.
    pub owner: Option<Arc<Id>>,
    /// Its objects.
    pub rows: Gauge,
    /// The bytes of the binaries that it keeps alive.
    pub binaries: Gauge,
    /// Those, and its own.
    pub bytes: TimeSeries,
    /// How the binaries were last measured.
    pub measure: Option<Accuracy>,
    /// About how much of them its rows have, if it keeps many.
    pub shown: Option<i64>,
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
    pub kinds: HashMap<Arc<str>, TimeSeries>,
    pub allocators: HashMap<Arc<str>, Allocator>,
    pub tables: HashMap<Arc<Id>, TableMemory>,
    /// The bytes of each process's heaps, and of the binaries that it refers to, after a GC.
    collected: HashMap<Arc<Id>, [Gauge; 2]>,
    sampled: Load,
}

/// The memory of each trace.
#[derive(Default)]
pub struct MemorySamples {
    /// By the trace's identity.
    pub by_trace: BTreeMap<u64, Memory>,
    /// With this, the kinds are kept in stretches of so many nanoseconds.
    pub interval: Option<i64>,
}

impl Query for MemorySamples {
    fn take(&mut self, item @ Item { event, meta, .. }: &Item) -> Result<(), QueryError> {
        if !matches!(event.kind, Kind::GcMinorEnd | Kind::GcMajorEnd | Kind::Exit | Kind::Record) {
            return Ok(());
        }
        let memory = self.by_trace.entry(meta.identity).or_default();
        match (event.kind, event.tracee, item.record) {
            (Kind::GcMinorEnd | Kind::GcMajorEnd, Some(process), _) => {
                memory.collection(process, &event.parts()?.message, meta.word_size());
            }
            (Kind::Exit, Some(process), _) => _ = memory.collected.remove(process),
            (.., Some(Record::Memory(sample))) => {
                memory.sample(sample, item.offset().max(0), self.interval)
            }
            (.., Some(Record::Processes(sample))) => memory.sampled.take(sample, event.time),
            _ => {}
        }
        Ok(())
    }
}

impl Memory {
    /// Whether nothing is known of the node's memory or of any process's.
    pub fn is_empty(&self) -> bool {
        self.kinds.is_empty() && self.processes().is_empty()
    }

    /// `sizes` are the words that the VM reports at the end of a collection.
    fn collection(&mut self, process: &Arc<Id>, sizes: &Term, word_size: i64) {
        let words = |key: &&str| sizes.property(key).and_then(i64::from_term);
        let bytes = |keys: &[&str]| word_size * keys.iter().filter_map(words).sum::<i64>();
        let growth = |[heap, binaries]: &[Gauge; 2]| heap.growth() + binaries.growth();
        let [heap, binaries] = place(&mut self.collected, process, MAX_PROCESSES, growth);
        heap.add(bytes(&["heap_block_size", "old_heap_block_size", "mbuf_size"]));
        binaries.add(bytes(&["bin_vheap_size", "bin_old_vheap_size"]));
    }

    /// Every process of which something is known. A sample has the mailbox too, so it goes before
    /// a GC for the heap.
    pub fn processes(&self) -> HashMap<Arc<Id>, ProcessMemory> {
        let collected = |(id, &[heap, binaries]): (&Arc<Id>, &[Gauge; 2])| {
            let (binaries, binary_growth) = self.within_the_node(binaries);
            (id.clone(), ProcessMemory { heap, binaries, binary_growth, mailbox: Gauge::default() })
        };
        let mut all = HashMap::from_iter(self.collected.iter().map(collected));
        for (id, sampled) in self.sampled.current() {
            let process: &mut ProcessMemory = all.entry(id.clone()).or_default();
            process.heap = sampled.memory_before.map(Gauge::of).unwrap_or_default();
            process.heap.then(sampled.memory);
            process.mailbox = sampled.mailbox;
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
        let of_table = |table: &TableMemory| (table.bytes.whole.growth(), table.binaries.growth());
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

    fn sample(&mut self, sample: &MemorySample, offset: i64, interval: Option<i64>) {
        for (kind, bytes) in &sample.kinds {
            place(&mut self.kinds, kind, MAX_KINDS, |series| series.whole.growth())
                .add(offset, *bytes, interval);
        }
        for reading in &sample.allocators {
            let allocator = place(&mut self.allocators, &reading.name, MAX_KINDS, |known| {
                known.block_bytes.growth()
            });
            allocator.blocks.add(reading.blocks);
            allocator.block_bytes.add(reading.block_bytes);
            allocator.carriers.add(reading.carriers);
            allocator.carrier_bytes.add(reading.carrier_bytes);
            allocator.allocs.add(reading.allocs);
            allocator.frees.add(reading.frees);
            allocator.reallocs.add(reading.reallocs);
        }
        sample.tables.iter().for_each(|reading| self.table(reading, offset));
    }

    fn table(&mut self, reading: &TableReading, offset: i64) {
        let TableReading { id: Some(ref id), rows, bytes, binaries, .. } = *reading else { return };
        let is_first_sample = self.kinds.values().all(|series| series.whole.samples <= 1);
        // An estimate from a few rows counts a binary that they share many times.
        let most = self.node_binaries().map_or(i64::MAX, |node| node.last);
        let table = place(&mut self.tables, id, MAX_TABLES, |table| table.bytes.whole.growth());
        // A table that has only now become one of the largest says what it was a sample earlier.
        let before = reading.before.iter().filter(|_| !is_first_sample && table.name.is_none());
        for size in Vec::from_iter(before.chain([&TableSize { rows, bytes, binaries }]).cloned()) {
            table.rows.add(size.rows);
            table.binaries.add(size.binaries.min(most));
            table.bytes.add(offset, size.bytes + size.binaries.min(most), None);
        }
        table.name = Some(reading.name.clone().map_or(Term::Id(id.clone()), Term::Atom));
        (table.owner, table.measure, table.shown) =
            (reading.owner.clone(), reading.measure, reading.shown);
    }
}
