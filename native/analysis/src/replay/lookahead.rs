//! Finds out which calls of a trace will be seen to end.
//!
//! A trace with a spec says so itself. One whose flags were its user's own has to show it.

use std::collections::HashSet;
use std::sync::Arc;

use ferrotrace_format::{Event, FileError, Function, Kind, Source, Step};

/// The events of each file to learn from in advance, and the most functions that are learnt.
const LOOKAHEAD: usize = 1_000_000;
const MAX_RETURNING: usize = 20_000;

/// What the events have shown so far.
#[derive(Default, Clone)]
pub struct Lookahead {
    pub(crate) returning: HashSet<Arc<Function>>,
    pub(crate) has_return_to: bool,
}

impl Lookahead {
    /// Looks ahead in the files, so that even their first calls nest. A pipe is left alone.
    pub fn of(source: &Source) -> Result<Self, FileError> {
        let mut lookahead = Lookahead::default();
        for path in source.regular_files() {
            let mut file = Source::open(&[path], false)?;
            for _ in 0..LOOKAHEAD {
                match (file.advance()?, file.event()) {
                    (Step::End, _) => break,
                    (_, Some((_, meta))) if meta.managed => break,
                    (_, Some((event, _))) => lookahead.learn(&event),
                    (_, None) => {}
                }
            }
        }
        Ok(lookahead)
    }

    /// Takes an event of a trace without a spec.
    pub fn learn(&mut self, event: &Event) {
        match (event.kind, event.function()) {
            (Kind::ReturnTo, _) => self.has_return_to = true,
            (Kind::ReturnFrom | Kind::ExceptionFrom, Some(function))
                if self.returning.len() < MAX_RETURNING && !self.returning.contains(function) =>
            {
                self.returning.insert(function.clone());
            }
            _ => {}
        }
    }
}
