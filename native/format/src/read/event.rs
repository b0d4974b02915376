//! One event of a trace, decoded only as far as it is asked.

use std::sync::Arc;

use crate::kinds::Kind;
use crate::layout::bytes::{Input, Malformed, Result};
use crate::layout::wire::field;
use crate::read::position::{self, NONE, Position};
use crate::read::symbol::Symbol;
use crate::read::term_decoder::TermDecoder;
use crate::records::{Record, RecordKind};
use crate::term::{Function, Id, Term};

/// What the events of a block are made of.
pub struct Contents {
    /// No other block that is in memory has the same, and none has zero.
    pub number: u32,
    pub symbols: Vec<Symbol>,
    pub bytes: Vec<u8>,
}

/// Some events that follow each other in one block.
#[derive(Clone)]
pub struct Events<'a> {
    pub(crate) positions: std::slice::Iter<'a, Position>,
    pub(crate) contents: &'a Contents,
}

impl<'a> Iterator for Events<'a> {
    type Item = Event<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Event<'a>> {
        Some(Event::new(self.positions.next()?, self.contents))
    }

    #[inline(always)]
    fn nth(&mut self, skipped: usize) -> Option<Event<'a>> {
        Some(Event::new(self.positions.nth(skipped)?, self.contents))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.positions.size_hint()
    }
}

impl ExactSizeIterator for Events<'_> {}

impl<'a> Events<'a> {
    /// The next event, which stays.
    #[inline(always)]
    pub fn peek(&self) -> Option<Event<'a>> {
        self.clone().next()
    }
}

/// An event inside its block.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    /// The origin VM's monotonic time, in nanoseconds.
    pub time: i64,
    /// What happened.
    pub kind: Kind,
    /// The process or port that it happened to.
    pub tracee: Option<&'a Arc<Id>>,
    pub(crate) at: &'a Position,
    contents: &'a Contents,
}

/// A function that a block defines.
#[derive(Clone, Copy)]
pub struct FunctionSymbol<'a> {
    number: u32,
    contents: &'a Contents,
}

impl<'a> FunctionSymbol<'a> {
    /// The number of its block, and its own small number in that. A fold can know it by these, without reading it.
    #[inline(always)]
    pub fn numbers(self) -> (u32, usize) {
        (self.contents.number, self.number as usize)
    }

    /// The function.
    #[inline]
    pub fn get(self) -> &'a Arc<Function> {
        Symbol::function(&self.contents.symbols, self.number as usize)
            .expect("checked as the event was found")
    }
}

/// See [`Event::called`].
#[derive(Clone, Copy)]
pub struct Called<'a> {
    /// As [`Event::function`] gives it.
    pub function: FunctionSymbol<'a>,
    /// As [`Event::caller`] gives it.
    pub caller: Option<Option<FunctionSymbol<'a>>>,
    /// Whether the writer knew that the result will be traced.
    pub returns: bool,
}

/// The terms of an event, named as `erl_tracer` names them.
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs)]
pub struct Parts {
    /// See [`Kind::has_label`].
    pub label: Option<Term>,
    pub message: Term,
    pub extra: Option<Term>,
    pub match_result: Option<Term>,
    pub scheduler: Option<Term>,
}

impl Parts {
    /// For a call whose rule has `show`: the values.
    pub fn shown(&self) -> Option<&Term> {
        let has_arity = matches!(self.message.fields(), [_, _, Term::Integer(_)]);
        self.match_result.as_ref().filter(|_| has_arity)?.get("shown")
    }

    /// For a call: its message, with its match result as a fourth element if that shows values.
    pub fn into_call(self) -> Term {
        match (self.shown().is_some(), self.message, self.match_result) {
            (true, Term::Tuple(call), Some(result)) => Term::Tuple([call, vec![result]].concat()),
            (_, message, _) => message,
        }
    }

    /// For the parts of one of Ferrotrace's own records: its kind, if this release knows it.
    pub fn record_kind(&self) -> Option<RecordKind> {
        RecordKind::from_name(self.label.as_ref()?.as_atom()?)
    }

    /// The same, with its data.
    pub fn record(&self) -> Option<Record> {
        Record::decode(self.record_kind()?, &self.message)
    }
}

impl<'a> Event<'a> {
    #[inline(always)]
    pub(crate) fn new(at: &'a Position, contents: &'a Contents) -> Self {
        let tracee = if let Some(Symbol::Id(id)) = contents.symbols.get(at.tracee as usize) {
            Some(id)
        } else {
            None
        };
        Event { time: at.time, kind: at.kind, tracee, at, contents }
    }

    #[inline(always)]
    fn symbol(&self, number: u32) -> Option<FunctionSymbol<'a>> {
        (number != NONE).then_some(FunctionSymbol { number, contents: self.contents })
    }

    #[inline(always)]
    fn caller_symbol(&self) -> Option<Option<FunctionSymbol<'a>>> {
        (self.at.fields & field::CALLER != 0).then(|| self.symbol(self.at.caller))
    }

    /// The function that a call, return or scheduling event names.
    #[inline]
    pub fn function(&self) -> Option<&'a Arc<Function>> {
        self.symbol(self.at.function).map(FunctionSymbol::get)
    }

    /// The function that a call will return to, if that was recorded. The inner `None` is the
    /// VM's `undefined`.
    #[inline]
    pub fn caller(&self) -> Option<Option<&'a Arc<Function>>> {
        self.caller_symbol().map(|caller| caller.map(FunctionSymbol::get))
    }

    /// What a call has beside its terms.
    #[inline(always)]
    pub fn called(&self) -> Option<Called<'a>> {
        let returns = self.at.fields & field::RETURNS != 0;
        Some(Called {
            function: self.symbol(self.at.function)?,
            caller: self.caller_symbol(),
            returns,
        })
    }

    /// Whether an event of the same block is of the same process. This is quicker than comparing those.
    #[inline(always)]
    pub fn has_tracee_of(&self, other: &Event) -> bool {
        self.at.tracee == other.at.tracee
    }

    /// For an `in`: whether the scheduler is a dirty I/O one.
    #[inline]
    pub fn is_on_dirty_io(&self) -> bool {
        self.at.fields & field::DIRTY_IO != 0
    }

    /// The bytes that the terms take in the block.
    pub fn size(&self) -> usize {
        (self.at.end - self.at.start).max(1) as usize
    }

    /// Decodes the terms.
    pub fn parts(&self) -> Result<Parts> {
        if let Some(function) = self.function().filter(|_| self.at.is_short) {
            let message = function.to_term();
            return Ok(Parts {
                label: None,
                message,
                extra: None,
                match_result: None,
                scheduler: None,
            });
        }
        let mut input = Input(&self.contents.bytes[self.at.start as usize..self.at.end as usize]);
        let (fields, _) = position::preamble(&mut input, &self.contents.symbols)?;
        let caller = self.caller().map(|caller| match caller {
            Some(function) => function.to_term(),
            None => Term::atom("undefined"),
        });
        let mut decoder = TermDecoder::new(input, &self.contents.symbols);
        let mut next_if = |present: bool| present.then(|| decoder.term()).transpose();
        Ok(Parts {
            label: next_if(self.kind.has_label())?,
            message: next_if(true)?.ok_or(Malformed)?,
            extra: next_if(fields & field::EXTRA != 0)?,
            match_result: next_if(fields & field::MATCH_RESULT != 0)?.or(caller),
            scheduler: next_if(fields & field::SCHEDULER != 0)?,
        })
    }

    /// The tuple that `erl_tracer` sends with `monotonic_timestamp`, or for one of Ferrotrace's
    /// own records `{ferrotrace, Kind, Data, Time}`.
    pub fn to_term(&self) -> Result<Term> {
        let Parts { label, message, extra, match_result, scheduler } = self.parts()?;
        let name = Term::atom(self.kind.name());
        let mut items = Vec::with_capacity(8);
        if matches!(self.kind, Kind::SeqTrace | Kind::Record) {
            items.push(name);
            items.extend(label);
        } else {
            let tracee =
                self.tracee.map_or_else(|| Term::atom("undefined"), |id| Term::Id(id.clone()));
            items.extend([Term::atom("trace_ts"), tracee, label.unwrap_or(name)]);
        }
        items.push(message);
        items.extend([extra, match_result, scheduler].into_iter().flatten());
        items.push(Term::Integer(self.time));
        Ok(Term::Tuple(items))
    }

    /// Decodes it, if it is one of Ferrotrace's own records and this release knows its kind.
    pub fn record(&self) -> Option<Record> {
        if self.kind == Kind::Record { self.parts().ok()?.record() } else { None }
    }
}
