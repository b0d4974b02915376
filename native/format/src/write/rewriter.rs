//! Writes events that were read from a trace to a new file, perhaps with other terms.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::sync::Arc;

use crate::layout::frame::{Frame, FrameKind, Framer};
use crate::layout::keyed::{Keyed, Names};
use crate::layout::wire::field;
use crate::read::event::{Event, Parts};
use crate::read::meta::Meta;
use crate::term::external;
use crate::term::{Function, Id, IdKind, Term};
use crate::write::block_writer::{BlockWriter, Fields, FunctionKey, Namer, Shape, Word};

const SHAPE: Shape = Shape { bytes: 256 << 10, term_bytes: 0, event_symbols: 0 };
/// Past this many in a block, atoms and pids are written in full.
const MAX_SYMBOLS: usize = 30_000;
const MAX_PROCESSES: usize = 50_000;

/// The atoms, pids and ports of one block, in the external format. A word is a place among them plus one.
#[derive(Default)]
struct Words {
    all: Vec<Vec<u8>>,
    numbers: HashMap<Vec<u8>, Word>,
}

impl Words {
    fn of(&mut self, term: &Term) -> Word {
        *self.numbers.entry(external_bytes(term)).or_insert_with_key(|bytes| {
            self.all.push(bytes.clone());
            self.all.len() as Word
        })
    }

    fn of_function(&mut self, function: &Function) -> FunctionKey {
        let [module, name] =
            [&function.module, &function.name].map(|name| self.of(&Term::Atom(name.clone())));
        FunctionKey { module, name, arity: function.arity }
    }

    fn if_symbol(&mut self, term: &Term) -> Option<Word> {
        let is_symbol = matches!(term, Term::Atom(_))
            || term.as_id().is_some_and(|id| id.kind != IdKind::Reference);
        (is_symbol && self.all.len() < MAX_SYMBOLS).then(|| self.of(term))
    }
}

impl Namer for Words {
    fn name(&self, word: Word, out: &mut Vec<u8>) {
        out.extend(&self.all[word as usize - 1]);
    }
}

fn external_bytes(term: &Term) -> Vec<u8> {
    let mut bytes = Vec::new();
    external::write(term, &mut bytes);
    bytes
}

/// One new file, of one trace.
pub struct Rewriter<W> {
    out: W,
    framer: Framer,
    block: BlockWriter,
    words: Words,
    blocks: u64,
    offset: Option<i64>,
    /// The processes that events have named, and whether each one's names are in the file.
    processes: HashMap<Arc<Id>, bool>,
    in_block: HashSet<Arc<Id>>,
}

impl<W: Write> Rewriter<W> {
    /// Begins the file with this header.
    pub fn new(out: W, mut header: Keyed, meta: &Meta) -> io::Result<Self> {
        let block = BlockWriter::new(SHAPE).map_err(io::Error::other)?;
        let (framer, words, blocks, offset, processes, in_block) = Default::default();
        let mut rewriter =
            Rewriter { out, framer, block, words, blocks, offset, processes, in_block };
        header.retain(|key, _| !matches!(&**key, "sequence" | "name_before" | "name_after"));
        rewriter.write(&Frame::of_value(FrameKind::Header, &header))?;
        rewriter.follow_clock(meta.offset.map(|_| meta.first_offset), meta.start().unwrap_or(0))?;
        rewriter.write(&Frame::of_value(FrameKind::Records, &meta.records.definitions()))?;
        Ok(rewriter)
    }

    fn write(&mut self, frame: &Frame) -> io::Result<()> {
        let mut bytes = Vec::new();
        self.framer.write(frame, &mut bytes);
        self.out.write_all(&bytes)
    }

    fn follow_clock(&mut self, offset: Option<i64>, time: i64) -> io::Result<()> {
        match std::mem::replace(&mut self.offset, offset) {
            known if known == offset => Ok(()),
            _ => offset.map_or(Ok(()), |offset| {
                self.write(&Frame::of_times(FrameKind::Clock, &[time, time.saturating_add(offset)]))
            }),
        }
    }

    /// Adds an event with these parts, which have the shape of its own. Events come in time order.
    pub fn add(&mut self, event: &Event, parts: &Parts, meta: &Meta) -> io::Result<()> {
        if self.block.is_full() || meta.offset != self.offset {
            self.end_block(meta)?;
            self.follow_clock(meta.offset, event.time)?;
        }
        if self.block.size() == 0 {
            self.block.start(0, self.blocks, event.time);
        }
        self.in_block.extend(event.tracee.cloned());
        let (block, words) = (&mut self.block, &mut self.words);
        let tracee = event.tracee.map_or(0, |id| words.of(&Term::Id(id.clone())));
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
        if self.block.size() == 0 {
            return Ok(());
        }
        let processes = Vec::from_iter(self.in_block.drain());
        self.write_names(processes, meta)?;
        let (mut payload, (_, last)) = (Vec::new(), self.block.span());
        self.block.encode(&std::mem::take(&mut self.words), &mut payload);
        self.blocks += 1;
        self.block.start(0, self.blocks, last);
        self.write(&Frame::new(FrameKind::Block, &payload))?;
        self.write(&Frame::of_times(FrameKind::Watermark, &[last]))
    }

    fn write_names(&mut self, processes: Vec<Arc<Id>>, meta: &Meta) -> io::Result<()> {
        let mut names = Names::new();
        for id in processes {
            let known = meta.description(&id);
            if self.processes.get(&id) != Some(&true) {
                names.extend(
                    known.map(|known| (external_bytes(&Term::Id(id.clone())), known.clone())),
                );
            }
            if self.processes.len() < MAX_PROCESSES {
                self.processes.insert(id, known.is_some());
            }
        }
        self.write(&Frame::of_value(FrameKind::Names, &names))
    }

    /// Writes the end. A file that had none, or that was not a rotation's last, ends as `exported`.
    pub fn finish(mut self, meta: &Meta) -> io::Result<()> {
        self.end_block(meta)?;
        // Samples name processes that have no event, and a name can come after a process's events.
        self.processes.clear();
        self.write_names(meta.described().cloned().collect(), meta)?;
        self.write(&Frame::of_value(FrameKind::Records, &meta.records.definitions()))?;
        self.write(&Frame::of_value(FrameKind::Totals, &meta.totals))?;
        let mut end = meta.end.clone().unwrap_or_default();
        if matches!(meta.reason(), None | Some("continued")) {
            end.insert("reason".into(), "exported".into());
        }
        self.write(&Frame::of_value(FrameKind::End, &end))
    }
}
