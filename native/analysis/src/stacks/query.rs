//! Reads both of the sources that can tell where the time went.

use std::io;

use ferrotrace_format::{Events, FileError, Meta, Record, Source};

use super::times::{StackTimes, Unit};
use crate::driver::{Item, Outside, Query, QueryError, Traces};
use crate::replay::{Observer, Replay};

/// Which stacks a view is asked to show.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum StackSource {
    /// Those of the timed calls, or else those of the CPU samples.
    #[default]
    Any,
    /// Those of the CPU samples.
    Cpu,
    /// Those at which processes wait.
    Waits,
}

impl StackSource {
    /// For the options `samples` and `waiting`.
    pub fn new(wants_samples: bool, wants_waits: bool) -> Self {
        match (wants_waits, wants_samples) {
            (true, _) => StackSource::Waits,
            (_, true) => StackSource::Cpu,
            _ => StackSource::Any,
        }
    }
}

/// The timed calls and the samples of some traces.
#[allow(missing_docs)]
pub struct CallsAndSamples<O> {
    pub calls: Replay<O>,
    pub samples: StackTimes,
    pub source: StackSource,
}

impl<O: Observer> CallsAndSamples<O> {
    /// The observer adds up the calls.
    pub fn new(observer: O, source: StackSource) -> Self {
        let unit = if source == StackSource::Waits { Unit::Waiting } else { Unit::Cpu };
        CallsAndSamples { calls: Replay::new(observer), samples: StackTimes::new(unit), source }
    }

    /// Whether a view is of the samples: if they are asked for, or if they are all that has times.
    pub fn shows_samples(&self, has_timed_calls: bool) -> bool {
        self.source != StackSource::Any || self.samples.total.samples > 0 && !has_timed_calls
    }
}

impl<O: Observer> Query for CallsAndSamples<O> {
    fn prepare(&mut self, source: &mut Source) -> Result<(), FileError> {
        self.calls.prepare(source)
    }

    #[inline(always)]
    fn take(&mut self, item: &Item) -> Result<(), QueryError> {
        match (item.record, self.source) {
            (Some(Record::Waits(wait)), StackSource::Waits) => {
                self.samples.add_wait(wait, item, None)
            }
            (Some(Record::Cpu(sample)), StackSource::Any | StackSource::Cpu) => {
                self.samples.add_sample(sample, item, None)
            }
            _ => {}
        }
        self.calls.take(item)
    }

    #[inline(always)]
    fn take_many(&mut self, events: &mut Events, meta: &Meta, traces: &Traces) {
        self.calls.take_many(events, meta, traces);
    }

    fn skip(&mut self, item: &Item, why: Outside) -> Result<(), QueryError> {
        self.calls.skip(item, why)
    }

    fn finish(&mut self, traces: &Traces) -> io::Result<()> {
        self.calls.finish(traces)
    }
}
