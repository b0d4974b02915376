//! Gives each event its depth, and a result its call, for views that show one event a line.

use std::sync::Arc;

use ferrotrace_format::{FileError, Function, Id, Kind, Malformed, Parts, Source, Term};

use crate::driver::{Item, Query};
use crate::replay::{EndedCall, NewCall, Observer, Process, Replay, TimeSplit, entry};

/// Past this much memory in the arguments of open calls, all calls are forgotten.
const MAX_WEIGHT: usize = 64 << 20;

/// Which finished calls to show.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Only {
    /// Those that took more than this many nanoseconds.
    SlowerThan(i64),
    /// Those that raised.
    Exceptions,
}

/// Where an event stands among its process's calls.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Placement {
    /// How many frames are open around it. A tail call stands at the depth of the call that it
    /// replaces, and a result at its call's.
    pub depth: usize,
    /// For a result whose call is in the trace: the nanoseconds between them.
    pub duration: Option<i64>,
    /// With an [`Only`]: that call's `{M, F, Arguments}`, or `{M, F, Arity, #{shown => Values}}`.
    pub call: Option<Term>,
}

/// An event that has outlived its block, with all that its line shows.
#[derive(Clone)]
#[allow(missing_docs)]
pub struct PlacedEvent {
    /// The identity of its trace.
    pub trace: u64,
    /// The VM's monotonic time.
    pub time: i64,
    /// `None` in a file that has lost its clock.
    pub wall_time: Option<i64>,
    pub kind: Kind,
    pub tracee: Option<Arc<Id>>,
    /// The tracee's registered name.
    pub name: Option<String>,
    pub function: Option<Arc<Function>>,
    pub parts: Parts,
    pub placement: Placement,
}

impl PlacedEvent {
    /// Decodes the event's terms.
    pub fn new(
        item @ Item { event, meta, .. }: &Item,
        placement: Placement,
    ) -> Result<Self, Malformed> {
        Ok(PlacedEvent {
            trace: meta.identity,
            time: event.time,
            wall_time: item.known_wall_time(),
            kind: event.kind,
            tracee: event.tracee.cloned(),
            name: event.tracee.and_then(|id| meta.process(id, "name")).map(String::from),
            function: event.function().cloned(),
            parts: event.parts()?,
            placement,
        })
    }
}

#[derive(Default)]
struct Placer {
    only: Option<Only>,
    /// By process, the open calls that have kept their arguments. A token is a call's weight.
    kept: Vec<Vec<Option<Term>>>,
    weight: usize,
    latest: Placement,
}

impl Observer for Placer {
    const FOLDS: bool = false;
    const GUESSES: bool = true;

    fn enter(&mut self, call: &NewCall) -> u32 {
        self.count(call);
        let parts = self.only.filter(|_| call.pending).and_then(|_| call.item.event.parts().ok());
        let weight = parts.as_ref().map_or(0, |_| 40 * call.item.event.size());
        entry(&mut self.kept, call.process.slot).push(parts.map(Parts::into_call));
        self.weight += weight;
        weight as u32
    }

    fn count(&mut self, call: &NewCall) {
        self.latest.depth = call.depth as usize;
    }

    fn leave(&mut self, done: &EndedCall) {
        self.weight -= done.token as usize;
        self.kept[done.process.slot].pop();
    }

    fn result(&mut self, process: &Process, _: &Item, depth: u32, total: TimeSplit) {
        let call = self.kept[process.slot].last_mut().and_then(Option::take);
        self.latest = Placement { depth: depth as usize, duration: Some(total.wall), call };
    }

    fn see(&mut self, _: Option<&Process>, _: &Item, depth: u32) {
        self.latest.depth = depth as usize;
    }

    fn retire(&mut self, process: &Process) {
        *entry(&mut self.kept, process.slot) = Vec::new();
    }
}

/// The open calls of every process.
pub struct Calls(Replay<Placer>);

impl Calls {
    /// With `only`, calls keep their arguments, and nothing else is shown.
    pub fn new(only: Option<Only>) -> Self {
        Calls(Replay::new(Placer { only, ..Placer::default() }))
    }

    /// See [`Query::prepare`].
    pub fn prepare(&mut self, source: &mut Source) -> Result<(), FileError> {
        self.0.prepare(source)
    }

    /// Takes the next event. `None` if it is not to be shown.
    pub fn place(&mut self, item: &Item) -> Option<Placement> {
        if self.0.observer.weight > MAX_WEIGHT {
            self.0.abandon_all();
        }
        self.0.play(item);
        let placement = std::mem::take(&mut self.0.observer.latest);
        let shown = match self.0.observer.only {
            Some(Only::SlowerThan(limit)) => placement.duration > Some(limit),
            Some(Only::Exceptions) => item.event.kind == Kind::ExceptionFrom,
            None => return Some(placement),
        };
        (shown || item.event.kind == Kind::Record && !item.is_sample()).then_some(placement)
    }
}
