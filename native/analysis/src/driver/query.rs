//! What the driver runs.

use std::io;

use ferrotrace_format::{Events, FileError, Malformed, Meta, Source};

use super::item::{Item, Traces};

/// Why a query could not take an event.
#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// The event's terms do not follow the format. The driver notes that, and goes on.
    #[error(transparent)]
    Malformed(#[from] Malformed),
    /// What it writes as it goes could not be written.
    #[error(transparent)]
    Output(#[from] io::Error),
}

/// Why an event is not in the scope.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outside {
    /// It is of another process.
    OtherProcess,
    /// It comes before the scope's time.
    Before,
    /// It comes after the scope's time.
    After,
}

/// A fold over the events of some traces.
#[allow(unused_variables)]
pub trait Query {
    /// Looks ahead in the source, if it has to, before the first event.
    fn prepare(&mut self, source: &mut Source) -> Result<(), FileError> {
        Ok(())
    }

    /// Takes the next event in the scope.
    fn take(&mut self, item: &Item) -> Result<(), QueryError>;

    /// Takes the first of these events, as far as it has a quicker way for them than [`Self::take`]. They are
    /// in the scope. It has to leave any of Ferrotrace's own records.
    #[inline(always)]
    fn take_many(&mut self, events: &mut Events, meta: &Meta, traces: &Traces) {}

    /// Sees an event that is not in the scope go by.
    fn skip(&mut self, item: &Item, why: Outside) -> Result<(), QueryError> {
        Ok(())
    }

    /// Whether reading is to go on after the scope's time.
    fn needs_later_events(&self) -> bool {
        false
    }

    /// Whether it has so much output that the driver should return, for that to be taken.
    fn is_full(&self) -> bool {
        false
    }

    /// There are no more events.
    fn finish(&mut self, traces: &Traces) -> io::Result<()> {
        Ok(())
    }
}
