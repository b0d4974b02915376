//! A group of tracks for each followed request, with one for each process that worked for it.

use std::collections::HashMap;
use std::io::Write;

use anyhow::Result;
use ferrotrace_analysis::requests::{Action, HopKind, Step};
use ferrotrace_format::Id;
use ferrotrace_views::Wording;
use ferrotrace_views::requests::{Named, RequestWording};
use ferrotrace_views::text::{duration, harmless};

use super::protos::*;
use super::{TERM_WIDTH, Timeline, annotation};
use crate::export::Job;
use crate::requests::{self, Found};

/// Steps below this many are left out.
const MAX_DEPTH: usize = 200;

pub fn write(job: &Job, timeline: &mut Timeline, out: &mut impl Write) -> Result<()> {
    if !job.input().has_trace(|meta| meta.follows)? {
        return Ok(());
    }
    let (events, filter, mut start) =
        (job.input().quiet().open(false, true)?, job.scope.filter(), 0);
    requests::read(events, job.syntax(), |found| {
        match found {
            Found::Event(item) => start = item.start,
            Found::Request(named, home, _) if filter.admits_request(&named, start, String::new) => {
                Drawing::new(timeline, &named, Wording::new(job.syntax(), home, TERM_WIDTH, true))
                    .strand(0, None, 0);
                out.write_all(timeline.bytes.drain(..).as_slice())?;
            }
            Found::Request(..) => {}
        }
        Ok(())
    })?;
    Ok(())
}

struct Drawing<'a> {
    timeline: &'a mut Timeline,
    named: &'a Named,
    wording: Wording<'a>,
    group: u64,
    children: Vec<Vec<usize>>,
    /// Each process's tracks, and until when each is taken. Slices on one track cannot overlap.
    tracks: HashMap<&'a Id, Vec<(u64, i64)>>,
}

impl<'a> Drawing<'a> {
    fn new(timeline: &'a mut Timeline, named: &'a Named, wording: Wording<'a>) -> Self {
        let request = &named.request;
        let took = request.entry().duration().map(|took| format!(" ({})", duration(took)));
        let title = Wording { room: 40, ..wording };
        let name = format!("request {}{}", named.wording(title).title(), took.unwrap_or_default());
        let group = timeline.child(0, &name, None);
        let mut children = request.children();
        children.iter_mut().for_each(|steps| steps.sort_by_key(|&at| request.steps[at].start));
        Drawing { timeline, named, wording, group, children, tracks: HashMap::new() }
    }

    fn step(&self, at: usize) -> &'a Step {
        &self.named.request.steps[at]
    }

    fn words(&self) -> RequestWording<'a> {
        self.named.wording(self.wording)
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
    fn strand(&mut self, at: usize, flow: Option<u64>, depth: usize) {
        let Some(process) = self.step(at).process.as_deref() else { return };
        let (start, end) = (self.step(at).start, self.reach(at, depth));
        let tracks = self.tracks.entry(process).or_default();
        let place = tracks.iter().position(|&(_, until)| until <= start).unwrap_or_else(|| {
            let pid = self.wording.writer.process(process);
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
                    self.strand(child, flow_id, depth + 1);
                }
            }
        }
        self.timeline.emit(end, track, END, TrackEvent::default());
    }

    fn name(&self, at: usize) -> String {
        let text = if at == 0 { self.words().title() } else { self.words().step(self.step(at)) };
        harmless(&text).into()
    }
}
