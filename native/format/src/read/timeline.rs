//! Merges the blocks of a trace's threads into time order.
//!
//! Blocks arrive in the order that they filled, so an event is held until a watermark says that
//! nothing older can follow:
//!
//! ```text
//! thread 1   [1 2 5 6]          [9 12]
//! thread 2              [3 4]            [8 11]
//! file       1 2 5 6 | 3 4 | watermark 6 | 9 12 | 8 11 | watermark 12
//! ```

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use crate::layout::bytes::Result;
use crate::layout::wire::RARE_STREAM;
use crate::read::block::Block;
use crate::read::event::{Event, Events};

/// Past this much in waiting blocks, the oldest events go out without a watermark. A recorder
/// writes watermarks far more often than that.
const MAX_WAITING: usize = 128 << 20;

struct Waiting(Box<Block>);

impl Waiting {
    #[inline]
    fn key(&self) -> (i64, u32, u64) {
        (self.0.at.time, self.0.stream, self.0.sequence)
    }
}

impl Ord for Waiting {
    /// Reversed, so that the heap gives the oldest.
    fn cmp(&self, other: &Self) -> Ordering {
        other.key().cmp(&self.key())
    }
}

impl PartialOrd for Waiting {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Waiting {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Waiting {}

#[derive(Default)]
pub struct Timeline {
    /// The block of the event last given. It stays out of the heap while it stays the oldest.
    current: Option<Waiting>,
    waiting: BinaryHeap<Waiting>,
    weight: usize,
    pub watermark: Option<i64>,
    /// A snapshot's floor and ceiling.
    pub window: Option<(i64, i64)>,
}

impl Timeline {
    pub fn add(&mut self, mut block: Block) -> Result<()> {
        while block.advance()? {
            if block.stream == RARE_STREAM
                || self.window.is_none_or(|(floor, _)| block.at.time > floor)
            {
                self.weight += block.weight();
                self.waiting.push(Waiting(Box::new(block)));
                break;
            }
        }
        Ok(())
    }

    /// Moves to the next event that may go out. An error drops the rest of one block.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        if let Some(current) = &mut self.current {
            let more = current.0.advance();
            if more == Ok(true)
                && Some(current.0.at.time) <= self.watermark
                && !is_over(&current.0, self.window)
                && self.waiting.peek().is_none_or(|other| current.key() < other.key())
            {
                return Ok(true);
            }
            self.put_back(more)?;
        }
        Ok(self.take_oldest())
    }

    /// Gives the events that follow in the current block, for as long as they are clearly next and
    /// `take` gives true.
    #[inline(always)]
    pub fn run(&mut self, take: impl FnMut(&mut Events) -> bool) -> Result<()> {
        let Some(Waiting(block)) =
            self.current.as_mut().filter(|current| current.0.stream != RARE_STREAM)
        else {
            return Ok(());
        };
        let other = self.waiting.peek().map_or(i64::MAX, |other| other.0.at.time.saturating_sub(1));
        let ceiling = self.window.map_or(i64::MAX, |(_, ceiling)| ceiling);
        let last = self.watermark.unwrap_or(i64::MIN).min(other).min(ceiling);
        if last == i64::MIN {
            return Ok(());
        }
        block.run(last, take).continue_value().map_or(Ok(()), |more| self.put_back(more))
    }

    fn put_back(&mut self, more: Result<bool>) -> Result<()> {
        match self.current.take() {
            Some(current) if more == Ok(true) => self.waiting.push(current),
            Some(current) => self.weight -= current.0.weight(),
            None => {}
        }
        more.map(drop)
    }

    fn take_oldest(&mut self) -> bool {
        while let Some(Waiting(oldest)) = self.waiting.peek() {
            if is_over(oldest, self.window) {
                self.weight -= oldest.weight();
                self.waiting.pop();
            } else {
                if Some(oldest.at.time) <= self.watermark || self.weight > MAX_WAITING {
                    self.current = self.waiting.pop();
                }
                break;
            }
        }
        self.current.is_some()
    }

    #[inline]
    pub fn event(&self) -> Option<Event<'_>> {
        self.current.as_ref().map(|current| current.0.event())
    }
}

/// Whether the block's current event, and so all its later ones, are outside the window.
#[inline]
fn is_over(block: &Block, window: Option<(i64, i64)>) -> bool {
    let rare = block.stream == RARE_STREAM;
    window.map_or(rare, |(floor, ceiling)| block.at.time > if rare { floor } else { ceiling })
}
