//! Writes events that were read from a trace to a new file, perhaps with other terms.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::sync::Arc;

use crate::layout::frame::{Frame, FrameKind};
use crate::layout::keyed::Keyed;
use crate::layout::wire::field;
use crate::read::event::{Event, Parts};
use crate::read::meta::Meta;
use crate::term::{Function, Id, Term};
use crate::write::block_writer::Fields;
use crate::write::trace_writer::TraceWriter;

const MAX_PROCESSES: usize = 50_000;

/// One new file, of one trace.
pub struct Rewriter<W> {
    file: TraceWriter<W>,
    offset: Option<i64>,
    /// The processes that events have named, and whether each one's names are in the file.
    processes: HashMap<Arc<Id>, bool>,
    in_block: HashSet<Arc<Id>>,
}

impl<W: Write> Rewriter<W> {
    /// Begins the file with this header.
    pub fn new(out: W, mut header: Keyed, meta: &Meta) -> io::Result<Self> {
        header.retain(|key, _| !matches!(&**key, "sequence" | "name_before" | "name_after"));
        let (offset, processes, in_block) = Default::default();
        let mut rewriter =
            Rewriter { file: TraceWriter::new(out, &header)?, offset, processes, in_block };
        rewriter.follow_clock(meta.offset.map(|_| meta.first_offset), meta.start().unwrap_or(0))?;
        rewriter.file.write(&Frame::of_value(FrameKind::Records, &meta.records.definitions()))?;
        Ok(rewriter)
    }

    fn follow_clock(&mut self, offset: Option<i64>, time: i64) -> io::Result<()> {
        match std::mem::replace(&mut self.offset, offset) {
            known if known == offset => Ok(()),
            _ => offset.map_or(Ok(()), |offset| {
                self.file
                    .write(&Frame::of_times(FrameKind::Clock, &[time, time.saturating_add(offset)]))
            }),
        }
    }

    /// Adds an event with these parts, which have the shape of its own. Events come in time order.
    pub fn add(&mut self, event: &Event, parts: &Parts, meta: &Meta) -> io::Result<()> {
        if self.file.block.is_full() || meta.offset != self.offset {
            self.end_block(meta)?;
            self.follow_clock(meta.offset, event.time)?;
        }
        self.in_block.extend(event.tracee.cloned());
        let tracee = self.file.prepare(event.time, event.tracee);
        let (block, words) = (&mut self.file.block, &mut self.file.words);
        let mut symbol = |function: &Arc<Function>| block.function(words.of_function(function));
        let function = event.function().filter(|_| !event.kind.has_label()).map(&mut symbol);
        let caller = event.caller().map(|caller| caller.map(&mut symbol));
        if event.at.is_short {
            block.short(event.kind, tracee, event.time, function.unwrap_or_default());
            return Ok(());
        }
        let flags = event.at.fields;
        let match_result = parts.match_result.as_ref().filter(|_| flags & field::MATCH_RESULT != 0);
        let fields = Fields {
            extra: parts.extra.is_some(),
            match_result: match_result.is_some(),
            scheduler: parts.scheduler.is_some(),
            returns: flags & field::RETURNS != 0,
            caller,
            dirty_io: flags & field::DIRTY_IO != 0,
        };
        block.begin(event.kind, tracee, event.time, fields);
        let mut terms = Vec::from_iter(&parts.label);
        match (function, parts.message.fields()) {
            (Some(function), [_, _, Term::List(arguments)]) => {
                block.call(function);
                terms.extend(arguments);
            }
            (Some(function), _) => block.symbol(function),
            (None, _) => terms.push(&parts.message),
        }
        terms.extend(parts.extra.iter().chain(match_result).chain(&parts.scheduler));
        terms.into_iter().for_each(|term| block.term_with(term, &mut |leaf| words.if_symbol(leaf)));
        block.finish();
        Ok(())
    }

    fn end_block(&mut self, meta: &Meta) -> io::Result<()> {
        if self.file.block.size() == 0 {
            return Ok(());
        }
        let processes = Vec::from_iter(self.in_block.drain());
        self.write_names(processes, meta)?;
        self.file.end_block()
    }

    fn write_names(&mut self, processes: Vec<Arc<Id>>, meta: &Meta) -> io::Result<()> {
        let mut names = Vec::new();
        for id in &processes {
            let known = meta.description(id);
            if self.processes.get(id) != Some(&true) {
                names.extend(known.map(|known| (id, known)));
            }
            if self.processes.len() < MAX_PROCESSES {
                self.processes.insert(id.clone(), known.is_some());
            }
        }
        self.file.describe(names)
    }

    /// Writes the end. A file that had none, or that was not a rotation's last, ends as `exported`.
    pub fn finish(mut self, meta: &Meta) -> io::Result<()> {
        self.end_block(meta)?;
        // Samples name processes that have no event, and a name can come after a process's events.
        self.processes.clear();
        self.write_names(meta.described().cloned().collect(), meta)?;
        self.file.write(&Frame::of_value(FrameKind::Records, &meta.records.definitions()))?;
        self.file.write(&Frame::of_value(FrameKind::Totals, &meta.totals))?;
        let mut end = meta.end.clone().unwrap_or_default();
        if matches!(meta.reason(), None | Some("continued")) {
            end.insert("reason".into(), "exported".into());
        }
        self.file.write(&Frame::of_value(FrameKind::End, &end))
    }
}
