//! A timeline for Perfetto. A node is one of its processes, and an Erlang process one of its
//! threads, with calls and messages on the thread's track and scheduling and GC on a second.

mod events;
mod protos;
mod requests;
mod samples;
mod timeline;

use std::io::{self, Write};

use anyhow::Result;
use ferrotrace_analysis::driver::{Item, Outside, Query, QueryError, Traces};
use ferrotrace_analysis::replay::Replay;
use ferrotrace_analysis::requests::Requests;
use ferrotrace_format::{FileError, Source};
use ferrotrace_views::notes;

use self::protos::{STATE_CLEARED, TracePacket};
use self::timeline::Timeline;
use crate::job::{Format, Job, Written};

pub const FORMAT: Format =
    Format { name: "perfetto", about: "A timeline for the Perfetto UI", write };

struct Perfetto<'a> {
    replay: Replay<Timeline>,
    requests: Requests,
    has_requests: bool,
    out: &'a mut dyn Write,
}

impl Perfetto<'_> {
    /// Draws the requests that are whole, and writes all that is drawn.
    fn flush(&mut self, traces: &Traces) -> io::Result<()> {
        let timeline = &mut self.replay.observer;
        for named in self.requests.ready.drain(..).filter(|named| named.is_in_scope(traces)) {
            requests::draw(timeline, &named, traces);
        }
        self.out.write_all(timeline.bytes.drain(..).as_slice())
    }

    fn follow(&mut self, item: &Item) -> Result<(), QueryError> {
        self.has_requests |= item.meta.follows;
        self.requests.take(item)?;
        Ok(self.flush(item.traces)?)
    }
}

impl Query for Perfetto<'_> {
    fn prepare(&mut self, source: &mut Source) -> Result<(), FileError> {
        self.replay.prepare(source)
    }

    fn take(&mut self, item: &Item) -> Result<(), QueryError> {
        self.replay.take(item)?;
        self.follow(item)
    }

    fn skip(&mut self, item: &Item, why: Outside) -> Result<(), QueryError> {
        self.replay.skip(item, why)?;
        self.follow(item)
    }

    fn needs_later_events(&self) -> bool {
        self.has_requests
    }

    fn finish(&mut self, traces: &Traces) -> io::Result<()> {
        self.replay.finish(traces)?;
        self.requests.finish(traces)?;
        self.flush(traces)
    }
}

fn write(job: &Job, out: &mut dyn Write) -> Result<Written> {
    let mut timeline = Timeline::default();
    timeline.put(TracePacket { sequence_flags: STATE_CLEARED, ..Default::default() });
    let mut query = Perfetto {
        replay: Replay::new(timeline),
        requests: Requests::default(),
        has_requests: false,
        out,
    };
    let driver = job.read(&mut query)?;
    Ok(Written { notes: notes::of_calls(&query.replay.caveats, &driver.reading()), driver })
}
