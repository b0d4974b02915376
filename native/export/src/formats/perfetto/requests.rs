//! A group of tracks for each followed request, with one for each process that worked for it.

use std::collections::HashMap;

use ferrotrace_analysis::driver::Traces;
use ferrotrace_analysis::requests::{Action, HopKind, NamedRequest, RequestFormatter, RequestStep};
use ferrotrace_format::Id;
use ferrotrace_text::units::duration;
use ferrotrace_text::{EventFormatter, escape_controls};

use super::protos::*;
use super::timeline::{TERM_WIDTH, Timeline, annotation};

/// Steps below this many are left out.
const MAX_DEPTH: usize = 200;

pub fn draw(timeline: &mut Timeline, named: &NamedRequest, traces: &Traces) {
    let formatter = EventFormatter { tree: true, ..traces.formatter(TERM_WIDTH) };
    Drawing::new(timeline, named, formatter).work(0, None, 0);
}

struct Drawing<'a> {
    timeline: &'a mut Timeline,
    named: &'a NamedRequest,
    formatter: EventFormatter<'a>,
    group: u64,
    children: Vec<Vec<usize>>,
    /// Each process's tracks, and until when each is taken. Slices on one track cannot overlap.
    tracks: HashMap<&'a Id, Vec<(u64, i64)>>,
}

impl<'a> Drawing<'a> {
    fn new(
        timeline: &'a mut Timeline,
        named: &'a NamedRequest,
        formatter: EventFormatter<'a>,
    ) -> Self {
        let request = &named.request;
        let took = request.entry().duration().map(|took| format!(" ({})", duration(took)));
        let title = EventFormatter { room: 40, ..formatter };
        let name =
            format!("request {}{}", named.formatter(title).title(), took.unwrap_or_default());
        let group = timeline.child(0, &name, None);
        let mut children = request.children();
        children.iter_mut().for_each(|steps| steps.sort_by_key(|&at| request.steps[at].start));
        Drawing { timeline, named, formatter, group, children, tracks: HashMap::new() }
    }

    fn step(&self, at: usize) -> &'a RequestStep {
        &self.named.request.steps[at]
    }

    fn steps(&self) -> RequestFormatter<'a> {
        self.named.formatter(self.formatter)
    }

    /// A step's end, or else the last that its process was seen to do inside it.
    fn reach(&self, at: usize, depth: usize) -> i64 {
        let step = self.step(at);
        let taken = step.start + self.queued(at).unwrap_or(0);
        let of_child = |&child: &usize| match self.step(child).action {
            Action::Hop(_) => self.step(child).start,
            _ => self.reach(child, depth + 1),
        };
        let inside = self.children[at].iter().filter(|_| depth < MAX_DEPTH).map(of_child);
        step.end.unwrap_or_else(|| inside.fold(taken, i64::max)).max(step.start)
    }

    fn queued(&self, at: usize) -> Option<i64> {
        let Action::Hop(hop) = self.step(at).action else { return None };
        Some(&self.named.request.hops[hop]).filter(|hop| hop.kind != HopKind::Spawn)?.queued
    }

    /// Draws a process's work on a track of that process, with the arrow that leads to it.
    fn work(&mut self, at: usize, flow: Option<u64>, depth: usize) {
        let Some(process) = self.step(at).process.as_deref() else { return };
        let (start, end) = (self.step(at).start, self.reach(at, depth));
        let tracks = self.tracks.entry(process).or_default();
        let place = tracks.iter().position(|&(_, until)| until <= start).unwrap_or_else(|| {
            let pid = self.formatter.names().process(process);
            let name = self.named.name(process).map_or(pid.clone(), |name| format!("{name} {pid}"));
            tracks.push((self.timeline.child(self.group, &name, None), end));
            tracks.len() - 1
        });
        tracks[place].1 = end;
        let track = tracks[place].0;
        self.slice(at, track, (start, end), flow, depth);
    }

    fn slice(
        &mut self,
        at: usize,
        track: u64,
        (start, end): (i64, i64),
        flow: Option<u64>,
        depth: usize,
    ) {
        let (name, step) = (self.name(at), self.step(at));
        let debug_annotations =
            if step.end.is_none() { annotation("end", "not in the trace") } else { Vec::new() };
        let begin =
            TrackEvent { name, debug_annotations, terminating_flow_id: flow, ..Default::default() };
        self.timeline.emit(start, track, BEGIN, begin);
        let mut reached = (start + self.queued(at).unwrap_or(0)).min(end);
        if reached > start {
            self.timeline.emit(
                start,
                track,
                BEGIN,
                TrackEvent { name: "queued".into(), ..Default::default() },
            );
            self.timeline.emit(reached, track, END, TrackEvent::default());
        }
        for child in self.children[at].clone().into_iter().filter(|_| depth < MAX_DEPTH) {
            let (step, from) = (self.step(child), self.step(child).start.clamp(reached, end));
            let is_hop = matches!(step.action, Action::Hop(_));
            if !is_hop && (step.end.is_some() || !self.children[child].is_empty()) {
                reached = self.reach(child, depth + 1).clamp(from, end);
                self.slice(child, track, (from, reached), None, depth + 1);
            } else if !step.is_folded {
                let flow_id = (is_hop && step.process.is_some()).then(|| self.timeline.number());
                let instant = TrackEvent { name: self.name(child), flow_id, ..Default::default() };
                self.timeline.emit(from, track, INSTANT, instant);
                if is_hop {
                    self.work(child, flow_id, depth + 1);
                }
            }
        }
        self.timeline.emit(end, track, END, TrackEvent::default());
    }

    fn name(&self, at: usize) -> String {
        let text = if at == 0 { self.steps().title() } else { self.steps().step(self.step(at)) };
        escape_controls(&text).into()
    }
}
