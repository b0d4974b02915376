//! The node's load over time: the highest reading in each slice, on any of the nodes.

use std::collections::BTreeMap;

use ferrotrace_format::Record;
use ferrotrace_format::records::SchedulerKind;

/// Readings by slice.
pub type Readings = BTreeMap<u32, i64>;

/// The readings so far.
#[derive(Default)]
pub struct Timeline {
    /// The percent of their time that the normal schedulers worked.
    pub busy: Readings,
    /// How many processes waited for one of those.
    pub run_queue: Readings,
    /// The length of the longest mailbox.
    pub mailbox: Readings,
    /// The node's bytes.
    pub memory: Readings,
}

fn note(readings: &mut Readings, slice: u32, value: Option<i64>) {
    if let Some(value) = value {
        let highest = readings.entry(slice).or_default();
        *highest = value.max(*highest);
    }
}

impl Timeline {
    pub(super) fn take(&mut self, record: &Record, slice: u32) {
        match record {
            Record::Memory(sample) => note(&mut self.memory, slice, sample.kind("total")),
            Record::Processes(sample) => {
                let percent = |busy: f64| (100.0 * busy.clamp(0.0, 1.0)).round() as i64;
                note(&mut self.busy, slice, sample.busy[SchedulerKind::Normal].map(percent));
                note(&mut self.run_queue, slice, Some(sample.run_queues[SchedulerKind::Normal]));
                note(
                    &mut self.mailbox,
                    slice,
                    sample.top.iter().map(|process| process.mailbox).max(),
                );
            }
            _ => {}
        }
    }

    /// Makes one slice of every two, so many times over.
    pub(super) fn merge_slices(&mut self, times: u32) {
        for readings in [&mut self.busy, &mut self.run_queue, &mut self.mailbox, &mut self.memory] {
            for (slice, value) in std::mem::take(readings) {
                note(readings, slice.unbounded_shr(times), Some(value));
            }
        }
    }
}
