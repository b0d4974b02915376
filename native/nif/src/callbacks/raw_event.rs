//! One event, as the VM hands it to `trace/5`.

use crate::term::{Env, Term};
use crate::vm::atoms;

#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub tag: Term<'a>,
    /// For `seq_trace` this is the label, which can be any term.
    pub tracee: Term<'a>,
    pub message: Term<'a>,
    /// A map, whose keys are present only where they apply.
    pub options: Term<'a>,
}

/// An option counts when its key is present: `undefined` is a valid return value.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub extra: Option<Term<'a>>,
    pub match_result: Option<Term<'a>>,
    pub scheduler: Option<Term<'a>>,
    /// The kind of timestamp that is asked for.
    pub timestamp: Option<Term<'a>>,
}

impl<'a> Event<'a> {
    #[inline(always)]
    pub fn read_options(self, env: Env<'a>) -> Options<'a> {
        let Some((keys, values)) = env.small_map(self.options) else {
            return self.ask_for_options(env);
        };
        let mut options =
            Options { extra: None, match_result: None, scheduler: None, timestamp: None };
        for (key, &value) in keys.iter().zip(values) {
            match key {
                _ if key.is(atoms::timestamp()) => options.timestamp = Some(value),
                _ if key.is(atoms::extra()) => options.extra = Some(value),
                _ if key.is(atoms::match_spec_result()) => options.match_result = Some(value),
                _ if key.is(atoms::scheduler_id()) => options.scheduler = Some(value),
                _ => {}
            }
        }
        options
    }

    /// Looks up the likeliest keys first, and stops when all of the map is accounted for.
    #[cold]
    fn ask_for_options(self, env: Env<'a>) -> Options<'a> {
        let mut left = env.map_size(self.options).unwrap_or(0);
        let mut take = |key| {
            let value = if left > 0 { env.map_get(self.options, key) } else { None };
            left -= usize::from(value.is_some());
            value
        };
        Options {
            timestamp: take(atoms::timestamp()),
            extra: take(atoms::extra()),
            match_result: take(atoms::match_spec_result()),
            scheduler: take(atoms::scheduler_id()),
        }
    }
}

/// What a tracer says to an event.
#[derive(Clone, Copy)]
pub enum Answer {
    Trace,
    Discard,
    /// The tracer will never want an event again.
    Gone,
}
