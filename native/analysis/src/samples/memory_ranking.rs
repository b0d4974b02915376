//! One trace's memory, ranked by growth.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use ferrotrace_format::{Id, Meta};
use ferrotrace_text::{NameFormatter, ProcessLabel, Syntax, TermFormatter};

use super::gauge::{Gauge, TimeSeries};
use super::memory::{Allocator, Memory, MemorySamples, ProcessMemory, TableMemory};
use crate::driver::Traces;

/// With no interval given, the samples are put in at most this many rows.
const ROWS: usize = 12;

/// An ETS table, with its name and its owner's.
#[allow(missing_docs)]
pub struct NamedTable<'a> {
    pub name: String,
    pub owner: String,
    pub memory: &'a TableMemory,
}

/// A process, with its name.
#[allow(missing_docs)]
pub struct NamedProcess {
    pub id: Arc<Id>,
    pub name: String,
    pub memory: ProcessMemory,
}

/// One trace's memory, with each list ranked by growth.
#[allow(missing_docs)]
pub struct MemoryRanking<'a> {
    /// The identity of the trace.
    pub trace: u64,
    pub node: &'a str,
    /// The nanoseconds that a row covers.
    pub interval: i64,
    pub kinds: Vec<(&'a str, &'a TimeSeries)>,
    pub allocators: Vec<(&'a str, &'a Allocator)>,
    pub tables: Vec<NamedTable<'a>>,
    /// Those that grew most, the largest, and those with the longest mailboxes.
    pub processes: Vec<NamedProcess>,
    /// The bytes of the node's growth that no table's or process's accounts for.
    pub unexplained: Option<i64>,
}

fn ranked<K: Ord + Clone, V>(
    all: impl IntoIterator<Item = (K, V)>,
    limit: usize,
    gauge: impl Fn(&V) -> (i64, i64),
) -> Vec<(K, V)> {
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|(key, value)| (Reverse(gauge(value)), key.clone()));
    all.truncate(limit);
    all
}

/// The processes to show, ranked by growth. Each of three measures gets its share of the `limit`, so
/// that one which has stopped growing is not crowded out by many that grow a little.
fn notable(all: &HashMap<Arc<Id>, ProcessMemory>, limit: usize) -> Vec<(&Arc<Id>, &ProcessMemory)> {
    let size = |process: &&ProcessMemory| process.heap.last + process.binaries.last;
    let by_growth = |process: &&ProcessMemory| (process.growth(), size(process));
    let waiting = all.iter().filter(|(_, process)| process.mailbox.last > 0);
    let rankings = [
        ranked(all, limit, by_growth),
        ranked(all, limit, |process| (size(process), 0)),
        ranked(waiting, limit, |process| (process.mailbox.last, 0)),
    ];
    let at_place = |place| rankings.iter().filter_map(move |ranking| ranking.get(place));
    let mut chosen = HashMap::new();
    for &(id, process) in (0..rankings[0].len()).flat_map(at_place) {
        if chosen.len() < limit {
            chosen.insert(id, process);
        }
    }
    ranked(chosen, limit, by_growth)
}

impl MemorySamples {
    /// One for each trace that says anything of memory, with at most `limit` entries in a list.
    pub fn ranked<'a>(&'a self, traces: &Traces<'a>, limit: usize) -> Vec<MemoryRanking<'a>> {
        let rank = |(&trace, memory): (&u64, &'a Memory)| {
            let meta = traces.meta(trace).filter(|_| !memory.is_empty())?;
            Some(MemoryRanking::new(memory, meta, traces.syntax, limit, self.interval))
        };
        let mut rankings = Vec::from_iter(self.by_trace.iter().filter_map(rank));
        rankings.sort_by_key(|ranking| ranking.node);
        rankings
    }
}

impl<'a> MemoryRanking<'a> {
    /// Each list has at most `limit` entries, and a row covers `interval` nanoseconds if that is given.
    fn new(
        memory: &'a Memory,
        meta: &'a Meta,
        syntax: Syntax,
        limit: usize,
        interval: Option<i64>,
    ) -> Self {
        let terms = TermFormatter::new(NameFormatter { syntax, node: meta.node() });
        let label = |id: &Id| ProcessLabel::new(id, meta.identity, &[meta], syntax).to_string();
        let rank = |gauge: &Gauge| (gauge.growth(), gauge.last);
        let kinds = ranked(
            memory.kinds.iter().map(|(kind, series)| (&**kind, series)),
            usize::MAX,
            |series| rank(&series.whole),
        );
        let round = |power| [1, 2, 5].map(|step| step * 10i64.pow(power));
        let fits = |&width: &i64| {
            kinds
                .iter()
                .all(|(_, series)| series.width() <= width && series.by(width).points.len() <= ROWS)
        };
        let interval = interval.or_else(|| (6..18).flat_map(round).find(fits)).unwrap_or(i64::MAX);
        let allocators = memory.allocators.iter().map(|(name, allocator)| (&**name, allocator));
        let named = |(_, table): (_, &'a TableMemory)| {
            let name = table.name.as_ref().map(|name| terms.fit(name, 100));
            let owner = table.owner.as_deref().map(label).unwrap_or_default();
            NamedTable { name: name.unwrap_or_default(), owner, memory: table }
        };
        MemoryRanking {
            unexplained: memory.unexplained(),
            trace: meta.identity,
            node: meta.node(),
            interval: kinds.iter().fold(interval, |widest, (_, series)| widest.max(series.width())),
            kinds,
            allocators: ranked(allocators, limit, |allocator| rank(&allocator.block_bytes)),
            tables: ranked(&memory.tables, limit, |table| rank(&table.bytes.whole))
                .into_iter()
                .map(named)
                .collect(),
            processes: notable(&memory.processes(), limit)
                .into_iter()
                .map(|(id, &memory)| NamedProcess { id: id.clone(), name: label(id), memory })
                .collect(),
        }
    }

    /// The series of a kind that `erlang:memory/0` names.
    pub fn kind(&self, wanted: &str) -> Option<&'a TimeSeries> {
        self.kinds.iter().find(|(kind, _)| *kind == wanted).map(|(_, series)| *series)
    }

    /// For each interval: its offset, and each of these kinds in it.
    pub fn intervals(&self, kinds: &[&str]) -> BTreeMap<i64, Vec<Gauge>> {
        let mut rows = BTreeMap::new();
        for (column, kind) in kinds.iter().enumerate() {
            for (offset, gauge) in
                self.kind(kind).into_iter().flat_map(|series| series.by(self.interval).points)
            {
                rows.entry(offset).or_insert_with(|| vec![Gauge::default(); kinds.len()])[column] =
                    gauge;
            }
        }
        rows
    }
}
