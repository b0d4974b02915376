//! Readings of a quantity, and the bounded tables that hold them.

use std::collections::HashMap;
use std::hash::Hash;

/// A series keeps at most this many points, unless it has an interval of the user's.
const POINTS: usize = 512;
const MAX_POINTS: usize = 100_000;

/// Some readings of one quantity.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Gauge {
    pub first: i64,
    pub last: i64,
    pub min: i64,
    pub max: i64,
    pub samples: u64,
}

impl Gauge {
    pub(crate) fn of(value: i64) -> Self {
        Gauge { first: value, last: value, min: value, max: value, samples: 1 }
    }

    pub(crate) fn add(&mut self, value: i64) {
        self.then(Gauge::of(value));
    }

    pub(crate) fn then(&mut self, later: Gauge) {
        let earlier = if self.samples == 0 { Gauge { samples: 0, ..later } } else { *self };
        let (min, max) = (earlier.min.min(later.min), earlier.max.max(later.max));
        *self = Gauge {
            first: earlier.first,
            last: later.last,
            min,
            max,
            samples: earlier.samples + later.samples,
        };
    }

    /// The same with no reading above `ceiling`.
    pub(crate) fn at_most(self, ceiling: i64) -> Self {
        let [first, last, min, max] =
            [self.first, self.last, self.min, self.max].map(|value| value.min(ceiling));
        Gauge { first, last, min, max, ..self }
    }

    /// From the first reading to the last.
    pub fn growth(&self) -> i64 {
        self.last - self.first
    }
}

/// Readings over time.
#[derive(Debug, Default, Clone)]
pub struct TimeSeries {
    /// All of them.
    pub whole: Gauge,
    /// Those of each stretch, which begins that many nanoseconds into the trace.
    pub points: Vec<(i64, Gauge)>,
    width: i64,
}

impl TimeSeries {
    pub(super) fn add(&mut self, offset: i64, value: i64, interval: Option<i64>) {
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
    pub fn by(&self, width: i64) -> TimeSeries {
        let mut series = TimeSeries {
            whole: self.whole,
            points: Vec::new(),
            width: width.max(self.width).max(1),
        };
        self.points.iter().for_each(|&(offset, gauge)| series.put(offset, gauge));
        series
    }

    /// The nanoseconds in a stretch.
    pub fn width(&self) -> i64 {
        self.width
    }
}

/// The key's value. In a full table, the half that ranks lowest makes way.
pub(super) fn place<'a, K: Hash + Eq + Clone, V: Default>(
    all: &'a mut HashMap<K, V>,
    key: &K,
    most: usize,
    rank: impl Fn(&V) -> i64,
) -> &'a mut V {
    if all.len() >= most && !all.contains_key(key) {
        let mut ranked = Vec::from_iter(all.drain());
        ranked.sort_by_key(|(_, value)| rank(value));
        all.extend(ranked.split_off(most / 2));
    }
    all.entry(key.clone()).or_default()
}
