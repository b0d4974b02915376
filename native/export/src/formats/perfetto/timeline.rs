//! The tracks of nodes and processes, and the packets on them.

use std::collections::{HashMap, HashSet};

use ferrotrace_analysis::driver::Item;
use ferrotrace_analysis::messages::InFlight;
use ferrotrace_analysis::replay::{FunctionId, Process};
use ferrotrace_format::Meta;
use ferrotrace_text::{ProcessLabel, escape_controls};
use prost::Message;

use super::protos::*;

pub const TERM_WIDTH: usize = 200;
const MAX_COUNTERS: usize = 200;

pub struct Thread {
    node: u64,
    pub track: u64,
    name: String,
    /// The track for scheduling, and whether a stretch of running and a GC are open on it.
    states: Option<u64>,
    open: [bool; 2],
}

/// The packets that are not written yet, and the tracks so far.
#[derive(Default)]
pub struct Timeline {
    pub bytes: Vec<u8>,
    /// The last number that a track or a flow was given.
    numbered: u64,
    nodes: HashMap<u64, u64>,
    pub threads: HashMap<usize, Thread>,
    /// A node's tracks for records, and for counters.
    pub others: HashMap<(u64, String), u64>,
    pub interned: HashSet<FunctionId>,
    pub in_flight: InFlight<u64>,
}

pub fn annotation(name: &str, text: &str) -> Vec<DebugAnnotation> {
    vec![DebugAnnotation { name: name.into(), string_value: escape_controls(text).into() }]
}

impl Timeline {
    pub fn put(&mut self, packet: TracePacket) {
        let packet = TracePacket { trusted_packet_sequence_id: 1, ..packet };
        // A trace is a message whose first field is its packets.
        self.bytes.push(1 << 3 | 2);
        self.bytes.append(&mut packet.encode_length_delimited_to_vec());
    }

    pub fn emit(&mut self, time: i64, track_uuid: u64, r#type: i32, event: TrackEvent) {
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

    pub fn number(&mut self) -> u64 {
        self.numbered += 1;
        self.numbered
    }

    pub fn child(
        &mut self,
        parent_uuid: u64,
        name: &str,
        counter: Option<CounterDescriptor>,
    ) -> u64 {
        let (uuid, name) = (self.number(), escape_controls(name).into());
        self.describe(TrackDescriptor { uuid, name, parent_uuid, counter, ..Default::default() })
    }

    fn node(&mut self, meta: &Meta) -> u64 {
        self.nodes.get(&meta.identity).copied().unwrap_or_else(|| {
            let uuid = self.number();
            let process = Some(ProcessDescriptor {
                pid: uuid as i32,
                process_name: escape_controls(meta.node()).into(),
            });
            self.nodes.insert(meta.identity, uuid);
            self.describe(TrackDescriptor { uuid, process, ..Default::default() })
        })
    }

    pub fn other(&mut self, meta: &Meta, name: String, unit: Option<i32>) -> Option<u64> {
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
    pub fn track(
        &mut self,
        process: &Process,
        Item { meta, traces, .. }: &Item,
        renames: bool,
    ) -> u64 {
        let known = self.threads.get(&process.slot).map(|thread| (thread.node, thread.track));
        if let Some((_, track)) = known.filter(|_| !renames) {
            return track;
        }
        let (node, track) = known.unwrap_or_else(|| (self.node(meta), self.number()));
        let label = ProcessLabel::new(&process.id, meta.identity, &[meta], traces.syntax);
        let name = escape_controls(&label.name_first()).into_owned();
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
    pub fn state(&mut self, slot: usize, time: i64, level: usize, begins: Option<&str>) {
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
}
