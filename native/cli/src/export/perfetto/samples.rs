//! Samples on the timeline: counters for memory and load, and a mark for each CPU sample.

use std::collections::HashSet;

use ferrotrace_analysis::Frame;
use ferrotrace_format::{Meta, Term};
use ferrotrace_views::samples::frame_name;
use ferrotrace_views::text::harmless;
use ferrotrace_views::{Label, Spelling};

use super::protos::*;
use super::{Timeline, annotation};

fn number(entry: &Term, key: &str) -> Option<i64> {
    entry.get(key)?.as_integer()
}

impl Timeline {
    /// Of values with one name, the first has the track.
    fn counters(
        &mut self,
        time: i64,
        meta: &Meta,
        unit: i32,
        values: impl Iterator<Item = (String, Option<i64>)>,
    ) {
        let mut drawn = HashSet::new();
        for (name, counter_value) in values.filter(|(_, value)| value.is_some()) {
            if let Some(track) =
                self.other(meta, name, Some(unit)).filter(|&track| drawn.insert(track))
            {
                self.emit(time, track, COUNTER, TrackEvent { counter_value, ..Default::default() });
            }
        }
    }

    pub(super) fn memory_sample(&mut self, time: i64, data: &Term, meta: &Meta) {
        let kinds = ["total", "processes", "binary", "ets", "code", "atom"]
            .map(|kind| (format!("memory {kind}"), number(data, kind)));
        let tables = data.get("tables").map_or(&[][..], Term::items).iter().filter_map(|table| {
            let bytes = number(table, "bytes")?.saturating_add(number(table, "binaries")?);
            Some((format!("table {}", table.get("name")?.as_atom()?), Some(bytes)))
        });
        self.counters(time, meta, UNIT_BYTES, kinds.into_iter().chain(tables));
    }

    /// A process gets a track for its mailbox once it has had a message in it.
    pub(super) fn process_sample(&mut self, time: i64, data: &Term, meta: &Meta) {
        let busy = match data.get("busy").and_then(|busy| busy.get("normal")) {
            Some(Term::Float(part)) => Some((100.0 * part) as i64),
            _ => None,
        };
        let load = [
            ("schedulers busy, %".into(), busy),
            (
                "run queue".into(),
                data.get("run_queues").and_then(|queues| number(queues, "normal")),
            ),
            ("processes".into(), number(data, "total")),
        ];
        let mailbox = |entry: &Term| {
            let label = Label::new(entry.get("pid")?.as_id()?, meta.identity, &[meta], self.syntax);
            let (name, length) =
                (format!("mailbox {}", label.name_first()), number(entry, "mailbox")?);
            (length > 0 || self.others.keys().any(|(_, known)| *known == name))
                .then_some((name, Some(length)))
        };
        let mailboxes =
            Vec::from_iter(data.get("top").map_or(&[][..], Term::items).iter().filter_map(mailbox));
        self.counters(time, meta, UNIT_COUNT, load.into_iter().chain(mailboxes));
    }

    /// Each kind of process has one track.
    pub(super) fn cpu_sample(&mut self, time: i64, data: &Term, meta: &Meta) {
        let (stack, spelling) = (Frame::stack_of(data), Spelling { syntax: self.syntax, node: "" });
        let Some(owner) = stack.iter().rfind(|frame| frame.can_own()) else { return };
        let process = data.get("pid").and_then(Term::as_id);
        let kind = process.map_or("the VM".into(), |id| {
            Label::new(id, meta.identity, &[meta], self.syntax).kind()
        });
        let track = self.other(meta, format!("cpu: {kind}"), None).unwrap_or_default();
        let frames = Vec::from_iter(stack.iter().rev().map(|frame| frame_name(frame, spelling)));
        let sample = TrackEvent {
            name: harmless(&frame_name(owner, spelling)).into(),
            debug_annotations: annotation("stack", &frames.join(" < ")),
            ..Default::default()
        };
        self.emit(time, track, INSTANT, sample);
    }
}
