//! One lane's counting. It never waits or allocates.

use std::collections::TryReserveError;
use std::sync::Arc;

use ferrotrace_format::{BlockWriter, FunctionKey, Shape};

use super::Statistics;
use super::counters::{CALLS, CELLS, EXCEPTIONS, SUM, TIMED_CALLS, cell_of_duration};
use super::timings::Found;
use crate::triggers::FramePlace;

const CACHED: usize = 256;

/// What `sum(…)` gave for a call.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Addend {
    Nothing,
    Integer(i64),
    Float(f64),
}

/// Counts calls into a trace's statistics.
pub struct Counting {
    shared: Arc<Statistics>,
    /// Cells of the shared counters, each with what is still to be added to it.
    cache: [(usize, i64); CACHED],
    scratch: BlockWriter,
}

impl Counting {
    /// What the shown values of one key may take. Longer ones are cut.
    pub const KEY_BYTES: usize = 200;

    pub(crate) fn new(shared: Arc<Statistics>) -> Result<Self, TryReserveError> {
        let shape = Shape { bytes: 0, term_bytes: Self::KEY_BYTES, event_symbols: Self::KEY_BYTES };
        let mut scratch = BlockWriter::new(shape)?;
        scratch.start(0, 0, 0);
        Ok(Counting { shared, cache: [(0, 0); CACHED], scratch })
    }

    #[inline(always)]
    fn add(&mut self, key: usize, cell: usize, amount: i64) {
        let cell = key * CELLS + cell;
        let (cached, pending) = &mut self.cache[cell % CACHED];
        if *cached != cell || pending.checked_add(amount).is_none() {
            if *pending != 0 {
                self.shared.counters.add(*cached, *pending);
            }
            (*cached, *pending) = (cell, 0);
        }
        *pending += amount;
    }

    /// The key's number. `show` writes the list of shown values, if the call has any.
    #[inline]
    pub fn key(
        &mut self,
        function: FunctionKey,
        time: i64,
        show: Option<impl FnOnce(&mut BlockWriter)>,
    ) -> usize {
        let shown = show.map(|show| {
            // The walker keeps the names of funs for as long as a block's time stays the same.
            self.scratch.start(0, 0, time >> 26);
            show(&mut self.scratch);
            &self.scratch
        });
        self.shared.keys.number(function, shown)
    }

    /// Counts a call. `frame` is there if its end will be counted too.
    #[inline]
    pub fn call(&mut self, key: usize, addend: Addend, frame: Option<FramePlace>, time: i64) {
        if self.shared.keys.is_muted(key) {
            return frame.into_iter().for_each(|frame| self.pass(frame));
        }
        self.add(key, if frame.is_some() { TIMED_CALLS } else { CALLS }, 1);
        match addend {
            Addend::Nothing => {}
            Addend::Integer(amount) => self.add(key, SUM, amount),
            Addend::Float(amount) => self.shared.counters.add_float(key, amount),
        }
        frame.inspect(|&frame| self.shared.timings.open(frame, Some(key), time));
    }

    /// Notes a call that is not counted, so that its end is not either.
    pub fn pass(&mut self, frame: FramePlace) {
        self.shared.timings.open(frame, None, 0);
    }

    /// Counts the end of a call. False if its start has been forgotten.
    #[inline]
    pub fn end(&mut self, frame: FramePlace, is_exception: bool, time: i64) -> bool {
        let (key, start) = match self.shared.timings.find(frame) {
            Found::Counted { key, start } => (key, start),
            Found::Uncounted => return true,
            Found::PushedOut => return false,
        };
        let nanoseconds = (time - start).max(0) as u64;
        self.add(key, cell_of_duration(nanoseconds), 1);
        self.shared.counters.raise_max(key, nanoseconds);
        if is_exception {
            self.add(key, EXCEPTIONS, 1);
        }
        true
    }

    /// Adds all that is cached to the shared counters.
    pub(crate) fn flush(&mut self) {
        for (cell, pending) in self.cache.iter_mut().filter(|(_, pending)| *pending != 0) {
            self.shared.counters.add(*cell, std::mem::take(pending));
        }
    }
}
