//! Records that come from outside the callbacks, and that the drain fetches: the CPU samples.
//!
//! They are few, and a block has to define every function that it names. So their block stays open
//! over many sweeps, and the watermark waits for it.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use ferrotrace_format::{BlockWriter, RARE_STREAM, Shape, Word};

use crate::sync::locked;

/// No lane has this stream's number.
const STREAM: u32 = RARE_STREAM - 2;

/// A source of records. It is dropped when its trace ends.
pub trait Feed: Send {
    /// Writes the records that are ready, oldest first, and gives a time before which no more are
    /// to come. With `is_urgent`, it writes all that it has.
    fn pull(&mut self, is_urgent: bool, blocks: &mut FeedBlocks) -> i64;
    /// The nanoseconds of CPU that it has cost other threads since this was last asked.
    fn take_cost(&mut self) -> u64;
}

/// Where a trace's feed is, which its owner attaches and its drain uses.
#[derive(Default)]
pub struct FeedSocket(Mutex<Socket>);

#[derive(Default)]
enum Socket {
    #[default]
    Empty,
    Attached(Box<dyn Feed>),
    Closed,
}

impl FeedSocket {
    /// A trace that has ended, or has a feed already, drops this one.
    pub fn attach(&self, feed: Box<dyn Feed>) {
        let mut socket = locked(&self.0);
        if matches!(*socket, Socket::Empty) {
            *socket = Socket::Attached(feed);
        }
    }

    pub fn close(&self) {
        *locked(&self.0) = Socket::Closed;
    }

    pub fn with<T>(&self, work: impl FnOnce(&mut dyn Feed) -> T) -> Option<T> {
        match &mut *locked(&self.0) {
            Socket::Attached(feed) => Some(work(&mut **feed)),
            Socket::Empty | Socket::Closed => None,
        }
    }
}

/// The blocks of a feed.
pub struct FeedBlocks {
    shape: Shape,
    /// How long a block may stay open.
    patience: Duration,
    open: Option<(BlockWriter, Instant)>,
    sealed: Vec<BlockWriter>,
    sequence: u64,
    words_taken: usize,
    /// No record may be older than this.
    earliest: i64,
}

impl FeedBlocks {
    pub(crate) fn new(shape: Shape, patience: Duration) -> Self {
        FeedBlocks {
            shape,
            patience,
            open: None,
            sealed: Vec::new(),
            sequence: 0,
            words_taken: 0,
            earliest: i64::MIN,
        }
    }

    /// `write` appends one record, with the time that it is given. That is later than `time` if the
    /// record has missed a watermark.
    pub fn write(&mut self, time: i64, write: impl FnOnce(&mut BlockWriter, i64)) {
        self.earliest = self.earliest.max(time);
        self.sealed.extend(self.open.take_if(|(block, _)| block.is_full()).map(|(block, _)| block));
        if self.open.is_none()
            && let Ok(mut block) = BlockWriter::new(self.shape)
        {
            (self.sequence, self.words_taken) = (self.sequence + 1, 0);
            block.start(STREAM, self.sequence, self.earliest);
            self.open = Some((block, Instant::now()));
        }
        if let Some((block, _)) = &mut self.open {
            write(block, self.earliest);
        }
    }

    /// The atoms and pids that the open block has come to name since this was last asked.
    pub(crate) fn take_new_words(&mut self) -> Vec<Word> {
        let all = self.open.iter().flat_map(|(block, _)| block.words());
        let new = Vec::from_iter(all.skip(self.words_taken));
        self.words_taken += new.len();
        new
    }

    /// Fetches from the feed. Gives the blocks that are finished, and the latest time that the next
    /// watermark may have.
    pub(crate) fn sweep(
        &mut self,
        feed: &mut dyn Feed,
        watermark: i64,
        is_urgent: bool,
    ) -> (Vec<BlockWriter>, i64) {
        self.earliest = self.earliest.max(watermark + 1);
        let complete_until = feed.pull(is_urgent, self);
        let due = self.open.take_if(|(_, since)| is_urgent || since.elapsed() >= self.patience);
        self.sealed.extend(due.map(|(block, _)| block));
        let limit = match &self.open {
            Some((block, _)) => block.span().0 - 1,
            None if is_urgent => i64::MAX,
            None => complete_until,
        };
        (std::mem::take(&mut self.sealed), limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Has records at these times, and is complete up to 100.
    struct Times(Vec<i64>);

    impl Feed for Times {
        fn pull(&mut self, _: bool, blocks: &mut FeedBlocks) -> i64 {
            for time in self.0.drain(..) {
                blocks.write(time, |block, time| block.gap(time, 1, "test"));
            }
            100
        }

        fn take_cost(&mut self) -> u64 {
            0
        }
    }

    fn sweep(
        blocks: &mut FeedBlocks,
        times: &[i64],
        watermark: i64,
        is_urgent: bool,
    ) -> (Vec<(i64, i64)>, i64) {
        let (sealed, limit) = blocks.sweep(&mut Times(times.into()), watermark, is_urgent);
        (sealed.iter().map(BlockWriter::span).collect(), limit)
    }

    fn blocks(patience: Duration) -> FeedBlocks {
        FeedBlocks::new(Shape { bytes: 4096, term_bytes: 0, event_symbols: 0 }, patience)
    }

    #[test]
    fn an_open_block_holds_the_watermark_back_until_a_sweep_is_urgent() {
        let blocks = &mut blocks(Duration::MAX);
        assert_eq!(sweep(blocks, &[], 0, false), (vec![], 100));
        assert_eq!(sweep(blocks, &[10, 20], 0, false), (vec![], 9));
        assert_eq!(sweep(blocks, &[30], 9, true), (vec![(10, 30)], i64::MAX));
    }

    #[test]
    fn a_record_that_has_missed_a_watermark_moves_behind_it() {
        assert_eq!(sweep(&mut blocks(Duration::ZERO), &[10, 70], 50, false), (vec![(51, 70)], 100));
    }
}
