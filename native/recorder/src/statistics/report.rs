//! Adds the counters up, for each interval's record and for the summary. The drain does this.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrotrace_format::{
    BlockWriter, Fields, Function, Kind, Namer, RARE_STREAM, RecordKind, Shape, Tally, Term,
    decode_fragment, external,
};

use super::Statistics;
use super::keys::{CAPACITY, Values};

/// No lane has this stream's number.
const STREAM: u32 = RARE_STREAM - 3;

/// The calls of one key.
#[derive(Clone)]
pub struct Row {
    function: Function,
    /// The list of shown values, or `other`.
    key: Term,
    total: Tally,
    /// Those that are in no record yet.
    unwritten: Option<Tally>,
}

impl Row {
    /// All its calls so far, as a map of the summary's `stats`.
    pub fn to_term(&self) -> Term {
        self.total.to_term(&self.function, &self.key, false)
    }
}

pub struct Report {
    statistics: Arc<Statistics>,
    rows: BTreeMap<usize, Row>,
    /// When the open interval began, and when it was told to end.
    began: i64,
    pub due: Option<i64>,
}

impl Report {
    pub fn new(statistics: Arc<Statistics>, start: i64) -> Self {
        Report { statistics, rows: BTreeMap::new(), began: start, due: None }
    }

    /// Takes what the lanes have flushed.
    pub fn collect(&mut self, namer: &impl Namer) {
        let Statistics { keys, counters, .. } = &*self.statistics;
        for number in (0..CAPACITY).filter(|&number| keys.is_ready(number)) {
            let Some(tally) = counters.take(number) else { continue };
            let row = self.rows.entry(number).or_insert_with(|| {
                let atom = |word| {
                    let mut bytes = Vec::new();
                    namer.name(word, &mut bytes);
                    external::parse(&bytes)
                        .ok()
                        .and_then(|term| term.as_atom().map(Arc::from))
                        .unwrap_or_default()
                };
                let known = keys.get(number);
                let function = known.map_or(
                    Function { module: "_".into(), name: "_".into(), arity: 0 },
                    |(key, _)| Function {
                        module: atom(key.module),
                        name: atom(key.name),
                        arity: key.arity,
                    },
                );
                let key = match known.map(|(_, values)| values) {
                    Some(Values::NotShown) => Some(Term::List(Vec::new())),
                    Some(Values::Shown(shown)) => {
                        decode_fragment(shown.parts().0, shown.parts().1, namer).ok()
                    }
                    Some(Values::Other) | None => None,
                };
                Row {
                    function,
                    key: key.unwrap_or(Term::atom("other")),
                    total: Tally::default(),
                    unwritten: None,
                }
            });
            row.total.add(&tally);
            row.unwritten.get_or_insert_default().add(&tally);
        }
    }

    pub fn has_unwritten(&self) -> bool {
        self.rows.values().any(|row| row.unwritten.is_some())
    }

    /// The most called first.
    pub fn rows(&self) -> Vec<Row> {
        let mut rows = Vec::from_iter(self.rows.values().cloned());
        rows.sort_by_key(|row| std::cmp::Reverse(row.total.calls));
        rows
    }

    /// Ends the interval, and gives a block with its record.
    pub fn end_interval(&mut self, time: i64) -> Option<BlockWriter> {
        let row =
            |row: &mut Row| Some(row.unwritten.take()?.to_term(&row.function, &row.key, true));
        let rows = Term::List(self.rows.values_mut().filter_map(row).collect());
        let length = Term::Integer(time - std::mem::replace(&mut self.began, time));
        let mut block =
            BlockWriter::new(Shape { bytes: 0, term_bytes: 0, event_symbols: 0 }).ok()?;
        block.start(STREAM, 0, time);
        block.begin(Kind::Record, 0, time, Fields::default());
        block.atom(RecordKind::Stats.name());
        block.term(&Term::Map(vec![(Term::atom("ns"), length), (Term::atom("rows"), rows)]));
        block.finish();
        Some(block)
    }
}
