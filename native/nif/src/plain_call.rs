//! A short way for the commonest event: a call with nothing but its arguments, which no trigger
//! watches. It writes just what [`crate::seen::Seen`] would.

use ferrotrace_format::{BlockWriter, Fields, FunctionKey, Kind, Word};
use ferrotrace_recorder::{Admission, Lane};

use crate::atoms;
use crate::event::Event;
use crate::host::Vm;
use crate::seen::function;
use crate::term::{Env, Term};
use crate::walker::Walker;

pub struct PlainCall<'a> {
    tracee: Word,
    function: FunctionKey,
    arguments: Option<Term<'a>>,
}

impl<'a> PlainCall<'a> {
    /// `event` is a call. `None` if there is more to do for it.
    #[inline(always)]
    pub fn new(env: Env<'a>, event: Event<'a>, lane: &Lane<Vm>) -> Option<Self> {
        let (options, _) = env.small_map(event.options)?;
        if !lane.writes_all_calls() || !options.iter().all(|key| key.is(atoms::timestamp())) {
            return None;
        }
        let (function, arguments) = function(env, event.message)?;
        let arguments = arguments.filter(|_| !lane.host().minimal);
        Some(PlainCall { tracee: event.tracee.tracee()?, function, arguments })
    }

    #[inline(always)]
    pub fn record(self, env: Env<'a>, lane: &mut Lane<Vm>) {
        let time = lane.now(self.tracee);
        let Some(Admission::Write(block, vm)) = lane.admit(Kind::Call, time) else { return };
        if !block.attempt(|block| self.write(env, block, vm, time)) {
            lane.take_back(Kind::Call, time);
        }
    }

    #[inline(always)]
    fn write(&self, env: Env<'a>, block: &mut BlockWriter, vm: &Vm, time: i64) {
        let symbol = block.called(self.function);
        let Some(arguments) = self.arguments else {
            return block.short(Kind::Call, self.tracee, time, symbol);
        };
        block.begin(Kind::Call, self.tracee, time, Fields::default());
        Walker::run(env, block, vm, |walker| walker.call(symbol, arguments));
        block.finish();
    }
}
