//! Adds the counters up, for each interval's record and for the summary. The drain does this.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrotrace_format::records::Tally;
use ferrotrace_format::{
    BlockWriter, Fields, Function, FunctionKey, Kind, Namer, RARE_STREAM, RecordKind, Scrubber,
    Shape, Term, decode_fragment, external,
};

use super::Statistics;
use super::keys::{CAPACITY, Values};
use super::mutes::{Muted, Mutes};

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

/// The shown values are no text together, as the elements of another list can be.
fn scrub_each(key: &Term, scrubber: &mut Scrubber) -> Term {
    match key {
        Term::List(values) => {
            Term::List(values.iter().map(|value| scrubber.scrub_term(value)).collect())
        }
        other => other.clone(),
    }
}

fn named(function: FunctionKey, namer: &impl Namer) -> Function {
    let atom = |word| {
        let mut bytes = Vec::new();
        namer.name(word, &mut bytes);
        let term = external::parse(&bytes).ok();
        term.and_then(|term| term.as_atom().map(Arc::from)).unwrap_or_default()
    };
    Function { module: atom(function.module), name: atom(function.name), arity: function.arity }
}

impl Row {
    /// With no key, it stands for all calls that found no room.
    fn new(known: Option<&(FunctionKey, Values)>, namer: &impl Namer) -> Self {
        let function = match known {
            Some((key, _)) => named(*key, namer),
            None => Function { module: "_".into(), name: "_".into(), arity: 0 },
        };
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
    }

    /// All its calls so far, as a map of the summary's `stats`.
    pub fn to_term(&self) -> Term {
        self.total.to_term(&self.function, &self.key, false)
    }
}

pub struct Report {
    statistics: Arc<Statistics>,
    rows: Vec<Row>,
    /// The row of each key, by its number. Keys that differ only in a secret share one.
    places: BTreeMap<usize, usize>,
    /// When the open interval began, and when it was told to end.
    began: i64,
    pub due: Option<i64>,
    /// Since when the recorder is held, as it is while its trace starts and ends. That time is in no interval.
    held_since: Option<i64>,
    mutes: Mutes,
}

impl Report {
    pub fn new(statistics: Arc<Statistics>, start: i64) -> Self {
        Report {
            statistics,
            rows: Vec::new(),
            places: BTreeMap::new(),
            began: start,
            due: None,
            held_since: None,
            mutes: Mutes::default(),
        }
    }

    pub fn set_held(&mut self, is_held: bool, now: i64) {
        if is_held {
            self.held_since.get_or_insert(now);
        } else if self.held_since.take().is_some() {
            self.began = now;
        }
    }

    /// Stops or resumes the counting of these calls.
    pub fn set_muted(&mut self, changed: &[Muted], is_muted: bool, now: i64) {
        self.mutes.set(changed, is_muted, now);
        let keys = &self.statistics.keys;
        keys.set_mutes(self.mutes.active());
        keys.functions().for_each(|(_, function)| self.mutes.update(function, now));
    }

    pub fn has_shown_values(&self) -> bool {
        self.statistics.keys.has_values()
    }

    /// Takes what the lanes have flushed.
    pub fn collect(&mut self, namer: &impl Namer, mut scrubber: Option<&mut Scrubber>) {
        let Statistics { keys, counters, .. } = &*self.statistics;
        for number in (0..CAPACITY).filter(|&number| keys.is_ready(number)) {
            let Some(tally) = counters.take(number) else { continue };
            let place = *self.places.entry(number).or_insert_with(|| {
                let mut row = Row::new(keys.get(number), namer);
                let shown = row.key.clone();
                if let Some(scrubber) = &mut scrubber {
                    row.key = scrub_each(&shown, scrubber);
                }
                let is_same = |known: &Row| known.function == row.function && known.key == row.key;
                let earlier = (row.key != shown).then(|| self.rows.iter().position(is_same));
                earlier.flatten().unwrap_or_else(|| {
                    self.rows.push(row);
                    self.rows.len() - 1
                })
            });
            let row = &mut self.rows[place];
            row.total.add(&tally);
            row.unwritten.get_or_insert_default().add(&tally);
        }
    }

    pub fn has_unwritten(&self) -> bool {
        self.rows.iter().any(|row| row.unwritten.is_some())
    }

    /// The most called first.
    pub fn rows(&self) -> Vec<Row> {
        let mut rows = self.rows.clone();
        rows.sort_by_key(|row| std::cmp::Reverse(row.total.calls));
        rows
    }

    /// Ends the interval, and gives a block with its record.
    pub fn end_interval(&mut self, time: i64, namer: &impl Namer) -> Option<BlockWriter> {
        let row =
            |row: &mut Row| Some(row.unwritten.take()?.to_term(&row.function, &row.key, true));
        let rows = Term::List(self.rows.iter_mut().filter_map(row).collect());
        let start = std::mem::replace(&mut self.began, time);
        let end = self.held_since.unwrap_or(time).min(time).max(start);
        let mut data =
            vec![(Term::atom("ns"), Term::Integer(end - start)), (Term::atom("rows"), rows)];
        let muted = Vec::from_iter(self.mutes.end_interval(start, end).into_iter().map(
            |(function, time)| {
                Term::Tuple(vec![named(function, namer).to_term(), Term::Integer(time)])
            },
        ));
        if !muted.is_empty() {
            data.push((Term::atom("muted"), Term::List(muted)));
        }
        let mut block =
            BlockWriter::new(Shape { bytes: 0, term_bytes: 0, event_symbols: 0 }).ok()?;
        block.start(STREAM, 0, time);
        block.begin(Kind::Record, 0, time, Fields::default());
        block.atom(RecordKind::Stats.name());
        block.term(&Term::Map(data));
        block.finish();
        Some(block)
    }
}
