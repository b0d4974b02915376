//! A short way for the commonest event: a call with nothing but its arguments or the values that it
//! shows, which no trigger watches. It writes just what [`crate::callbacks::parsed_event::ParsedEvent`] would.

use ferrotrace_format::{BlockWriter, Fields, FunctionKey, Kind, Word};
use ferrotrace_recorder::{Admission, Lane, bits};

use crate::callbacks::parsed_event::function;
use crate::callbacks::raw_event::Event;
use crate::term::{Env, Term};
use crate::vm::atoms;
use crate::vm::host::Vm;
use crate::walker::Walker;

pub struct PlainCall<'a> {
    pub tracee: Word,
    pub function: FunctionKey,
    content: Content<'a>,
}

/// What is recorded beside the function's name. Both are lists.
#[derive(Clone, Copy)]
enum Content<'a> {
    Nothing,
    Arguments(Term<'a>),
    Shown(Term<'a>),
}

impl<'a> PlainCall<'a> {
    /// `event` is a call. `None` if there is more to do for it.
    #[inline(always)]
    pub fn new(env: Env<'a>, event: &Event<'a>, lane: &Lane<Vm>) -> Option<Self> {
        if !lane.writes_all_calls() {
            return None;
        }
        let (function, arguments) = function(env, event.message)?;
        let arguments = arguments.filter(|_| !lane.host().minimal);
        let mut content = arguments.map_or(Content::Nothing, Content::Arguments);
        let (keys, values) = env.small_map(event.options)?;
        for (key, &value) in keys.iter().zip(values) {
            if !key.is(atoms::timestamp()) {
                let is_ours = key.is(atoms::match_spec_result()) && lane.host().managed;
                content = Content::Shown(only_shown(env, is_ours.then_some(value)?)?);
            }
        }
        Some(PlainCall { tracee: event.tracee.tracee()?, function, content })
    }

    #[inline(always)]
    pub fn record(&self, env: Env<'a>, lane: &mut Lane<Vm>) {
        let time = lane.now(self.tracee);
        let Some(Admission::Write(block, vm)) = lane.admit(Kind::Call, time) else { return };
        if !block.attempt(|block| self.write(env, block, vm, time)) {
            lane.take_back(Kind::Call, time);
        }
    }

    #[inline(always)]
    fn write(&self, env: Env<'a>, block: &mut BlockWriter, vm: &Vm, time: i64) {
        let symbol = block.called(self.function);
        match self.content {
            Content::Nothing => block.short(Kind::Call, self.tracee, time, symbol),
            Content::Arguments(arguments) => {
                block.begin(Kind::Call, self.tracee, time, Fields::default());
                Walker::run(env, block, vm, |walker| walker.call(symbol, arguments));
                block.finish();
            }
            Content::Shown(values) => {
                let fields = Fields { match_result: true, ..Fields::default() };
                block.begin(Kind::Call, self.tracee, time, fields);
                Walker::run(env, block, vm, |walker| {
                    walker.block.symbol(symbol);
                    walker.block.map(1);
                    walker.name(atoms::shown());
                    walker.shown(values);
                });
                block.finish();
            }
        }
    }
}

/// The list of `show(…)`, from the result of a match spec that asks for nothing else.
#[inline(always)]
fn only_shown<'a>(env: Env<'a>, result: Term<'a>) -> Option<Term<'a>> {
    let &[call_bits, message, caller, stack, shown, _] = env.tuple(result)? else { return None };
    let is_plain = call_bits.small() == Some(bits::RECORD.into())
        && [message, caller, stack] == [atoms::true_().into(); 3]
        && shown.is_cell();
    is_plain.then_some(shown)
}
