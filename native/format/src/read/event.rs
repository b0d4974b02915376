//! One event of a trace, decoded only as far as it is asked.

use std::sync::Arc;

use crate::kinds::Kind;
use crate::layout::bytes::{Input, Malformed, Result};
use crate::layout::wire::{field, tag};
use crate::read::symbol::Symbol;
use crate::read::term_decoder::TermDecoder;
use crate::records::{Record, RecordKind};
use crate::term::{Function, Id, Term};

/// An event inside its block.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    /// The origin VM's monotonic time, in nanoseconds.
    pub time: i64,
    /// What happened.
    pub kind: Kind,
    /// The process or port that it happened to.
    pub tracee: Option<&'a Arc<Id>>,
    pub(crate) body: Body<'a>,
    pub(crate) symbols: &'a [Symbol],
}

#[derive(Clone, Copy)]
pub(crate) enum Body<'a> {
    /// The message is a function's name, and there is nothing else.
    Short(&'a Arc<Function>),
    Long(&'a [u8]),
}

/// See [`Event::called`].
#[derive(Clone, Copy)]
pub struct Called<'a> {
    /// As [`Event::function`] gives it.
    pub function: &'a Arc<Function>,
    /// As [`Event::caller`] gives it.
    pub caller: Option<Option<&'a Arc<Function>>>,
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
    /// The function that a call, return or scheduling event names.
    #[inline]
    pub fn function(&self) -> Option<&'a Arc<Function>> {
        if let Body::Short(function) = self.body {
            return Some(function);
        }
        self.named(self.preamble().ok()?.2)
    }

    #[inline(always)]
    fn named(&self, mut input: Input) -> Option<&'a Arc<Function>> {
        let index = match input.byte().ok()? {
            byte @ tag::SMALL_SYMBOL..tag::SMALL_TUPLE => (byte - tag::SMALL_SYMBOL).into(),
            tag::SYMBOL | tag::CALL => input.symbol().ok()?,
            _ => return None,
        };
        Symbol::function(self.symbols, index)
    }

    /// The function that a call will return to, if that was recorded. The inner `None` is the
    /// VM's `undefined`.
    #[inline]
    pub fn caller(&self) -> Option<Option<&'a Arc<Function>>> {
        self.preamble().ok()?.1.map(|caller| self.returned_to(caller))
    }

    #[inline(always)]
    fn returned_to(&self, caller: usize) -> Option<&'a Arc<Function>> {
        Symbol::function(self.symbols, caller.wrapping_sub(1))
    }

    /// What a call has beside its terms, decoded in one go.
    #[inline(always)]
    pub fn called(&self) -> Option<Called<'a>> {
        if let Body::Short(function) = self.body {
            return Some(Called { function, caller: None, returns: false });
        }
        let (fields, caller, input) = self.preamble().ok()?;
        let caller = caller.map(|caller| self.returned_to(caller));
        Some(Called { function: self.named(input)?, caller, returns: fields & field::RETURNS != 0 })
    }

    #[inline(always)]
    fn preamble(&self) -> Result<(u8, Option<usize>, Input<'a>)> {
        let Body::Long(bytes) = self.body else { return Err(Malformed) };
        let mut input = Input(bytes);
        let fields = input.byte()?;
        let caller = (fields & field::CALLER != 0).then(|| input.symbol()).transpose()?;
        Ok((fields, caller, input))
    }

    /// For an `in`: whether the scheduler is a dirty I/O one.
    #[inline]
    pub fn is_on_dirty_io(&self) -> bool {
        matches!(self.body, Body::Long([fields, ..]) if fields & field::DIRTY_IO != 0)
    }

    /// The bytes that the terms take in the block.
    pub fn size(&self) -> usize {
        match self.body {
            Body::Short(_) => 1,
            Body::Long(bytes) => bytes.len(),
        }
    }

    /// Decodes the terms.
    pub fn parts(&self) -> Result<Parts> {
        if let Body::Short(function) = self.body {
            let message = function.to_term();
            return Ok(Parts {
                label: None,
                message,
                extra: None,
                match_result: None,
                scheduler: None,
            });
        }
        let (fields, _, input) = self.preamble()?;
        let caller = self.caller().map(|caller| match caller {
            Some(function) => function.to_term(),
            None => Term::atom("undefined"),
        });
        let mut decoder = TermDecoder::new(input, self.symbols);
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
