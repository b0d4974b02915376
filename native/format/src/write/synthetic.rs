//! Makes traces without a VM, through the real encoder, for tests and benchmarks.

use crate::kinds::Kind;
use crate::layout::frame::{Frame, FrameKind, Framer};
use crate::layout::keyed::Keyed;
use crate::read::source::Source;
use crate::term::external;
use crate::term::{Id, IdKind, Term};
use crate::write::block_writer::{BlockWriter, Fields, FunctionKey, Namer, Shape, Word};

/// Names words below 1,000 as the pids `<0.N.0>`, and the others as the atoms `a1000`, ….
pub struct Numbered;

impl Namer for Numbered {
    fn name(&self, word: Word, out: &mut Vec<u8>) {
        let term = if word < 1000 { pid(word as u32) } else { Term::atom(&format!("a{word}")) };
        external::write(&term, out);
    }
}

/// `<0.N.0>`.
pub fn pid(number: u32) -> Term {
    let (node, words) = ("nonode@nohost".into(), [number, 0].into());
    Term::Id(Id { kind: IdKind::Pid, node, creation: 0, words }.into())
}

/// `a1000:aN/1`, where N is 1,000 more than `number`.
pub fn function(number: u64) -> FunctionKey {
    FunctionKey { module: 1000, name: 1000 + number, arity: 1 }
}

/// Appends a send from `<0.1.0>` whose message `write` writes.
pub fn send(block: &mut BlockWriter, time: i64, write: impl FnOnce(&mut BlockWriter)) {
    block.begin(Kind::Send, 1, time, Fields::default());
    write(block);
    block.finish();
}

/// A trace file in the making.
pub struct Builder {
    /// The file so far.
    pub bytes: Vec<u8>,
    framer: Framer,
    block: BlockWriter,
    blocks: u64,
}

impl Builder {
    /// Starts a file whose wall clock is `offset` ahead of its monotonic one.
    pub fn new(offset: i64) -> Self {
        let shape = Shape { bytes: 64 << 10, term_bytes: 4096, event_symbols: 1024 };
        let block = BlockWriter::new(shape).expect("memory for one block");
        let mut builder =
            Builder { bytes: Vec::new(), framer: Framer::default(), block, blocks: 0 };
        builder.keyed(FrameKind::Header, "start", "0");
        builder.frame(&Frame::of_times(FrameKind::Clock, &[0, offset]));
        builder
    }

    /// Appends any frame.
    pub fn frame(&mut self, frame: &Frame) -> &mut Self {
        self.framer.write(frame, &mut self.bytes);
        self
    }

    fn keyed(&mut self, kind: FrameKind, key: &str, text: &str) -> &mut Self {
        self.frame(&Frame::of_value(kind, &Keyed::from([(key.into(), text.into())])))
    }

    /// Appends a block of what `fill` writes.
    pub fn block(&mut self, stream: u32, fill: impl FnOnce(&mut BlockWriter)) -> &mut Self {
        self.blocks += 1;
        self.block.start(stream, self.blocks, 0);
        fill(&mut self.block);
        let mut payload = Vec::new();
        self.block.encode(&Numbered, &mut payload);
        self.frame(&Frame::new(FrameKind::Block, &payload))
    }

    /// Appends a block with a minimal call at each of the times.
    pub fn calls(&mut self, stream: u32, times: impl IntoIterator<Item = i64>) -> &mut Self {
        self.block(stream, |block| {
            for time in times {
                let function =
                    block.called(function((time as u64).wrapping_mul(0x9e37_79b9) >> 8 & 0xff));
                block.short(Kind::Call, 1 + u64::from(stream % 100), time, function);
            }
        })
    }

    /// Appends a header, which takes the place of the first.
    pub fn header(&mut self, pairs: &[(&str, &str)]) -> &mut Self {
        let header = Keyed::from_iter(pairs.iter().map(|&(key, text)| (key.into(), text.into())));
        self.frame(&Frame::of_value(FrameKind::Header, &header))
    }

    /// Appends a block with one of Ferrotrace's own records, which is about no process.
    pub fn record(&mut self, time: i64, kind: &str, data: &Term) -> &mut Self {
        self.block(0, |block| {
            block.begin(Kind::Record, 0, time, Fields::default());
            block.atom(kind);
            block.term(data);
            block.finish();
        })
    }

    /// Appends a watermark.
    pub fn watermark(&mut self, time: i64) -> &mut Self {
        self.frame(&Frame::of_times(FrameKind::Watermark, &[time]))
    }

    /// Ends the file and takes its bytes. What follows is the next file of the series.
    pub fn end(&mut self, reason: &str) -> Vec<u8> {
        std::mem::take(&mut self.keyed(FrameKind::End, "reason", reason).bytes)
    }
}

/// A source that gives a whole file's bytes.
pub fn source(file: Vec<u8>) -> Source {
    let mut unread = Some(file);
    Source::of_stream(Box::new(move || unread.take()))
}
