//! Calls as slices, scheduling as states, and any other event as a mark.

use ferrotrace_analysis::calls::Placement;
use ferrotrace_analysis::driver::Item;
use ferrotrace_analysis::replay::{EndedCall, NewCall, Observer, Process, TimeSplit};
use ferrotrace_format::{Kind, Parts, Record};
use ferrotrace_text::{EventFormatter, escape_controls};
use ferrotrace_views::events::describe;

use super::protos::*;
use super::timeline::{TERM_WIDTH, Timeline, annotation};

fn text(item: &Item, parts: &Parts) -> String {
    let formatter = EventFormatter::new(item.traces.syntax, item.meta.node(), TERM_WIDTH, true);
    describe(formatter, item.event.kind, parts, &Placement::default()).0
}

impl Timeline {
    fn call(&mut self, call: &NewCall, r#type: i32) {
        let (track, name_iid) = (
            self.track(call.process, call.item, call.parent.is_none()),
            u64::from(call.function.0) + 1,
        );
        if self.interned.insert(call.function) {
            let name = call.item.traces.names().mfa(&call.functions[call.function]);
            let event_name = Some(EventName { iid: name_iid, name: escape_controls(&name).into() });
            self.put(TracePacket {
                interned_data: Some(InternedData { event_name }),
                sequence_flags: NEEDS_STATE,
                ..Default::default()
            });
        }
        let has_arguments = |parts: &Parts| {
            parts.message.fields().last().is_some_and(|last| !last.items().is_empty())
        };
        let parts = call.item.event.parts().ok().filter(has_arguments);
        let debug_annotations =
            parts.map_or(Vec::new(), |parts| annotation("call", &text(call.item, &parts)));
        self.emit(
            call.process.now(),
            track,
            r#type,
            TrackEvent { name_iid, debug_annotations, ..Default::default() },
        );
    }

    fn instant(&mut self, process: Option<&Process>, item @ Item { event, meta, .. }: &Item) {
        let Ok(parts) = event.parts() else { return };
        let (time, text) = (item.steady_time(), text(item, &parts));
        let name = match item.record {
            Some(Record::Memory(sample)) => return self.memory_sample(sample, item),
            Some(Record::Processes(sample)) => return self.process_sample(sample, item),
            Some(Record::Cpu(sample)) => return self.cpu_sample(sample, item),
            _ if event.kind == Kind::Record => text.trim_start_matches("ferrotrace: "),
            _ => event.kind.name(),
        };
        let mut instant = TrackEvent {
            name: escape_controls(name).into(),
            debug_annotations: annotation("event", &text),
            ..Default::default()
        };
        let Some(process) = process else {
            let track = self.other(meta, "ferrotrace".into(), None).unwrap_or_default();
            return self.emit(time, track, INSTANT, instant);
        };
        match (event.kind, &parts.extra) {
            (Kind::Send, Some(to)) => {
                let flow = *instant.flow_id.insert(self.number());
                self.in_flight.send(&parts.message, to, flow);
            }
            (Kind::Receive, _) => {
                instant.terminating_flow_id = self.in_flight.receive(&parts.message, &process.id)
            }
            _ => {}
        }
        let track = self.track(process, item, true);
        self.emit(process.now(), track, INSTANT, instant);
    }
}

impl Observer for Timeline {
    fn enter(&mut self, call: &NewCall) -> u32 {
        self.call(call, BEGIN);
        0
    }

    fn count(&mut self, call: &NewCall) {
        if call.parent.is_none_or(|(parent, _)| parent != call.function) {
            self.call(call, INSTANT);
        }
    }

    fn leave(&mut self, done: &EndedCall) {
        let Some(thread) = self.threads.get(&done.process.slot) else { return };
        let debug_annotations =
            if done.finished { Vec::new() } else { annotation("end", "not in the trace") };
        self.emit(
            done.process.now(),
            thread.track,
            END,
            TrackEvent { debug_annotations, ..Default::default() },
        );
    }

    fn result(&mut self, process: &Process, item: &Item, _: u32, _: TimeSplit) {
        self.instant(Some(process), item);
    }

    fn see(&mut self, process: Option<&Process>, item @ Item { event, .. }: &Item, _: u32) {
        use Kind::*;
        let state = match event.kind {
            ReturnTo => return,
            In if event.is_on_dirty_io() => Some((0, Some("dirty I/O"))),
            In | InExiting => Some((0, Some("running"))),
            Out | OutExiting | OutExited | Exit => Some((0, None)),
            GcMinorStart => Some((1, Some("minor gc"))),
            GcMajorStart => Some((1, Some("major gc"))),
            GcMinorEnd | GcMajorEnd => Some((1, None)),
            _ => None,
        };
        if let Some((process, (level, begins))) = process.zip(state) {
            self.track(process, item, event.kind == In);
            self.state(process.slot, process.now(), level, begins);
        }
        if state.is_none() || event.kind == Exit {
            self.instant(process, item);
        }
    }

    fn forget_state(&mut self, process: &Process) {
        self.state(process.slot, process.now(), 0, None);
    }

    fn retire(&mut self, process: &Process) {
        self.state(process.slot, process.now(), 0, None);
        self.threads.remove(&process.slot);
    }
}
