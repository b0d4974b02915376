//! Writes Ferrotrace's own rare records, among them those of triggers that have fired.

use ferrotrace_format::{BlockWriter, Fields, Kind, RecordKind, Word};
use ferrotrace_recorder::{Importance, Lane, TriggerSet};

use crate::callbacks::parsed_event::ParsedEvent;
use crate::term::{Env, Term};
use crate::vm::host::Vm;
use crate::walker::Walker;

/// Writes one of Ferrotrace's own records, whose data `write` writes.
pub fn note<'a>(
    env: Env<'a>,
    lane: &mut Lane<Vm>,
    (tracee, time): (Word, i64),
    kind: RecordKind,
    write: impl Fn(&mut Walker<'a, '_>),
) {
    lane.write_record(Importance::Rare, time, record(env, (tracee, time), kind, write));
}

/// What writes such a record to a block.
pub fn record<'a>(
    env: Env<'a>,
    (tracee, time): (Word, i64),
    kind: RecordKind,
    write: impl Fn(&mut Walker<'a, '_>),
) -> impl Fn(&mut BlockWriter, &Vm) {
    move |block, vm| {
        block.begin(Kind::Record, tracee, time, Fields::default());
        block.atom(kind.name());
        Walker::run(env, block, vm, &write);
        block.finish();
    }
}

/// What has fired a trigger.
#[derive(Clone, Copy)]
pub enum Cause<'a, 'b> {
    Event(&'b ParsedEvent<'a>),
    /// A number that crossed a threshold.
    Value(i64),
    /// A log event's level and message.
    Log(Term<'a>),
    Other,
}

/// Writes a record for each of the triggers that fired.
#[cold]
pub fn note_firing<'a>(
    env: Env<'a>,
    lane: &mut Lane<Vm>,
    (tracee, fired): (Word, TriggerSet),
    time: i64,
    cause: Cause<'a, '_>,
) {
    let parsed = if let Cause::Event(parsed) = cause { Some(parsed) } else { None };
    let details = usize::from(!matches!(cause, Cause::Other))
        + usize::from(parsed.is_some_and(|parsed| parsed.extra.is_some()));
    let write_pid = |block: &mut BlockWriter| {
        block.atom("pid");
        if tracee == 0 { block.atom("undefined") } else { block.word(tracee) }
    };
    for index in (0..lane.host().triggers.len()).filter(|index| fired >> index & 1 == 1) {
        let trigger = &lane.host().triggers[index];
        let (on, stack) =
            (trigger.on, parsed.and_then(|parsed| parsed.stack).filter(|_| trigger.stack));
        note(env, lane, (tracee, time), RecordKind::Trigger, |walker| {
            walker.block.map(3 + details);
            walker.block.atom("trigger");
            walker.block.integer(index as i64 + 1);
            walker.block.atom("on");
            walker.block.word(on);
            write_pid(walker.block);
            match cause {
                Cause::Event(parsed) => {
                    walker.block.atom("message");
                    let symbol = parsed.function.map(|function| walker.block.function(function));
                    parsed.write_message(walker, symbol);
                    parsed.extra.inspect(|_| walker.block.atom("extra"));
                    parsed.write_extra(walker);
                }
                Cause::Value(value) => {
                    walker.block.atom("value");
                    walker.block.integer(value);
                }
                Cause::Log(message) => {
                    walker.block.atom("message");
                    walker.data(message);
                }
                Cause::Other => {}
            }
        });
        let Some(stack) = stack else { continue };
        note(env, lane, (tracee, time), RecordKind::Stack, |walker| {
            walker.block.map(2);
            write_pid(walker.block);
            walker.block.atom("stack");
            walker.part(stack);
        });
    }
}
