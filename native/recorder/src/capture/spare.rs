//! Blocks outside the pool, for the records that say what a trace has stopped recording.
//!
//! A trace mutes when it is overloaded, which is just when the pool runs out and files stall. A reader that missed that
//! record would take the muted code for idle. These blocks are allocated when they are needed, so
//! callbacks never use them.

use ferrotrace_format::{BlockWriter, RARE_STREAM, Shape};

const SHAPE: Shape = Shape { bytes: 64 << 10, term_bytes: 4096, event_symbols: 1024 };
/// No lane has this stream's number.
const STREAM: u32 = RARE_STREAM - 4;

/// Which copy of a record a block holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RecordCopy {
    First,
    /// The one in the ring's reserve.
    Rare,
}

/// One lane's spare blocks, until the next sweep takes them.
#[derive(Default)]
pub struct Spares(pub Vec<(RecordCopy, BlockWriter)>);

impl Spares {
    /// A block with room for one more record. `None` if that is full too, or there is no memory.
    pub fn block(&mut self, copy: RecordCopy, time: i64) -> Option<&mut BlockWriter> {
        if !self.0.iter().any(|(held, _)| *held == copy) {
            let mut block = BlockWriter::new(SHAPE).ok()?;
            block.start(if copy == RecordCopy::Rare { RARE_STREAM } else { STREAM }, 0, time);
            self.0.push((copy, block));
        }
        let (_, block) = self.0.iter_mut().find(|(held, _)| *held == copy)?;
        (!block.is_full()).then_some(block)
    }
}
