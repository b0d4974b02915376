//! Reads both of the sources that can tell where the time went.

use std::io;

use ferrotrace_format::{Events, FileError, Meta, Record, Source};

use super::times::{StackTimes, Unit};
use crate::driver::{Item, Outside, Query, QueryError, Traces};
use crate::replay::{Observer, Replay};

/// The timed calls and the CPU samples of some traces.
#[allow(missing_docs)]
pub struct CallsAndSamples<O> {
    pub calls: Replay<O>,
    pub samples: StackTimes,
}

impl<O: Observer> CallsAndSamples<O> {
    /// The observer adds up the calls.
    pub fn new(observer: O) -> Self {
        CallsAndSamples { calls: Replay::new(observer), samples: StackTimes::new(Unit::Cpu) }
    }

    /// Whether a view is of the samples: if they are asked for, or if they are all that has times.
    pub fn shows_samples(&self, is_asked: bool, has_timed_calls: bool) -> bool {
        is_asked || self.samples.total.samples > 0 && !has_timed_calls
    }
}

impl<O: Observer> Query for CallsAndSamples<O> {
    fn prepare(&mut self, source: &mut Source) -> Result<(), FileError> {
        self.calls.prepare(source)
    }

    #[inline(always)]
    fn take(&mut self, item: &Item) -> Result<(), QueryError> {
        if let Some(Record::Cpu(sample)) = item.record {
            self.samples.add_sample(sample, item, None);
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
