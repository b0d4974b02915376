//! Decides, in the callback, which triggers an event fires and whether it is recorded.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use ferrotrace_format::{FunctionKey, Kind, Word};

use crate::config::Config;
use crate::processes::{Process, Processes, Run};
use crate::recorder::Recorder;
use crate::triggers::{Armed, Condition, Gate};
use crate::{Host, Notice};

/// What a trace's own match specs say about a call. `src/ferrotrace_bits.hrl` has the same numbers.
pub mod bits {
    /// Record the call.
    pub const RECORD: u32 = 1 << 24;
    /// The VM will trace its result.
    pub const FRAME: u32 = 1 << 25;
    /// Record its result.
    pub const RECORD_RETURN: u32 = 1 << 26;
    /// It is one of the `within` functions.
    pub const WITHIN: u32 = 1 << 27;
    /// One bit for each trigger whose spec matches.
    pub const TRIGGERS: u32 = RECORD - 1;
}

/// An event, as far as triggers care.
#[allow(missing_docs)]
pub struct Sighting {
    pub kind: Kind,
    pub tracee: Word,
    pub time: i64,
    /// For a call: its function and [`bits`].
    pub call: Option<(FunctionKey, u32)>,
    /// The triggers whose test of the event's terms holds: an exception's class, an exit's
    /// reason, a mark.
    pub approved: u32,
}

/// What to do with an event.
#[derive(Default, Clone, Copy)]
pub struct Verdict {
    /// Whether to record it.
    pub keep: bool,
    /// The triggers that it fired, as bits.
    pub fired: u32,
}

pub struct Watch {
    triggers: Box<[Armed]>,
    /// The triggers that an event of each kind can hit.
    by_kind: [u32; Kind::ALL.len()],
    /// The triggers that any such event hits; those that need only the host's approval; those
    /// that go by a duration.
    unconditional: u32,
    approvable: u32,
    timed: u32,
    processes: Option<Processes>,
    within: bool,
    /// Whether any event's fate can depend on its process.
    personal: bool,
    unselected: u64,
}

fn each(mut bits: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        index
    })
}

impl Watch {
    /// `None` for a trace that has nothing to watch for.
    pub fn new(config: &Config) -> Option<Self> {
        use Kind::*;
        let mask = |test: &dyn Fn(Condition) -> bool| {
            let matching =
                config.triggers.iter().enumerate().filter(|(_, trigger)| test(trigger.on));
            matching.fold(0, |mask, (index, _)| mask | 1 << index)
        };
        let hears = |on: Condition, kind: Kind| match on {
            Condition::Call => kind == Call,
            Condition::Return => kind == ReturnFrom,
            Condition::Exception => kind == ExceptionFrom,
            Condition::Slow(_) => matches!(kind, ReturnFrom | ExceptionFrom),
            Condition::AbnormalExit => kind == Exit,
            Condition::LongGc(_) => {
                matches!(kind, GcMinorStart | GcMinorEnd | GcMajorStart | GcMajorEnd)
            }
            Condition::Event(wanted) => kind == wanted,
            Condition::Told => kind == Record,
        };
        let mut gates = config.triggers.iter().flat_map(|trigger| &trigger.gates);
        let personal =
            config.within || gates.any(|gate| matches!(gate, Gate::SuspendThis | Gate::ResumeThis));
        let timed = mask(&|on| matches!(on, Condition::Slow(_) | Condition::LongGc(_)));
        (config.frames || config.within || !config.triggers.is_empty()).then(|| Watch {
            triggers: config.triggers.iter().cloned().map(Armed::new).collect(),
            by_kind: Kind::ALL.map(|kind| mask(&|on| hears(on, kind))),
            unconditional: mask(&|on| matches!(on, Condition::Event(_))),
            approvable: mask(&|on| matches!(on, Condition::AbnormalExit | Condition::Told)),
            timed,
            processes: (config.frames || personal || timed != 0).then(Processes::new),
            within: config.within,
            personal,
            unselected: config.unselected,
        })
    }

    /// Whether an event of this kind is not recorded and means nothing to any trigger. `approved`
    /// gives [`Sighting::approved`].
    #[inline]
    pub fn ignores(&self, kind: Kind, approved: impl FnOnce() -> u32) -> bool {
        let listening = self.by_kind[kind as usize];
        self.unselected >> kind as u8 & 1 == 1
            && !self.personal
            && listening & !self.approvable == 0
            && (listening == 0 || listening & approved() == 0)
    }

    #[inline]
    pub fn see<H: Host>(
        &self,
        recorder: &Recorder<H>,
        event: &Sighting,
        notify: &mut impl FnMut(Notice),
    ) -> Verdict {
        let call = event.call.map_or(0, |(_, bits)| bits);
        let listening = self.by_kind[event.kind as usize];
        let hits = listening & (self.unconditional | self.approvable & event.approved | call);
        let selected = match event.kind {
            Kind::Call => call & bits::RECORD != 0,
            kind => {
                self.unselected >> kind as u8 & 1 == 0
                    || listening & self.approvable & event.approved != 0
            }
        };
        let framed =
            call & bits::FRAME != 0 || matches!(event.kind, Kind::ReturnFrom | Kind::ExceptionFrom);
        if hits | (listening & self.timed) == 0 && !framed && !self.personal {
            return Verdict { keep: selected && !recorder.is_suspended(), fired: 0 };
        }
        self.see_closely(recorder, event, (hits, selected), notify)
    }

    #[inline(never)]
    fn see_closely<H: Host>(
        &self,
        recorder: &Recorder<H>,
        event: &Sighting,
        (mut hits, mut selected): (u32, bool),
        notify: &mut impl FnMut(Notice),
    ) -> Verdict {
        let listening = self.by_kind[event.kind as usize];
        let mut entry = Entry::find(self, recorder, event.tracee);
        let returning = matches!(event.kind, Kind::ReturnFrom | Kind::ExceptionFrom);
        match event.kind {
            Kind::Call => entry.enter(event, notify),
            _ if returning => {
                if let Some((run, outermost)) = entry.get().and_then(Process::innermost) {
                    let meaning = run.bits.load(Relaxed);
                    let approved =
                        if event.kind == Kind::ExceptionFrom { event.approved } else { !0 };
                    selected = meaning & bits::RECORD_RETURN != 0;
                    hits |= meaning & listening & !self.timed & approved;
                    hits |= if outermost { self.overdue(run, event.time) } else { 0 };
                }
            }
            Kind::GcMinorStart | Kind::GcMajorStart if listening & self.timed != 0 => {
                entry.claim().inspect(|process| process.collecting.store(event.time, Relaxed));
            }
            Kind::GcMinorEnd | Kind::GcMajorEnd => {
                let began = entry.get().map_or(0, |process| process.collecting.swap(0, Relaxed));
                hits |= if began != 0 { self.outlasted(listening, event.time - began) } else { 0 };
            }
            _ => {}
        }
        // The gate is looked at on both sides of the triggers, which keeps both boundary events.
        let was_open = entry.is_open();
        let fired = self.fire(hits, &mut entry, event.time, notify);
        let keep = selected && (was_open || (fired != 0 && entry.is_open()));
        if returning {
            entry.get().inspect(|process| process.leave());
        }
        entry.tidy();
        Verdict { keep, fired }
    }

    /// The triggers among `candidates` whose duration is at most `elapsed`.
    fn outlasted(&self, candidates: u32, elapsed: i64) -> u32 {
        let is_over = |&index: &usize| match self.triggers[index].trigger.on {
            Condition::Slow(limit) | Condition::LongGc(limit) => elapsed >= limit,
            _ => false,
        };
        each(candidates & self.timed).filter(is_over).fold(0, |over, index| over | 1 << index)
    }

    /// The slow-call triggers that this run hits now. Each is hit once: by the patrol or by the
    /// return, whichever is first.
    fn overdue(&self, run: &Run, time: i64) -> u32 {
        let candidates = run.bits.load(Acquire) & !run.hit.load(Relaxed);
        match self.outlasted(candidates, time - run.since.load(Relaxed)) {
            0 => 0,
            over => over & !run.hit.fetch_or(over, Relaxed),
        }
    }

    fn fire<H: Host>(
        &self,
        hits: u32,
        entry: &mut Entry<H>,
        time: i64,
        notify: &mut impl FnMut(Notice),
    ) -> u32 {
        let mut fired = 0;
        for index in each(hits).filter(|&index| self.triggers[index].hit(time)) {
            let trigger = &self.triggers[index].trigger;
            trigger.gates.iter().for_each(|&gate| entry.apply(gate));
            if trigger.notifies {
                notify(Notice::Fired { trigger: index, tracee: entry.tracee, time });
            }
            fired |= 1 << index;
        }
        fired
    }

    pub fn patrol<H: Host>(
        &self,
        recorder: &Recorder<H>,
        time: i64,
        notify: &mut impl FnMut(Notice),
    ) -> Vec<(Word, u32)> {
        let is_alive = |process| recorder.host.is_alive(process);
        let living = self.processes.iter().flat_map(|processes| processes.living(is_alive));
        let firings = living.filter_map(|(tracee, process)| {
            let hits = process.runs().iter().fold(0, |hits, run| hits | self.overdue(run, time));
            let mut entry = (hits != 0).then(|| Entry::find(self, recorder, tracee))?;
            Some((tracee, self.fire(hits, &mut entry, time, notify)))
                .filter(|(_, fired)| *fired != 0)
        });
        firings.collect()
    }
}

/// A tracee's place in the table, which is claimed only when there is something to remember.
struct Entry<'a, H: 'static> {
    watch: &'a Watch,
    recorder: &'a Recorder<H>,
    tracee: Word,
    held: Option<(usize, &'a Process)>,
}

impl<'a, H: Host> Entry<'a, H> {
    fn find(watch: &'a Watch, recorder: &'a Recorder<H>, tracee: Word) -> Self {
        let held = watch.processes.as_ref().and_then(|processes| processes.find(tracee));
        Entry { watch, recorder, tracee, held }
    }

    fn get(&self) -> Option<&'a Process> {
        self.held.map(|(_, process)| process)
    }

    fn claim(&mut self) -> Option<&'a Process> {
        if self.held.is_none() {
            let is_alive = |process| self.recorder.host.is_alive(process);
            self.held = self.watch.processes.as_ref()?.claim(self.tracee, is_alive);
            self.count_unless(self.held.is_some());
        }
        self.get()
    }

    fn count_unless(&self, tracked: bool) {
        if !tracked {
            self.recorder.untracked.fetch_add(1, Relaxed);
        }
    }

    fn enter(&mut self, event: &Sighting, notify: &mut impl FnMut(Notice)) {
        if let Some((function, call)) = event.call.filter(|(_, call)| call & bits::FRAME != 0)
            && let Some(process) = self.claim()
        {
            self.count_unless(process.enter(call, event.time));
            process.culprit(function).map(Notice::Frames).map(notify);
        }
    }

    fn is_open(&self) -> bool {
        let level = self.get().map_or(0, |process| process.level.load(Relaxed));
        let inside = !self.watch.within || self.get().is_some_and(Process::is_within);
        inside && level.saturating_add(self.recorder.is_suspended().into()) <= 0
    }

    fn apply(&mut self, gate: Gate) {
        // Atomically, as the patrol can work a process's gate while that process runs.
        let mut shift = |by: i32| {
            let change = |level: i32| level.checked_add(by);
            self.claim()
                .inspect(|process| _ = process.level.fetch_update(Relaxed, Relaxed, change));
        };
        match gate {
            Gate::SuspendThis => shift(1),
            Gate::ResumeThis => shift(-1),
            Gate::Suspend => self.recorder.set_suspended(|_| true),
            Gate::Resume => self.recorder.set_suspended(|_| false),
            Gate::Toggle => self.recorder.set_suspended(|was| !was),
        }
    }

    fn tidy(&self) {
        if let (Some(processes), Some((place, _))) = (&self.watch.processes, self.held) {
            processes.tidy(place, self.tracee);
        }
    }
}
