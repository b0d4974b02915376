//! Recording: takes an event through a recorder's gates and writes it to a block.

use std::time::Duration;

use ferrotrace_format::{BlockWriter, Fields, FunctionKey, Kind, RecordKind, Word};
use ferrotrace_recorder::{
    Admission, Counted, Lane, Registry, Sighting, Status, Stopwatch, TriggerSet, bits,
};
use once_cell::sync::OnceCell;
use rustler::Atom;

use crate::atoms;
use crate::callbacks::Answer;
use crate::event::Event;
use crate::host::{Test, Vm};
use crate::matcher::{self, is_abnormal};
use crate::term::{Env, Term};
use crate::walker::Walker;

pub static REGISTRY: Registry<Vm> = Registry::new();

/// The VM's greatest `backtrace_depth`.
const MAX_FRAMES: usize = 64;
/// What the VM takes to walk over one return frame, and the fewest frames that count as a pile.
const WALK_PER_FRAME: Duration = Duration::from_nanos(3);
const SMALLEST_PILE: u32 = 1000;

/// The tag of each kind, the commonest first.
static TAGS: OnceCell<[Word; Kind::Other as usize]> = OnceCell::new();

pub fn learn_tags(env: rustler::Env) -> Option<()> {
    let word = |kind: &Kind| Term::from(Atom::from_str(env, kind.name()).ok()?).atom();
    let words: Vec<_> =
        Kind::ALL[..Kind::Other as usize].iter().map(word).collect::<Option<_>>()?;
    TAGS.get_or_try_init(|| words.try_into()).ok().map(drop)
}

#[inline(always)]
pub fn kind_of(tag: Term) -> Kind {
    let known = || TAGS.get()?.iter().position(|&word| Some(word) == tag.atom());
    known().map_or(Kind::Other, |index| Kind::ALL[index])
}

#[inline(always)]
pub fn enabled(id: u64, tag: Term, tracee: Term) -> Answer {
    match REGISTRY.wants(id, tracee.tracee().unwrap_or(1), || kind_of(tag) == Kind::Call) {
        Some(true) => Answer::Trace,
        Some(false) => Answer::Discard,
        None => Answer::Gone,
    }
}

#[inline(always)]
pub fn trace<'a>(env: Env<'a>, id: u64, event: Event<'a>, status: Status) -> Option<()> {
    let (kind, stopwatch) = (kind_of(event.tag), REGISTRY.stopwatch(id, status));
    // The VM does not ask `enabled` before these.
    if let Some(stopwatch) = stopwatch
        && matches!(kind, Kind::ReturnFrom | Kind::ExceptionFrom | Kind::ReturnTo)
    {
        stopwatch.count::<Vm>(|| false);
    }
    REGISTRY.enter(id, |lane| {
        let seen = Seen::new(env, event, kind, lane.host());
        if status.is_muffled() {
            follow_frames(lane, &seen);
        } else if !is_about_own_process(&seen, status) {
            take(env, lane, &seen, status.is_suspended());
        }
        if let Some(stopwatch) = stopwatch.filter(|stopwatch| stopwatch.is_timing()) {
            stop_timing(stopwatch, lane, &seen);
        }
    })
}

/// One of Ferrotrace's processes is hidden only once it exists, and these events come before that.
#[inline(always)]
fn is_about_own_process(seen: &Seen, status: Status) -> bool {
    matches!(seen.kind, Kind::Spawned | Kind::GettingLinked)
        && seen.event.message.tracee().is_some_and(|parent| REGISTRY.is_own(status, parent))
}

#[inline(never)]
fn follow_frames(lane: &mut Lane<Vm>, seen: &Seen) {
    if lane.is_watched() {
        let time = lane.now(seen.tracee);
        let sighting = seen.sighting(lane.host(), time);
        lane.follow_frames(&sighting);
    }
}

/// Before a traced tail call, the VM walks over all the return frames that lie on top of the stack.
/// That is before any callback, so it cannot be timed. Once the guard has stopped a pile from
/// growing, the calls that made it open no frame, and each of those is charged for the walk.
#[cold]
fn stop_timing(stopwatch: &Stopwatch, lane: &Lane<Vm>, seen: &Seen) {
    use Kind::*;
    let depth = match seen.kind {
        Call if seen.bits & bits::FRAME == 0 => lane.depth(seen.tracee),
        _ => 0,
    };
    let walk = if depth >= SMALLEST_PILE { WALK_PER_FRAME * depth } else { Duration::ZERO };
    let what = match (seen.kind, seen.function) {
        (Call | ReturnFrom | ExceptionFrom, Some(function)) => Counted::Function(function),
        (kind, _) => Counted::Tag(kind),
    };
    stopwatch.stop::<Vm>(what, walk);
}

/// Takes an event through the triggers, the gates and the limits, and writes it.
#[inline(always)]
fn take<'a>(env: Env<'a>, lane: &mut Lane<Vm>, seen: &Seen<'a>, is_suspended: bool) {
    if lane.passes_over(seen.kind, |vm| seen.approved(vm)) {
        return;
    }
    let time = lane.now(seen.tracee);
    let (keep, fired) = if lane.is_watched() {
        let sighting = seen.sighting(lane.host(), time);
        let verdict = lane.watch(&sighting);
        (verdict.keep, verdict.fired)
    } else {
        (!is_suspended && seen.bits & bits::RECORD != 0, 0)
    };
    match keep.then(|| lane.admit(seen.kind, time)).flatten() {
        Some(Admission::Write(block, vm)) => {
            if !block.attempt(|block| seen.write(block, vm, time)) {
                lane.take_back(seen.kind, time);
            } else if seen.kind == Kind::Exit && is_abnormal(env, seen.event.message) {
                seen.keep_rare(lane, time);
            }
        }
        Some(Admission::Count(block)) => {
            if let (Kind::Call, Some(function)) = (seen.kind, seen.function) {
                block.called(function);
            }
        }
        None => {}
    }
    if fired != 0 {
        note_firing(env, lane, (seen.tracee, fired), time, Cause::Event(seen));
    }
}

/// `{M, F, Arity}`, or `{M, F, Arguments}` and its list.
#[inline(always)]
fn function<'a>(env: Env<'a>, term: Term<'a>) -> Option<(FunctionKey, Option<Term<'a>>)> {
    let &[module, name, last] = env.tuple(term)? else { return None };
    let (module, name) = (module.atom()?, name.atom()?);
    if let Some(arity) = last.small() {
        return Some((FunctionKey { module, name, arity: arity.try_into().ok()? }, None));
    }
    let (mut arity, mut list) = (0u8, last);
    while !list.is_nil() {
        (arity, list) = (arity.checked_add(1)?, env.cell(list)?.1);
    }
    Some((FunctionKey { module, name, arity }, Some(last)))
}

/// A function's name or `undefined`, which is what `{caller}` gives.
fn caller<'a>(env: Env<'a>, term: Term<'a>) -> Option<Option<FunctionKey>> {
    match function(env, term) {
        Some((function, None)) => Some(Some(function)),
        _ => term.is(atoms::undefined()).then_some(None),
    }
}

/// An event, taken apart.
pub struct Seen<'a> {
    env: Env<'a>,
    event: Event<'a>,
    kind: Kind,
    tracee: Word,
    function: Option<FunctionKey>,
    arguments: Option<Term<'a>>,
    extra: Option<Term<'a>>,
    match_result: Option<Term<'a>>,
    scheduler: Option<Term<'a>>,
    caller: Option<Option<FunctionKey>>,
    bits: bits::CallBits,
    /// For a trigger's `stack` action.
    stack: Option<Term<'a>>,
}

impl<'a> Seen<'a> {
    #[inline(always)]
    fn new(env: Env<'a>, event: Event<'a>, kind: Kind, vm: &Vm) -> Self {
        use Kind::*;
        let options = event.read_options(env);
        let names_function =
            matches!(kind, Call | ReturnTo | ReturnFrom | ExceptionFrom | In | Out);
        let named = if names_function { function(env, event.message) } else { None };
        let mut seen = Seen {
            env,
            event,
            kind,
            tracee: event.tracee.tracee().filter(|_| kind != SeqTrace).unwrap_or(0),
            function: named.map(|(function, _)| function),
            arguments: named.and_then(|(_, arguments)| arguments).filter(|_| !vm.minimal),
            extra: options.extra,
            match_result: options.match_result,
            scheduler: options.scheduler,
            caller: None,
            bits: bits::RECORD,
            stack: None,
        };
        if let (Call, Some(result)) = (kind, seen.match_result) {
            seen.read_match_result(result, vm);
        }
        seen
    }

    /// Ferrotrace's own match specs give `Bits`, a caller, or `{Bits, Shown, Caller, Stack}`, in
    /// which `true` stands for nothing.
    fn read_match_result(&mut self, result: Term<'a>, vm: &Vm) {
        let present = |term: Term<'a>| Some(term).filter(|term| !term.is(atoms::true_()));
        match (result.small(), self.env.tuple(result)) {
            (Some(bits), _) if vm.managed => (self.bits, self.match_result) = (bits as u32, None),
            (_, Some(&[bits, shown, from, stack])) if vm.managed => {
                let hidden = if shown.is(atoms::false_()) { bits::RECORD } else { 0 };
                self.bits = bits.small().unwrap_or(0) as u32 & !hidden;
                (self.match_result, self.stack) = (present(shown), present(stack));
                self.caller = caller(self.env, from);
            }
            _ => {
                self.caller = caller(self.env, result);
                self.match_result = self.match_result.filter(|_| self.caller.is_none());
            }
        }
    }

    /// The triggers whose test of terms this event passes.
    #[inline]
    fn approved(&self, vm: &Vm) -> TriggerSet {
        match self.kind {
            Kind::ExceptionFrom => {
                let class = self.extra.and_then(|extra| self.env.tuple(extra)?.first()?.atom());
                vm.approved(|test| matches!(test, Test::Class(wanted) if wanted.is_none() || *wanted == class))
            }
            Kind::Exit => vm.approved(|test| match test {
                Test::AbnormalExit => is_abnormal(self.env, self.event.message),
                Test::Exit(clauses) => matcher::matches(self.env, clauses, self.event.message),
                _ => false,
            }),
            _ => 0,
        }
    }

    #[inline]
    fn sighting(&self, vm: &Vm, time: i64) -> Sighting {
        let call =
            self.function.filter(|_| self.kind == Kind::Call).map(|function| (function, self.bits));
        Sighting { kind: self.kind, tracee: self.tracee, time, call, approved: self.approved(vm) }
    }

    #[cold]
    fn keep_rare(&self, lane: &mut Lane<Vm>, time: i64) {
        lane.keep_rare(time, |block, vm| self.write_long(block, vm, time, None));
    }

    #[inline(always)]
    fn write(&self, block: &mut BlockWriter, vm: &Vm, time: i64) {
        let symbol = self.function.map(|function| match self.kind {
            Kind::Call => block.called(function),
            _ => block.function(function),
        });
        let has_terms =
            self.arguments.or(self.extra).or(self.match_result).or(self.scheduler).is_some();
        match symbol {
            Some(symbol)
                if !has_terms && self.caller.is_none() && self.bits & bits::RECORD_RETURN == 0 =>
            {
                block.short(self.kind, self.tracee, time, symbol);
            }
            _ => self.write_long(block, vm, time, symbol),
        }
    }

    #[inline(never)]
    fn write_long(&self, block: &mut BlockWriter, vm: &Vm, time: i64, symbol: Option<u32>) {
        let fields = Fields {
            extra: self.extra.is_some(),
            match_result: self.match_result.is_some(),
            scheduler: self.scheduler.is_some(),
            returns: self.bits & bits::RECORD_RETURN != 0,
            caller: self.caller.map(|caller| caller.map(|function| block.function(function))),
        };
        block.begin(self.kind, self.tracee, time, fields);
        Walker::run(self.env, block, vm, |walker| {
            match self.kind {
                Kind::SeqTrace => walker.data(self.event.tracee),
                Kind::Other => walker.outline(self.event.tag),
                _ => {}
            }
            self.write_message(walker, symbol);
            self.write_extra(walker);
            match self.match_result {
                Some(result) if vm.minimal && self.is_location(result) => walker.part(result),
                Some(result) => walker.data(result),
                None => {}
            }
            self.scheduler.inspect(|&scheduler| walker.outline(scheduler));
        });
        block.finish();
    }

    #[inline(always)]
    fn write_message(&self, walker: &mut Walker<'a, '_>, symbol: Option<u32>) {
        use Kind::*;
        match (symbol, self.arguments, self.kind) {
            (Some(symbol), Some(arguments), _) => self.write_call(walker, symbol, arguments),
            (Some(symbol), None, _) => walker.block.symbol(symbol),
            (.., SeqTrace) => self.write_wrapped(walker, self.event.message),
            (.., Send | SendToNonExistingProcess | Receive | Exit | Closed | Call | Other) => {
                walker.data(self.event.message);
            }
            _ => walker.outline(self.event.message),
        }
    }

    #[inline(always)]
    fn write_extra(&self, walker: &mut Walker<'a, '_>) {
        use Kind::*;
        let Some(extra) = self.extra else { return };
        match self.kind {
            Send | SendToNonExistingProcess | Open => walker.outline(extra),
            ExceptionFrom => self.write_wrapped(walker, extra),
            Spawn | Spawned => match function(self.env, extra) {
                Some((function, Some(arguments))) => {
                    let symbol = walker.block.function(function);
                    self.write_call(walker, symbol, arguments);
                }
                _ => self.write_wrapped(walker, extra),
            },
            _ => walker.data(extra),
        }
    }

    #[inline(always)]
    fn write_call(&self, walker: &mut Walker<'a, '_>, symbol: u32, mut arguments: Term<'a>) {
        walker.block.call(symbol);
        while let Some((argument, rest)) = self.env.cell(arguments) {
            walker.data(argument);
            arguments = rest;
        }
    }

    /// A tuple of the VM's whose last element is the program's.
    fn write_wrapped(&self, walker: &mut Walker<'a, '_>, term: Term<'a>) {
        match self.env.tuple(term) {
            Some([outline @ .., last]) if outline.len() <= 4 => {
                walker.block.tuple(outline.len() + 1);
                outline.iter().for_each(|&item| walker.outline(item));
                walker.data(*last);
            }
            _ => walker.data(term),
        }
    }

    /// Whether a match result is a place in the code, and so not data: a caller, the same with
    /// its line or in `fprof`'s `{cp, _}`, or a stack.
    #[cold]
    fn is_location(&self, result: Term<'a>) -> bool {
        let env = self.env;
        let is_line = |term| matches!(env.tuple(term), Some(&[_, line]) if line.small().is_some());
        let is_file = |term| matches!(env.tuple(term), Some(&[key, _]) if key.is(atoms::file()));
        let is_place = |place: Term<'a>| match env.cell(place) {
            Some((file, rest)) => {
                is_file(file)
                    && env.cell(rest).is_some_and(|(line, rest)| is_line(line) && rest.is_nil())
            }
            None => place.is_nil() || place.is(atoms::undefined()) || is_line(place),
        };
        let is_frame = |frame| match env.tuple(frame) {
            Some(&[first, second]) => first.is(atoms::cp()) && caller(env, second).is_some(),
            Some(&[module, name, arity, place]) => {
                module.atom().and(name.atom()).and(arity.small()).is_some() && is_place(place)
            }
            _ => caller(env, frame).is_some(),
        };
        let mut frames = std::iter::successors(env.cell(result), |(_, rest)| env.cell(*rest));
        let last =
            frames.by_ref().take(MAX_FRAMES).take_while(|(frame, _)| is_frame(*frame)).last();
        result.is_nil() || is_frame(result) || last.is_some_and(|(_, rest)| rest.is_nil())
    }
}

/// Writes one of Ferrotrace's own records, whose data `write` writes.
pub fn note<'a>(
    env: Env<'a>,
    lane: &mut Lane<Vm>,
    (tracee, time): (Word, i64),
    kind: RecordKind,
    write: impl Fn(&mut Walker<'a, '_>),
) {
    lane.note(time, |block, vm| {
        block.begin(Kind::Record, tracee, time, Fields::default());
        block.atom(kind.name());
        Walker::run(env, block, vm, &write);
        block.finish();
    });
}

/// What has fired a trigger.
#[derive(Clone, Copy)]
pub enum Cause<'a, 'b> {
    Event(&'b Seen<'a>),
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
    let seen = if let Cause::Event(seen) = cause { Some(seen) } else { None };
    let details = usize::from(!matches!(cause, Cause::Other))
        + usize::from(seen.is_some_and(|seen| seen.extra.is_some()));
    let write_pid = |block: &mut BlockWriter| {
        block.atom("pid");
        if tracee == 0 { block.atom("undefined") } else { _ = block.word(tracee) }
    };
    for index in (0..lane.host().triggers.len()).filter(|index| fired >> index & 1 == 1) {
        let trigger = &lane.host().triggers[index];
        let (on, stack) = (trigger.on, seen.and_then(|seen| seen.stack).filter(|_| trigger.stack));
        note(env, lane, (tracee, time), RecordKind::Trigger, |walker| {
            walker.block.map(3 + details);
            walker.block.atom("trigger");
            walker.block.integer(index as i64 + 1);
            walker.block.atom("on");
            walker.block.word(on);
            write_pid(walker.block);
            match cause {
                Cause::Event(seen) => {
                    walker.block.atom("message");
                    let symbol = seen.function.map(|function| walker.block.function(function));
                    seen.write_message(walker, symbol);
                    seen.extra.inspect(|_| walker.block.atom("extra"));
                    seen.write_extra(walker);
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
