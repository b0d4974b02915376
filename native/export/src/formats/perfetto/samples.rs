//! Samples on the timeline: counters for memory and load, and a mark for each CPU sample.

use std::collections::HashSet;

use ferrotrace_analysis::driver::Item;
use ferrotrace_analysis::stacks::StackFrame;
use ferrotrace_format::Id;
use ferrotrace_format::records::{
    CpuSample, MemorySample, ProcessReading, ProcessSample, SchedulerKind, TableReading,
};
use ferrotrace_text::{ProcessLabel, escape_controls};

use super::protos::*;
use super::timeline::{Timeline, annotation};

/// A track stands under its node, so the label does not name that.
fn label(id: &Id, item: &Item) -> ProcessLabel {
    ProcessLabel::new(id, item.meta.identity, &[item.meta], item.traces.syntax)
}

impl Timeline {
    /// Of values with one name, the first has the track.
    fn counters(
        &mut self,
        item: &Item,
        unit: i32,
        values: impl Iterator<Item = (String, Option<i64>)>,
    ) {
        let mut drawn = HashSet::new();
        for (name, counter_value) in values.filter(|(_, value)| value.is_some()) {
            if let Some(track) =
                self.other(item.meta, name, Some(unit)).filter(|&track| drawn.insert(track))
            {
                self.emit(
                    item.steady_time(),
                    track,
                    COUNTER,
                    TrackEvent { counter_value, ..Default::default() },
                );
            }
        }
    }

    pub(super) fn memory_sample(&mut self, sample: &MemorySample, item: &Item) {
        let kinds = ["total", "processes", "binary", "ets", "code", "atom"]
            .map(|kind| (format!("memory {kind}"), sample.kind(kind)));
        let table = |table: &TableReading| {
            Some((format!("table {}", table.name.as_ref()?), Some(table.bytes + table.binaries)))
        };
        self.counters(
            item,
            UNIT_BYTES,
            kinds.into_iter().chain(sample.tables.iter().filter_map(table)),
        );
    }

    /// A process gets a track for its mailbox once it has had a message in it.
    pub(super) fn process_sample(&mut self, sample: &ProcessSample, item: &Item) {
        let load = [
            (
                "schedulers busy, %".into(),
                sample.busy[SchedulerKind::Normal].map(|part| (100.0 * part) as i64),
            ),
            ("run queue".into(), Some(sample.run_queues[SchedulerKind::Normal])),
            ("processes".into(), Some(sample.total)),
        ];
        let mailbox = |process: &ProcessReading| {
            let name = format!("mailbox {}", label(process.pid.as_ref()?, item).name_first());
            (process.mailbox > 0 || self.others.keys().any(|(_, known)| *known == name))
                .then_some((name, Some(process.mailbox)))
        };
        let mailboxes = Vec::from_iter(sample.top.iter().filter_map(mailbox));
        // One that no longer leads has a shorter mailbox than any that does.
        let gone = self
            .others
            .keys()
            .filter(|(trace, name)| *trace == item.meta.identity && name.starts_with("mailbox "));
        let emptied = Vec::from_iter(gone.map(|(_, name)| (name.clone(), Some(0))));
        self.counters(item, UNIT_COUNT, load.into_iter().chain(mailboxes).chain(emptied));
    }

    /// Each kind of process has one track.
    pub(super) fn cpu_sample(&mut self, sample: &CpuSample, item: &Item) {
        let (stack, names) = (StackFrame::stack_of(sample), item.traces.names());
        let Some(owner) = stack.iter().rfind(|frame| frame.can_own()) else { return };
        let kind = sample.pid.as_ref().map_or("the VM".into(), |id| label(id, item).kind());
        let track = self.other(item.meta, format!("cpu: {kind}"), None).unwrap_or_default();
        let frames = Vec::from_iter(stack.iter().rev().map(|frame| frame.name(names)));
        let mark = TrackEvent {
            name: escape_controls(&owner.name(names)).into(),
            debug_annotations: annotation("stack", &frames.join(" < ")),
            ..Default::default()
        };
        self.emit(item.steady_time(), track, INSTANT, mark);
    }
}
