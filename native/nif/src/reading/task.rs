//! A query that a reader runs, and the terms that it gives.

use std::collections::VecDeque;

use ferrotrace_analysis::driver::{
    Driver, DriverError, Item, Progress, Query, QueryError, Reading, Settings,
};
use ferrotrace_format::{FileError, Source, Term};
use rustler::NifTaggedEnum;

use crate::vm::term_builder::Encoded;

/// A batch ends at this many terms or bytes, as a normal scheduler has to make them.
pub const BATCH_TERMS: usize = 1000;
const BATCH_BYTES: usize = 256 << 10;

/// What a reader has to give, after a short while of reading.
pub struct Batch {
    pub progress: Progress,
    pub terms: Vec<Encoded>,
    /// Roughly the memory that the batch's events take.
    pub bytes: usize,
}

/// The node's answer to a question about some lines.
#[derive(NifTaggedEnum)]
#[rustler(decode)]
pub enum Answer {
    /// A term's text, or a process's name.
    Text(String),
    /// The struct is too long, and hides no field.
    ByFields,
    /// Each record's name and fields.
    Records(Vec<(String, Vec<String>)>),
    Unknown,
}

/// A query whose type is forgotten, so that one reader can hold any.
pub trait Task: Send {
    fn batch(&mut self, driver: &mut Driver) -> Result<Batch, DriverError>;

    /// Whether a batch's terms are questions, each of which needs an answer.
    fn asks_questions(&self) -> bool {
        false
    }

    /// If so: the latest batch's lines, each with its time.
    fn lines(&mut self, _answers: Vec<Answer>, _: &Reading) -> Vec<(String, Option<i64>)> {
        Vec::new()
    }
}

pub type Started = Result<(Driver, Box<dyn Task>), FileError>;

/// A task that gives the terms which `collect` takes from its query after each while of reading.
struct Collecting<Q, F> {
    query: Q,
    collect: F,
    is_done: bool,
    ready: VecDeque<Term>,
}

/// `collect` is also told whether the query is finished, and is not called again after that.
pub fn collecting<Q: Query + Send + 'static>(
    (source, settings): (Source, Settings),
    mut query: Q,
    collect: impl FnMut(&mut Q, &Reading, bool) -> Result<Vec<Term>, FileError> + Send + 'static,
) -> Started {
    let driver = Driver::new(source, settings, &mut query)?;
    Ok((driver, Box::new(Collecting { query, collect, is_done: false, ready: VecDeque::new() })))
}

impl<Q, F> Task for Collecting<Q, F>
where
    Q: Query + Send,
    F: FnMut(&mut Q, &Reading, bool) -> Result<Vec<Term>, FileError> + Send,
{
    fn batch(&mut self, driver: &mut Driver) -> Result<Batch, DriverError> {
        let mut progress = if self.is_done { Progress::Done } else { Progress::More };
        if self.ready.is_empty() && !self.is_done {
            progress = driver.batch(&mut self.query)?;
            self.is_done = progress == Progress::Done;
            self.ready = (self.collect)(&mut self.query, &driver.reading(), self.is_done)?.into();
        }
        let (mut terms, mut bytes) = (Vec::new(), 0);
        while terms.len() < BATCH_TERMS
            && bytes < BATCH_BYTES
            && let Some(term) = self.ready.pop_front()
        {
            let encoded = Encoded::from(term);
            bytes += encoded.bytes.len();
            terms.push(encoded);
        }
        Ok(Batch {
            progress: if self.ready.is_empty() { progress } else { Progress::More },
            terms,
            bytes,
        })
    }
}

/// The events as the tuples of `erl_tracer`.
#[derive(Default)]
pub struct Tuples {
    pub ready: Vec<Term>,
    /// What they took in their trace.
    bytes: usize,
}

impl Query for Tuples {
    fn take(&mut self, item: &Item) -> Result<(), QueryError> {
        self.bytes += item.event.size();
        self.ready.push(item.event.to_term()?);
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.ready.len() >= BATCH_TERMS || self.bytes >= BATCH_BYTES
    }
}
