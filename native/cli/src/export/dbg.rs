//! The file of `dbg:trace_port(file, …)`: each event's tuple, with `erlang:now/0` as its time.
//!
//! `fprof` gives up at the first tuple that it does not know. So a trace with a call tree is
//! written for it, unless every event is asked for.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use ferrotrace_analysis::Caveats;
use ferrotrace_format::{Event, Id, IdKind, Kind, Parts, Term, external};
use ferrotrace_views::Item;

use super::{Job, Written};
use crate::input::warn;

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

pub fn write(job: &Job, every_event: bool, out: &mut impl Write) -> Result<Written> {
    let (mut fprof, mut caveats, mut left_out) = (Fprof::default(), Caveats::default(), 0);
    let mut bytes = Vec::new();
    let events = job.scope.read(&job.input(), |item @ Item { event, meta, .. }, admitted| {
        if !admitted {
            return Ok(());
        }
        let parts = event.parts()?;
        event.record().inspect(|(kind, data)| caveats.note(*kind, data));
        let overdue = fprof.overdue(event);
        let tuple = if meta.call_tree && !every_event {
            fprof.tuple(item, parts)
        } else if let Some((count, _)) = event.gap() {
            out.write_all(&[DROPPED])?;
            return Ok(out.write_all(&u32::try_from(count).unwrap_or(u32::MAX).to_be_bytes())?);
        } else {
            event.to_term()?.fields().split_last().map(|(_, untimed)| untimed.to_vec())
        };
        let Some(tuple) = tuple else {
            left_out +=
                u64::from(!matches!(event.kind, Kind::In | Kind::GcMinorEnd | Kind::GcMajorEnd));
            return Ok(());
        };
        for mut tuple in overdue.into_iter().chain([tuple]) {
            // By one clock, so that time never runs backwards.
            tuple.push(now(event.time.saturating_add(meta.first_offset)));
            bytes.clear();
            bytes.push(external::VERSION);
            external::write(&Term::Tuple(tuple), &mut bytes);
            out.write_all(&[TUPLE])?;
            out.write_all(&(bytes.len() as u32).to_be_bytes())?;
            out.write_all(&bytes)?;
        }
        Ok(())
    })?;
    if left_out > 0 {
        warn(&format!(
            "left out {left_out} events that fprof refuses, such as results; --every-event keeps them"
        ));
    }
    Ok(job.written(caveats, events))
}
