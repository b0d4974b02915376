//! Finds out which calls of a trace will be seen to end.
//!
//! A trace with a spec says so itself. One whose flags were its user's own has to show it.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use ferrotrace_format::{Event, FileError, Files, Function, Kind, Step};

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
    pub fn of(paths: &[PathBuf]) -> Result<Self, FileError> {
        let mut lookahead = Lookahead::default();
        for path in paths.iter().filter(|path| path.is_file()) {
            let mut files = Files::open(std::slice::from_ref(path), false)?;
            for _ in 0..LOOKAHEAD {
                if files.advance()? == Step::End || files.meta().is_some_and(|meta| meta.managed) {
                    break;
                }
                files.event().inspect(|event| lookahead.learn(event));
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
