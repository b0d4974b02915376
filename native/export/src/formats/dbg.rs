//! The file of `dbg:trace_port(file, …)`: each event's tuple, with `erlang:now/0` as its time.
//!
//! `fprof` gives up at the first tuple that it does not know. So a trace with a call tree is
//! written for it, unless every event is asked for.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Result;
use ferrotrace_analysis::driver::{Item, Query, QueryError};
use ferrotrace_format::{Event, Id, IdKind, Kind, Parts, Record, Term, external};

use crate::job::{Format, Job, Written};

pub const FORMAT: Format = Format {
    name: "dbg",
    about: "The file that dbg:trace_client/3 and fprof:profile/1 read",
    write,
};

const TUPLE: u8 = 0;
const DROPPED: u8 = 1;

fn now(wall: i64) -> Term {
    let micro = wall.max(0) / 1000;
    let parts = [micro / 1_000_000_000_000, micro / 1_000_000 % 1_000_000, micro % 1_000_000];
    Term::Tuple(parts.map(Term::Integer).into())
}

/// `fprof` also wants each `out`, spawn and start of a GC followed by its end, and no other ends.
#[derive(Default)]
struct Fprof {
    /// The processes that are out, or in a GC.
    paused: HashMap<Arc<Id>, Vec<Kind>>,
}

impl Fprof {
    /// The ends that are missing before this event.
    fn overdue(&mut self, event: &Event) -> Vec<Vec<Term>> {
        let runs = matches!(event.kind, Kind::Call | Kind::ReturnTo | Kind::Exit);
        let paused =
            event.tracee.filter(|_| runs).and_then(|tracee| self.paused.remove_entry(tracee));
        let Some((tracee, ends)) = paused else { return Vec::new() };
        let tuple = |end: &Kind| {
            vec![
                Term::atom("trace_ts"),
                Term::Id(tracee.clone()),
                Term::atom(end.name()),
                Term::Integer(0),
            ]
        };
        ends.iter().rev().map(tuple).collect()
    }

    /// The tuple without its time, if `fprof` takes it.
    fn tuple(&mut self, item: &Item, parts: Parts) -> Option<Vec<Term>> {
        use Kind::*;
        let (mut kind, Parts { label, mut message, mut extra, .. }) = (item.event.kind, parts);
        // `<0.0.0>` stands as the sender of a record that is about no process.
        let init = || Id {
            kind: IdKind::Pid,
            node: item.meta.node().into(),
            creation: 0,
            words: [0, 0].into(),
        };
        let tracee = item.event.tracee.cloned().or_else(|| (kind == Record).then(|| init().into()));
        let tracee = tracee.filter(|id| id.kind == IdKind::Pid)?;
        match kind {
            Call => {
                let caller = item
                    .event
                    .caller()
                    .flatten()
                    .map_or(Term::atom("undefined"), |caller| caller.to_term());
                extra = Some(Term::Tuple(vec![Term::atom("cp"), caller]));
            }
            Record => {
                message = Term::Tuple(vec![Term::atom("ferrotrace"), label?, message]);
                (kind, extra) = (Send, Some(Term::atom("ferrotrace")));
            }
            Out => self.paused.entry(tracee.clone()).or_default().push(In),
            GcMinorStart => self.paused.entry(tracee.clone()).or_default().push(GcMinorEnd),
            GcMajorStart => self.paused.entry(tracee.clone()).or_default().push(GcMajorEnd),
            In | GcMinorEnd | GcMajorEnd => {
                _ = self.paused.get_mut(&tracee)?.pop_if(|awaited| *awaited == kind)?
            }
            Spawn | Spawned => {
                let child = match (kind, &message) {
                    (Spawn, Term::Id(child)) => child,
                    _ => &tracee,
                };
                self.paused.insert(child.clone(), vec![In]);
            }
            ReturnTo | Send | SendToNonExistingProcess | Receive | Exit => {}
            Link | Unlink | GettingLinked | GettingUnlinked | Register | Unregister => {}
            _ => return None,
        }
        if self.paused.get(&tracee).is_some_and(Vec::is_empty) {
            self.paused.remove(&tracee);
        }
        Some(
            [Term::atom("trace_ts"), Term::Id(tracee), Term::atom(kind.name()), message]
                .into_iter()
                .chain(extra)
                .collect(),
        )
    }
}

struct TraceFile<'a> {
    out: &'a mut dyn Write,
    keeps_every_event: bool,
    fprof: Fprof,
    left_out: u64,
}

impl TraceFile<'_> {
    fn put(&mut self, tag: u8, number: u32, bytes: &[u8]) -> io::Result<()> {
        self.out.write_all(&[&[tag][..], &number.to_be_bytes(), bytes].concat())
    }
}

impl Query for TraceFile<'_> {
    fn take(&mut self, item @ Item { event, meta, .. }: &Item) -> Result<(), QueryError> {
        let overdue = self.fprof.overdue(event);
        let tuple = if meta.call_tree && !self.keeps_every_event {
            self.fprof.tuple(item, event.parts()?)
        } else if let Some(Record::Gap(gap)) = item.record {
            return Ok(self.put(DROPPED, gap.count.try_into().unwrap_or(u32::MAX), &[])?);
        } else {
            event.to_term()?.fields().split_last().map(|(_, untimed)| untimed.to_vec())
        };
        let Some(tuple) = tuple else {
            self.left_out +=
                u64::from(!matches!(event.kind, Kind::In | Kind::GcMinorEnd | Kind::GcMajorEnd));
            return Ok(());
        };
        for mut tuple in overdue.into_iter().chain([tuple]) {
            tuple.push(now(item.steady_time()));
            let mut bytes = vec![external::VERSION];
            external::write(&Term::Tuple(tuple), &mut bytes);
            self.put(TUPLE, bytes.len() as u32, &bytes)?;
        }
        Ok(())
    }
}

fn write(job: &Job, out: &mut dyn Write) -> Result<Written> {
    let mut file = TraceFile {
        out,
        keeps_every_event: job.keeps_every_event,
        fprof: Fprof::default(),
        left_out: 0,
    };
    let driver = job.read(&mut file)?;
    let note = format!(
        "left out {} events that fprof refuses, such as results; --every-event keeps them",
        file.left_out
    );
    Ok(Written::with_losses(driver, (file.left_out > 0).then_some(note)))
}
