//! A timeline for Perfetto. A node is one of its processes, and an Erlang process one of its
//! threads, with calls and messages on the thread's track and scheduling and GC on a second.

mod protos;
mod requests;
mod samples;

use std::collections::{HashMap, HashSet};
use std::io::Write;

use anyhow::Result;
use ferrotrace_analysis::messages::Post;
use ferrotrace_analysis::{Call, Done, FunctionId, Observer, Placement, Process, Spent};
use ferrotrace_format::{Event, Kind, Meta, Parts, RecordKind};
use ferrotrace_views::text::harmless;
use ferrotrace_views::{Label, Syntax, Wording};
use prost::Message;

use self::protos::*;
use super::{Job, Written};

const TERM_WIDTH: usize = 200;
const MAX_COUNTERS: usize = 200;

struct Thread {
    node: u64,
    track: u64,
    name: String,
    /// The track for scheduling, and whether a stretch of running and a GC are open on it.
    states: Option<u64>,
    open: [bool; 2],
}

struct Timeline {
    syntax: Syntax,
    bytes: Vec<u8>,
    /// The last number that a track or a flow was given.
    numbered: u64,
    nodes: HashMap<u64, u64>,
    threads: HashMap<usize, Thread>,
    /// A node's tracks for records, and for counters.
    others: HashMap<(u64, String), u64>,
    interned: HashSet<FunctionId>,
    post: Post<u64>,
}

fn annotation(name: &str, text: &str) -> Vec<DebugAnnotation> {
    vec![DebugAnnotation { name: name.into(), string_value: harmless(text).into() }]
}

impl Timeline {
    fn put(&mut self, packet: TracePacket) {
        let packet = TracePacket { trusted_packet_sequence_id: 1, ..packet };
        // A trace is a message whose first field is its packets.
        self.bytes.push(1 << 3 | 2);
        self.bytes.append(&mut packet.encode_length_delimited_to_vec());
    }

    fn emit(&mut self, time: i64, track_uuid: u64, r#type: i32, event: TrackEvent) {
        let track_event = Some(TrackEvent { track_uuid, r#type, ..event });
        let timestamp = Some(time.max(0) as u64);
        self.put(TracePacket {
            timestamp,
            track_event,
            sequence_flags: NEEDS_STATE,
            ..Default::default()
        });
    }

    fn describe(&mut self, track: TrackDescriptor) -> u64 {
        let uuid = track.uuid;
        self.put(TracePacket { track_descriptor: Some(track), ..Default::default() });
        uuid
    }

    fn number(&mut self) -> u64 {
        self.numbered += 1;
        self.numbered
    }

    fn child(&mut self, parent_uuid: u64, name: &str, counter: Option<CounterDescriptor>) -> u64 {
        let (uuid, name) = (self.number(), harmless(name).into());
        self.describe(TrackDescriptor { uuid, name, parent_uuid, counter, ..Default::default() })
    }

    fn node(&mut self, meta: &Meta) -> u64 {
        self.nodes.get(&meta.identity).copied().unwrap_or_else(|| {
            let uuid = self.number();
            let process = Some(ProcessDescriptor {
                pid: uuid as i32,
                process_name: harmless(meta.node()).into(),
            });
            self.nodes.insert(meta.identity, uuid);
            self.describe(TrackDescriptor { uuid, process, ..Default::default() })
        })
    }

    fn other(&mut self, meta: &Meta, name: String, unit: Option<i32>) -> Option<u64> {
        // In a group of their own, or they would stand below every process.
        let group = (self.node(meta), String::new());
        let group = self.others.get(&group).copied().unwrap_or_else(|| {
            let track = self.child(0, &format!("{}: samples and notices", meta.node()), None);
            *self.others.entry(group).or_insert(track)
        });
        let key = (group, name);
        if !self.others.contains_key(&key)
            && (unit.is_none() || self.others.len() < MAX_COUNTERS * self.nodes.len())
        {
            let track = self.child(key.0, &key.1, unit.map(|unit| CounterDescriptor { unit }));
            self.others.insert(key.clone(), track);
        }
        self.others.get(&key).copied()
    }

    /// A track is described anew when its process's name becomes known.
    fn track(&mut self, process: &Process, meta: &Meta, renames: bool) -> u64 {
        let known = self.threads.get(&process.slot).map(|thread| (thread.node, thread.track));
        if let Some((_, track)) = known.filter(|_| !renames) {
            return track;
        }
        let (node, track) = known.unwrap_or_else(|| (self.node(meta), self.number()));
        let label = Label::new(&process.id, meta.identity, &[meta], self.syntax);
        let name = harmless(&label.name_first()).into_owned();
        let fresh = || Thread { node, track, name: String::new(), states: None, open: [false; 2] };
        if std::mem::replace(
            &mut self.threads.entry(process.slot).or_insert_with(fresh).name,
            name.clone(),
        ) != name
        {
            let thread =
                Some(ThreadDescriptor { pid: node as i32, tid: track as i32, thread_name: name });
            self.describe(TrackDescriptor { uuid: track, thread, ..Default::default() });
        }
        track
    }

    /// Begins or ends a stretch of running (0) or a GC (1). A GC lies inside the running.
    fn state(&mut self, slot: usize, time: i64, level: usize, begins: Option<&str>) {
        let Some(&Thread { track, states, open, .. }) = self.threads.get(&slot) else { return };
        let Some(states) = states.or_else(|| begins.map(|_| self.child(track, "scheduling", None)))
        else {
            return;
        };
        for _ in open[level..].iter().filter(|open| **open) {
            self.emit(time, states, END, TrackEvent::default());
        }
        begins.inspect(|&name| {
            self.emit(time, states, BEGIN, TrackEvent { name: name.into(), ..Default::default() })
        });
        if let Some(thread) = self.threads.get_mut(&slot) {
            thread.open[level..].fill(false);
            (thread.states, thread.open[level]) = (Some(states), begins.is_some());
        }
    }

    fn text(&self, kind: Kind, parts: &Parts, meta: &Meta) -> String {
        Wording::new(self.syntax, meta.node(), TERM_WIDTH, true)
            .event(kind, parts, &Placement::default())
            .0
    }

    fn call(&mut self, call: &Call, r#type: i32) {
        let (track, name_iid) = (
            self.track(call.process, call.meta, call.parent.is_none()),
            u64::from(call.function.0) + 1,
        );
        if self.interned.insert(call.function) {
            let name =
                Wording::new(self.syntax, "", 0, false).writer.mfa(&call.functions[call.function]);
            let event_name = Some(EventName { iid: name_iid, name: harmless(&name).into() });
            self.put(TracePacket {
                interned_data: Some(InternedData { event_name }),
                sequence_flags: NEEDS_STATE,
                ..Default::default()
            });
        }
        let has_arguments = |parts: &Parts| {
            parts.message.fields().last().is_some_and(|last| !last.items().is_empty())
        };
        let parts = call.event.parts().ok().filter(has_arguments);
        let debug_annotations = parts.map_or(Vec::new(), |parts| {
            annotation("call", &self.text(Kind::Call, &parts, call.meta))
        });
        self.emit(
            call.process.now(),
            track,
            r#type,
            TrackEvent { name_iid, debug_annotations, ..Default::default() },
        );
    }

    fn instant(&mut self, process: Option<&Process>, event: &Event, meta: &Meta) {
        let Ok(parts) = event.parts() else { return };
        let time = event.time.saturating_add(meta.first_offset);
        let (record, text) = (event.record(), self.text(event.kind, &parts, meta));
        let name = match &record {
            Some((RecordKind::Memory, data)) => return self.memory_sample(time, data, meta),
            Some((RecordKind::Processes, data)) => return self.process_sample(time, data, meta),
            Some((RecordKind::Cpu, data)) => return self.cpu_sample(time, data, meta),
            _ if event.kind == Kind::Record => text.trim_start_matches("ferrotrace: "),
            _ => event.kind.name(),
        };
        let mut instant = TrackEvent {
            name: harmless(name).into(),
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
                self.post.send(&parts.message, to, flow);
            }
            (Kind::Receive, _) => {
                instant.terminating_flow_id = self.post.receive(&parts.message, &process.id)
            }
            _ => {}
        }
        let track = self.track(process, meta, true);
        self.emit(process.now(), track, INSTANT, instant);
    }
}

impl Observer for Timeline {
    fn enter(&mut self, call: &Call) -> u32 {
        self.call(call, BEGIN);
        0
    }

    fn count(&mut self, call: &Call) {
        if call.parent.is_none_or(|(parent, _)| parent != call.function) {
            self.call(call, INSTANT);
        }
    }

    fn leave(&mut self, done: &Done) {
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

    fn result(&mut self, process: &Process, event: &Event, meta: &Meta, _: u32, _: Spent) {
        self.instant(Some(process), event, meta);
    }

    fn see(&mut self, process: Option<&Process>, event: &Event, meta: &Meta, _: u32) {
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
            self.track(process, meta, event.kind == In);
            self.state(process.slot, process.now(), level, begins);
        }
        if state.is_none() || event.kind == Exit {
            self.instant(process, event, meta);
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

pub fn write(job: &Job, out: &mut impl Write) -> Result<Written> {
    let (bytes, nodes, threads, others, interned, post) = Default::default();
    let mut timeline = Timeline {
        syntax: job.syntax(),
        bytes,
        numbered: 0,
        nodes,
        threads,
        others,
        interned,
        post,
    };
    timeline.put(TracePacket { sequence_flags: STATE_CLEARED, ..Default::default() });
    let drain = |timeline: &mut Timeline| Ok(out.write_all(timeline.bytes.drain(..).as_slice())?);
    let (mut replay, events) = job.scope.replay(&job.input(), timeline, drain)?;
    replay.finish(events.metas());
    out.write_all(replay.observer.bytes.drain(..).as_slice())?;
    requests::write(job, &mut replay.observer, out)?;
    Ok(job.written(replay.caveats, events))
}
