//! Writes a trace file from decoded terms, as what does not run inside the VM has them.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;

use crate::kinds::Kind;
use crate::layout::frame::{Frame, FrameKind, Framer};
use crate::layout::keyed::{Keyed, Names};
use crate::records::RecordKind;
use crate::term::external;
use crate::term::{Function, Id, IdKind, Term};
use crate::write::block_writer::{BlockWriter, Fields, FunctionKey, Namer, Shape, Word};

const SHAPE: Shape = Shape { bytes: 256 << 10, term_bytes: 0, event_symbols: 0 };
/// Past this many in a block, atoms and pids are written in full.
const MAX_SYMBOLS: usize = 30_000;

/// The atoms, pids and ports of one block, in the external format. A word is a place among them plus one.
#[derive(Default)]
pub(super) struct Words {
    all: Vec<Vec<u8>>,
    numbers: HashMap<Vec<u8>, Word>,
}

impl Words {
    pub fn of(&mut self, term: &Term) -> Word {
        *self.numbers.entry(external_bytes(term)).or_insert_with_key(|bytes| {
            self.all.push(bytes.clone());
            self.all.len() as Word
        })
    }

    pub fn of_function(&mut self, function: &Function) -> FunctionKey {
        let [module, name] =
            [&function.module, &function.name].map(|name| self.of(&Term::Atom(name.clone())));
        FunctionKey { module, name, arity: function.arity }
    }

    pub fn if_symbol(&mut self, term: &Term) -> Option<Word> {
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

/// One new file, with one stream of blocks. Events come in time order.
pub struct TraceWriter<W> {
    out: W,
    framer: Framer,
    pub(super) block: BlockWriter,
    pub(super) words: Words,
    blocks: u64,
}

impl<W: Write> TraceWriter<W> {
    /// Begins the file with this header.
    pub fn new(out: W, header: &Keyed) -> io::Result<Self> {
        let block = BlockWriter::new(SHAPE).map_err(io::Error::other)?;
        let mut writer = TraceWriter {
            out,
            framer: Framer::default(),
            block,
            words: Words::default(),
            blocks: 0,
        };
        writer.write(&Frame::of_value(FrameKind::Header, header))?;
        Ok(writer)
    }

    /// The bytes that the file would begin with if it had this header.
    pub fn beginning(&self, header: &Keyed) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.framer.clone().write_as(0, &Frame::of_value(FrameKind::Header, header), &mut bytes);
        bytes
    }

    /// Appends a frame that is no block.
    pub fn write(&mut self, frame: &Frame) -> io::Result<()> {
        let mut bytes = Vec::new();
        self.framer.write(frame, &mut bytes);
        self.out.write_all(&bytes)
    }

    /// Appends what is known of some processes.
    pub fn describe<'a>(
        &mut self,
        processes: impl IntoIterator<Item = (&'a Arc<Id>, &'a Keyed)>,
    ) -> io::Result<()> {
        let entry = |(id, known): (&Arc<Id>, &Keyed)| {
            (external_bytes(&Term::Id(id.clone())), known.clone())
        };
        self.write(&Frame::of_value(
            FrameKind::Names,
            &Names::from_iter(processes.into_iter().map(entry)),
        ))
    }

    /// Makes the block ready for an event, and gives the word of that event's process.
    pub(super) fn prepare(&mut self, time: i64, tracee: Option<&Arc<Id>>) -> Word {
        if self.block.size() == 0 {
            self.block.start(0, self.blocks, time);
        }
        tracee.map_or(0, |id| self.words.of(&Term::Id(id.clone())))
    }

    /// Adds one of Ferrotrace's own records.
    pub fn record(
        &mut self,
        kind: RecordKind,
        time: i64,
        tracee: Option<&Arc<Id>>,
        data: &Term,
    ) -> io::Result<()> {
        if self.block.is_full() {
            self.end_block()?;
        }
        let tracee = self.prepare(time, tracee);
        self.block.begin(Kind::Record, tracee, time, Fields::default());
        self.block.atom(kind.name());
        self.block.term_with(data, &mut |leaf| self.words.if_symbol(leaf));
        self.block.finish();
        Ok(())
    }

    /// Writes the events so far, if there are any.
    pub fn end_block(&mut self) -> io::Result<()> {
        if self.block.size() == 0 {
            return Ok(());
        }
        let (mut payload, (_, last)) = (Vec::new(), self.block.span());
        self.block.encode(&std::mem::take(&mut self.words), &mut payload);
        self.blocks += 1;
        self.block.start(0, self.blocks, last);
        self.write(&Frame::new(FrameKind::Block, &payload))?;
        self.write(&Frame::of_times(FrameKind::Watermark, &[last]))
    }
}
