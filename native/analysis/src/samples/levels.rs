//! Follows what a node has many of: processes by kind, the levels, their owners, and the code that raises them.

use std::collections::{BTreeMap, HashMap};

use ferrotrace_format::Record;
use ferrotrace_format::records::{
    CallerSample, KindReading, LevelSample, Making, OwnerReading, Possession, ProcessKind,
};

use super::gauge::place;
use super::history::{History, add};
use crate::driver::{Item, Query, QueryError, bounded};

/// Past this many kinds or owners, those that were last seen longest ago make way.
const MAX_KEYS: usize = 1000;

/// One trace's. Births, deaths, and what was opened and closed count from the first reading.
#[derive(Default)]
#[allow(missing_docs)]
pub struct Levels {
    pub samples: History<LevelSample>,
    pub kinds: HashMap<ProcessKind, History<KindReading>>,
    pub owners: HashMap<(Possession, ProcessKind), History<OwnerReading>>,
    /// The latest of each topic that has any caller.
    pub callers: HashMap<Making, CallerSample>,
    /// When the kinds and the owners were last read.
    kinds_time: Option<i64>,
    owners_time: Option<i64>,
}

/// The levels of some traces.
#[derive(Default)]
pub struct LevelSamples {
    /// By the trace's identity.
    pub by_trace: BTreeMap<u64, Levels>,
}

impl Levels {
    /// The kinds that led at the end, in order.
    pub fn current_kinds(&self) -> BTreeMap<&ProcessKind, &History<KindReading>> {
        self.kinds.iter().filter(|(_, history)| history.last_time() == self.kinds_time).collect()
    }

    /// The same for the owners.
    pub fn current_owners(&self) -> BTreeMap<&(Possession, ProcessKind), &History<OwnerReading>> {
        self.owners.iter().filter(|(_, history)| history.last_time() == self.owners_time).collect()
    }

    fn take_kind(&mut self, reading: &KindReading, time: i64) -> Option<()> {
        let history = place(&mut self.kinds, reading.kind.as_ref()?, MAX_KEYS, age);
        let (born, died) = history
            .last()
            .map_or((0, 0), |last| (add(last.born, reading.born), add(last.died, reading.died)));
        history.push(time, KindReading { born, died, ..reading.clone() });
        self.kinds_time = Some(time);
        Some(())
    }

    fn take_owner(&mut self, reading: &OwnerReading, time: i64) -> Option<()> {
        let key = (reading.what?, reading.kind.clone()?);
        let history = place(&mut self.owners, &key, MAX_KEYS, age);
        let (opened, closed) = history.last().map_or((0, 0), |last| {
            (add(last.opened, reading.opened), add(last.closed, reading.closed))
        });
        history.push(time, OwnerReading { opened, closed, ..reading.clone() });
        self.owners_time = Some(time);
        Some(())
    }
}

fn age<T>(history: &History<T>) -> i64 {
    history.last_time().unwrap_or(i64::MIN)
}

impl Query for LevelSamples {
    fn take(&mut self, &Item { event, record, meta, .. }: &Item) -> Result<(), QueryError> {
        let Some(record @ (Record::Kinds(_) | Record::Levels(_) | Record::Callers(_))) = record
        else {
            return Ok(());
        };
        let (levels, time) = (self.by_trace.entry(meta.identity).or_default(), bounded(event.time));
        match record {
            Record::Kinds(sample) => {
                sample.kinds.iter().for_each(|reading| _ = levels.take_kind(reading, time))
            }
            Record::Levels(sample) => {
                sample.owners.iter().for_each(|reading| _ = levels.take_owner(reading, time));
                levels.samples.push(time, LevelSample { owners: Vec::new(), ..sample.clone() });
            }
            Record::Callers(sample @ CallerSample { topic: Some(topic), callers, .. })
                if !callers.is_empty() =>
            {
                levels.callers.insert(*topic, sample.clone());
            }
            _ => {}
        }
        Ok(())
    }
}
