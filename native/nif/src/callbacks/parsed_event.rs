//! An event that is taken apart, and how it is written to a block.

use ferrotrace_format::{BlockWriter, CutKind, Fields, FunctionKey, Kind, Word};
use ferrotrace_recorder::{Addend, Lane, TriggerSet, WatchedEvent, bits};

use crate::callbacks::raw_event::Event;
use crate::term::{Boxed, Env, Term, is_dirty_io_scheduler};
use crate::vm::atoms;
use crate::vm::exit_reasons::{self, is_abnormal};
use crate::vm::host::{Test, Vm};
use crate::walker::Walker;

/// The VM's greatest `backtrace_depth`.
const MAX_FRAMES: usize = 64;

/// `{M, F, Arity}`, or `{M, F, Arguments}` and its list.
#[inline(always)]
pub fn function<'a>(env: Env<'a>, term: Term<'a>) -> Option<(FunctionKey, Option<Term<'a>>)> {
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
pub struct ParsedEvent<'a> {
    env: Env<'a>,
    pub event: Event<'a>,
    pub kind: Kind,
    pub tracee: Word,
    pub function: Option<FunctionKey>,
    arguments: Option<Term<'a>>,
    pub extra: Option<Term<'a>>,
    match_result: Option<Term<'a>>,
    scheduler: Option<Term<'a>>,
    caller: Option<Option<FunctionKey>>,
    pub bits: bits::CallBits,
    /// For a trigger's `stack` action.
    pub stack: Option<Term<'a>>,
    /// The list of `show(…)`, and the value of `sum(…)`.
    pub shown: Option<Term<'a>>,
    addend: Option<Term<'a>>,
    /// The label of the process's `seq_trace` token, for a call that counts only inside a request.
    pub label: Option<Term<'a>>,
    /// The arguments of a call that has [`bits::TELEMETRY`], whatever the detail.
    pub reported: Option<Term<'a>>,
    /// For a return: whether its result is left out.
    pub is_brief: bool,
}

impl<'a> ParsedEvent<'a> {
    #[inline(always)]
    pub fn new(env: Env<'a>, event: Event<'a>, kind: Kind, vm: &Vm) -> Self {
        use Kind::*;
        let options = event.read_options(env);
        let names_function =
            matches!(kind, Call | ReturnTo | ReturnFrom | ExceptionFrom | In | Out);
        let named = if names_function { function(env, event.message) } else { None };
        let mut parsed = ParsedEvent {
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
            shown: None,
            addend: None,
            label: None,
            reported: None,
            is_brief: false,
        };
        if let (Call, Some(result)) = (kind, parsed.match_result) {
            parsed.read_match_result(result, vm);
        }
        parsed
    }

    /// Ferrotrace's own match specs give `Bits`, a caller, or `{Bits, Message, Caller, Stack}`, perhaps
    /// followed by `Shown` and `[Addend]`, and then by `Label` and `Arguments`. In these `true` stands for nothing.
    fn read_match_result(&mut self, result: Term<'a>, vm: &Vm) {
        let present = |term: Term<'a>| Some(term).filter(|term| !term.is(atoms::true_()));
        match (result.small(), self.env.tuple(result)) {
            (Some(bits), _) if vm.managed => (self.bits, self.match_result) = (bits as u32, None),
            (_, Some(&[bits, message, from, stack, ref chosen @ ..])) if vm.managed => {
                if let &[_, _, label, arguments] = chosen {
                    (self.label, self.reported) = (present(label), present(arguments));
                }
                if let &[shown, addend, ..] = chosen {
                    (self.shown, self.addend) =
                        (present(shown), self.env.cell(addend).map(|(only, _)| only));
                    self.arguments = self.arguments.filter(|_| self.shown.is_none());
                }
                let hidden = if message.is(atoms::false_()) { bits::RECORD } else { 0 };
                self.bits = bits.small().unwrap_or(0) as u32 & !hidden;
                (self.match_result, self.stack) = (present(message), present(stack));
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
    pub fn approved(&self, vm: &Vm) -> TriggerSet {
        match self.kind {
            Kind::ExceptionFrom => {
                let class = self.extra.and_then(|extra| self.env.tuple(extra)?.first()?.atom());
                vm.approved(|test| matches!(test, Test::Class(wanted) if wanted.is_none() || *wanted == class))
            }
            Kind::Exit => vm.approved(|test| match test {
                Test::AbnormalExit => is_abnormal(self.env, self.event.message),
                Test::Exit(clauses) => exit_reasons::matches(self.env, clauses, self.event.message),
                _ => false,
            }),
            _ => 0,
        }
    }

    #[inline]
    pub fn watched(&self, vm: &Vm, time: i64) -> WatchedEvent {
        let call =
            self.function.filter(|_| self.kind == Kind::Call).map(|function| (function, self.bits));
        WatchedEvent {
            kind: self.kind,
            tracee: self.tracee,
            time,
            call,
            approved: self.approved(vm),
        }
    }

    #[cold]
    pub fn keep_rare(&self, lane: &mut Lane<Vm>, time: i64) {
        lane.keep_rare(time, |block, vm| self.write_long(block, vm, time, None));
    }

    #[inline(always)]
    pub fn write(&self, block: &mut BlockWriter, vm: &Vm, time: i64) {
        let symbol = self.function.map(|function| match self.kind {
            Kind::Call => block.called(function),
            _ => block.function(function),
        });
        let has_terms = self
            .arguments
            .or(self.extra)
            .or(self.match_result)
            .or(self.scheduler)
            .or(self.shown)
            .is_some();
        match symbol {
            _ if self.enters_dirty_io() => self.write_long(block, vm, time, symbol),
            Some(symbol) if !has_terms && self.caller.is_none() && self.bits & bits::TIMED == 0 => {
                block.short(self.kind, self.tracee, time, symbol);
            }
            _ => self.write_long(block, vm, time, symbol),
        }
    }

    #[inline(always)]
    fn enters_dirty_io(&self) -> bool {
        self.kind == Kind::In && is_dirty_io_scheduler()
    }

    #[inline(never)]
    fn write_long(&self, block: &mut BlockWriter, vm: &Vm, time: i64, symbol: Option<u32>) {
        let fields = Fields {
            extra: self.extra.is_some(),
            match_result: self.match_result.or(self.shown).is_some(),
            scheduler: self.scheduler.is_some(),
            returns: self.bits & bits::TIMED != 0,
            caller: self.caller.map(|caller| caller.map(|function| block.function(function))),
            dirty_io: self.enters_dirty_io(),
        };
        block.begin(self.kind, self.tracee, time, fields);
        Walker::run(self.env, block, vm, |walker| {
            match self.kind {
                Kind::SeqTrace if vm.requests.is_some() && self.env.is_pid(self.event.tracee) => {
                    walker.outline(self.event.tracee)
                }
                Kind::SeqTrace => walker.data(self.event.tracee),
                Kind::Other => walker.outline(self.event.tag),
                _ => {}
            }
            self.write_message(walker, symbol);
            self.write_extra(walker);
            match (self.shown, self.match_result) {
                (Some(shown), _) => self.write_chosen(walker, shown, fields.caller),
                (_, Some(result)) if vm.minimal && self.is_location(result) => walker.part(result),
                (_, Some(result)) => walker.data(result),
                (None, None) => {}
            }
            self.scheduler.inspect(|&scheduler| walker.outline(scheduler));
        });
        block.finish();
    }

    #[inline(always)]
    pub fn write_message(&self, walker: &mut Walker<'a, '_>, symbol: Option<u32>) {
        use Kind::*;
        match (symbol, self.arguments, self.kind) {
            (Some(symbol), Some(arguments), _) => walker.call(symbol, arguments),
            (Some(symbol), None, _) => walker.block.symbol(symbol),
            (.., SeqTrace) => self.write_wrapped(walker, self.event.message),
            (.., Send | SendToNonExistingProcess | Receive | Exit | Closed | Call | Other) => {
                walker.data(self.event.message);
            }
            _ => walker.outline(self.event.message),
        }
    }

    #[inline(always)]
    pub fn write_extra(&self, walker: &mut Walker<'a, '_>) {
        use Kind::*;
        let Some(extra) = self.extra else { return };
        match self.kind {
            Send | SendToNonExistingProcess | Open => walker.outline(extra),
            ExceptionFrom => self.write_wrapped(walker, extra),
            ReturnFrom => self.write_data(walker, extra),
            Spawn | Spawned => match function(self.env, extra) {
                Some((function, Some(arguments))) => {
                    let symbol = walker.block.function(function);
                    walker.call(symbol, arguments);
                }
                _ => self.write_wrapped(walker, extra),
            },
            _ => walker.data(extra),
        }
    }

    /// A tuple of the VM's whose last element is the program's.
    fn write_wrapped(&self, walker: &mut Walker<'a, '_>, term: Term<'a>) {
        match self.env.tuple(term) {
            Some([outline @ .., last]) if outline.len() <= 4 => {
                walker.block.tuple(outline.len() + 1);
                outline.iter().for_each(|&item| walker.outline(item));
                self.write_data(walker, *last);
            }
            _ => self.write_data(walker, term),
        }
    }

    #[inline(always)]
    fn write_data(&self, walker: &mut Walker<'a, '_>, term: Term<'a>) {
        if self.is_brief { walker.block.cut(CutKind::Term, b"") } else { walker.data(term) }
    }

    /// The match result of a call that shows values: a map, which has the usual result too.
    fn write_chosen(
        &self,
        walker: &mut Walker<'a, '_>,
        shown: Term<'a>,
        caller: Option<Option<u32>>,
    ) {
        walker
            .block
            .map(1 + usize::from(caller.is_some()) + usize::from(self.match_result.is_some()));
        walker.name(atoms::shown());
        walker.shown(shown);
        if let Some(caller) = caller {
            walker.name(atoms::caller());
            match caller {
                Some(symbol) => walker.block.symbol(symbol),
                None => walker.name(atoms::undefined()),
            }
        }
        match self.match_result {
            Some(stack) if self.is_location(stack) => {
                walker.name(atoms::stack());
                walker.part(stack);
            }
            Some(message) => {
                walker.name(atoms::message());
                walker.data(message);
            }
            None => {}
        }
    }

    /// What is no number adds nothing, and nor does an integer beyond 64 bits.
    #[inline]
    pub fn addend(&self) -> Addend {
        let Some(term) = self.addend else { return Addend::Nothing };
        match term.small() {
            Some(value) => Addend::Integer(value),
            None if !self.env.is_number(term) => Addend::Nothing,
            None => match self.env.boxed(term) {
                Boxed::Integer(value) => Addend::Integer(value),
                Boxed::Float(value) => Addend::Float(value),
                _ => Addend::Nothing,
            },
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
