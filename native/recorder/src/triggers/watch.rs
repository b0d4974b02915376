//! Decides, in the callback, which triggers an event fires and whether it is recorded.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use ferrotrace_format::{FunctionKey, Kind, Word};

use super::bits::{self, CallBits, TriggerSet};
use super::processes::{OpenFrames, Process, Processes, Run, Tolerance};
use super::trigger::{Armed, Condition, Gate, Trigger};
use crate::handle::Handle;
use crate::host::{Host, Notice};

/// What watching needs from the lane that it runs in.
pub struct Context<'a, H> {
    pub handle: &'a Handle,
    pub host: &'a H,
    /// What the trace's process is to be told. It never grows past its capacity.
    pub notices: &'a mut Vec<Notice>,
}

impl<H> Context<'_, H> {
    fn notify(&mut self, notice: Notice) {
        if self.notices.len() < self.notices.capacity() {
            self.notices.push(notice);
            self.handle.request_sweep();
        } else {
            self.handle.count_untracked();
        }
    }
}

/// An event, as far as triggers care.
#[allow(missing_docs)]
pub struct WatchedEvent {
    pub kind: Kind,
    pub tracee: Word,
    pub time: i64,
    /// For a call: its function and [`bits`].
    pub call: Option<(FunctionKey, CallBits)>,
    /// The triggers whose test of the event's terms holds: an exception's class, an exit's
    /// reason, a mark.
    pub approved: TriggerSet,
}

/// What to do with an event.
#[derive(Default, Clone, Copy)]
pub struct Verdict {
    /// Whether to record it.
    pub keep: bool,
    /// The triggers that it fired.
    pub fired: TriggerSet,
    /// For a return: whether its result is left out.
    pub is_brief: bool,
    /// The return frame that it opens or closes.
    pub frame: Option<FramePlace>,
}

/// Tells a return frame from all others that are open.
#[derive(Clone, Copy)]
pub struct FramePlace {
    /// Its process's place in the table.
    pub(crate) process: u32,
    /// How many frames lie below it.
    pub(crate) depth: u32,
}

pub struct Watch {
    triggers: Box<[Armed]>,
    /// The triggers that an event of each kind can hit.
    by_kind: [TriggerSet; Kind::ALL.len()],
    /// The triggers that any event of their kind hits.
    unconditional: TriggerSet,
    /// The triggers that such an event hits if it passes the host's test of its terms.
    approvable: TriggerSet,
    /// The triggers that go by a duration.
    timed: TriggerSet,
    /// It takes some megabytes, so it is made only for a trace that needs it.
    processes: OnceLock<Processes>,
    /// Whether the node has too many return frames.
    is_crowded: AtomicBool,
    within: bool,
    has_call_tree: bool,
    /// Whether it can depend on an event's process whether the gate is open.
    gates_by_process: bool,
}

/// The indexes of the triggers in a set.
fn each(mut set: TriggerSet) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (set != 0).then(|| set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        index
    })
}

impl Watch {
    /// With `within`, only events inside calls that have [`bits::WITHIN`] are recorded.
    pub fn new(triggers: &[Trigger], within: bool) -> Self {
        use Kind::*;
        let mask = |test: &dyn Fn(Condition) -> bool| {
            let matching = triggers.iter().enumerate().filter(|(_, trigger)| test(trigger.on));
            matching.fold(0, |mask, (index, _)| mask | 1 << index)
        };
        let hears = |on: Condition, kind: Kind| match on {
            Condition::Call => kind == Call,
            Condition::Return => kind == ReturnFrom,
            Condition::Exception => kind == ExceptionFrom,
            Condition::Slow(_) => matches!(kind, ReturnFrom | ExceptionFrom),
            Condition::Exit => kind == Exit,
            Condition::LongGc(_) => {
                matches!(kind, GcMinorStart | GcMinorEnd | GcMajorStart | GcMajorEnd)
            }
            Condition::Event(wanted) => kind == wanted,
            Condition::Told => kind == Record,
        };
        let mut gates = triggers.iter().flat_map(|trigger| &trigger.gates);
        let watch = Watch {
            triggers: triggers.iter().cloned().map(Armed::new).collect(),
            by_kind: Kind::ALL.map(|kind| mask(&|on| hears(on, kind))),
            unconditional: mask(&|on| matches!(on, Condition::Event(_))),
            approvable: mask(&|on| matches!(on, Condition::Exit | Condition::Told)),
            timed: mask(&|on| matches!(on, Condition::Slow(_) | Condition::LongGc(_))),
            processes: OnceLock::new(),
            is_crowded: AtomicBool::new(false),
            within,
            has_call_tree: false,
            gates_by_process: within
                || gates.any(|gate| matches!(gate, Gate::SuspendThis | Gate::ResumeThis)),
        };
        if watch.gates_by_process || watch.timed != 0 {
            watch.track_processes();
        }
        watch
    }

    /// In a call tree, the `return_to` that ends the outermost `within` call comes when the gate has
    /// closed. So the end of that call is recorded in its place, without the result.
    pub fn with_call_tree(self, has_call_tree: bool) -> Self {
        Watch { has_call_tree, ..self }
    }

    /// Whether there are triggers or `within`, which see events even while the gate is closed.
    pub fn has_triggers(&self) -> bool {
        self.within || !self.triggers.is_empty()
    }

    /// Makes the table of processes, if there is none yet.
    pub fn track_processes(&self) {
        self.processes.get_or_init(Processes::new);
    }

    /// Whether an event of this kind means nothing to any trigger. `approved` gives
    /// [`WatchedEvent::approved`]. It lets a callback skip such an event without reading the clock.
    #[inline]
    pub fn is_deaf_to(&self, kind: Kind, approved: impl FnOnce() -> TriggerSet) -> bool {
        let listening = self.by_kind[kind as usize];
        !self.gates_by_process
            && listening & !self.approvable == 0
            && (listening == 0 || listening & approved() == 0)
    }

    /// `is_recorded` says whether the trace records events of this kind, or only its triggers
    /// asked for them.
    #[inline]
    pub fn see<H: Host>(
        &self,
        context: Context<H>,
        event: &WatchedEvent,
        is_recorded: bool,
    ) -> Verdict {
        let call = event.call.map_or(0, |(_, bits)| bits);
        let listening = self.by_kind[event.kind as usize];
        let hits = listening & (self.unconditional | self.approvable & event.approved | call);
        let selected = match event.kind {
            Kind::Call => call & bits::RECORD != 0,
            _ => is_recorded || listening & self.approvable & event.approved != 0,
        };
        let framed =
            call & bits::FRAME != 0 || matches!(event.kind, Kind::ReturnFrom | Kind::ExceptionFrom);
        if hits | (listening & self.timed) == 0 && !framed && !self.gates_by_process {
            return Verdict {
                keep: selected && !context.handle.is_suspended(),
                ..Verdict::default()
            };
        }
        self.see_closely(context, event, hits, selected)
    }

    #[inline(never)]
    fn see_closely<H: Host>(
        &self,
        context: Context<H>,
        event: &WatchedEvent,
        mut hits: TriggerSet,
        mut selected: bool,
    ) -> Verdict {
        let listening = self.by_kind[event.kind as usize];
        let mut entry = Entry::find(self, context, event.tracee);
        let returning = matches!(event.kind, Kind::ReturnFrom | Kind::ExceptionFrom);
        let (mut is_brief, mut frame) = (false, None);
        match event.kind {
            Kind::Call => frame = entry.enter(event),
            _ if returning => {
                frame = entry.innermost_frame();
                if let Some((run, outermost)) = entry.get().and_then(Process::innermost) {
                    let meaning = run.bits.load(Relaxed);
                    let approved =
                        if event.kind == Kind::ExceptionFrom { event.approved } else { !0 };
                    selected = meaning & bits::TIMED != 0;
                    is_brief = meaning & bits::RECORD_RETURN == 0;
                    hits |= meaning & listening & !self.timed & approved;
                    hits |= if outermost { self.overdue(run, event.time) } else { 0 };
                }
                selected |=
                    self.has_call_tree && entry.get().is_some_and(Process::is_leaving_within);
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
        let fired = self.fire(hits, &mut entry, event.time);
        let keep = selected && (was_open || (fired != 0 && entry.is_open()));
        if returning {
            entry.get().inspect(|process| process.leave());
        }
        entry.tidy();
        Verdict { keep, fired, is_brief, frame }
    }

    /// Opens or closes the event's return frame, and does no more. The result of a call that comes
    /// this way is not recorded, and fires nothing.
    pub fn follow_frames<H: Host>(&self, context: Context<H>, event: &WatchedEvent) {
        let mut entry = Entry::find(self, context, event.tracee);
        match (event.kind, event.call) {
            (Kind::ReturnFrom | Kind::ExceptionFrom, _) => _ = entry.get().map(Process::leave),
            (_, Some((function, call))) => {
                let call = Some((function, call & (bits::FRAME | bits::WITHIN)));
                entry.enter(&WatchedEvent { call, ..*event });
            }
            _ => {}
        }
        entry.tidy();
    }

    pub fn depth(&self, tracee: Word) -> u32 {
        let found = self.processes.get().and_then(|processes| processes.find(tracee));
        found.map_or(0, |(_, process)| process.depth())
    }

    pub fn count_frames(&self, host: &impl Host) -> OpenFrames {
        let count = |processes: &Processes| processes.count_frames(|word| host.is_alive(word));
        self.processes.get().map(count).unwrap_or_default()
    }

    pub fn forget_frames(&self) {
        self.processes.get().inspect(|processes| processes.forget_frames());
    }

    pub fn set_crowded(&self, is_crowded: bool) {
        self.is_crowded.store(is_crowded, Relaxed);
    }

    fn tolerance(&self) -> Tolerance {
        if self.is_crowded.load(Relaxed) { Tolerance::CROWDED } else { Tolerance::USUAL }
    }

    /// The triggers among `candidates` whose duration is at most `elapsed`.
    fn outlasted(&self, candidates: TriggerSet, elapsed: i64) -> TriggerSet {
        let is_over = |&index: &usize| match self.triggers[index].trigger.on {
            Condition::Slow(limit) | Condition::LongGc(limit) => elapsed >= limit,
            _ => false,
        };
        each(candidates & self.timed).filter(is_over).fold(0, |over, index| over | 1 << index)
    }

    /// The slow-call triggers that this run hits now. Each is hit once: by the periodic check or by the
    /// return, whichever is first.
    fn overdue(&self, run: &Run, time: i64) -> TriggerSet {
        let candidates = run.bits.load(Acquire) & !run.hit.load(Relaxed);
        match self.outlasted(candidates, time - run.since.load(Relaxed)) {
            0 => 0,
            over => over & !run.hit.fetch_or(over, Relaxed),
        }
    }

    fn fire<H: Host>(&self, hits: TriggerSet, entry: &mut Entry<H>, time: i64) -> TriggerSet {
        let mut fired = 0;
        for index in each(hits).filter(|&index| self.triggers[index].hit(time)) {
            let trigger = &self.triggers[index].trigger;
            trigger.gates.iter().for_each(|&gate| entry.apply(gate));
            if trigger.notifies {
                entry.context.notify(Notice::Fired { trigger: index, tracee: entry.tracee, time });
            }
            fired |= 1 << index;
        }
        fired
    }

    /// Fires the triggers on slow calls that are still running.
    pub fn check_slow_calls<H: Host>(
        &self,
        context: Context<H>,
        time: i64,
    ) -> Vec<(Word, TriggerSet)> {
        let Context { handle, host, notices } = context;
        let Some(processes) = self.processes.get().filter(|_| self.timed != 0) else {
            return Vec::new();
        };
        let mut firings = Vec::new();
        for (tracee, process) in processes.living(|process| host.is_alive(process)) {
            let hits = process.runs().iter().fold(0, |hits, run| hits | self.overdue(run, time));
            if hits != 0 {
                let mut entry = Entry::find(self, Context { handle, host, notices }, tracee);
                firings.push((tracee, self.fire(hits, &mut entry, time)));
            }
        }
        firings.retain(|(_, fired)| *fired != 0);
        firings
    }
}

/// A tracee's place in the table, which is claimed only when there is something to remember.
struct Entry<'a, H> {
    watch: &'a Watch,
    context: Context<'a, H>,
    tracee: Word,
    held: Option<(usize, &'a Process)>,
}

impl<'a, H: Host> Entry<'a, H> {
    fn find(watch: &'a Watch, context: Context<'a, H>, tracee: Word) -> Self {
        let held = watch.processes.get().and_then(|processes| processes.find(tracee));
        Entry { watch, context, tracee, held }
    }

    fn get(&self) -> Option<&'a Process> {
        self.held.map(|(_, process)| process)
    }

    fn claim(&mut self) -> Option<&'a Process> {
        if self.held.is_none() {
            let is_alive = |process| self.context.host.is_alive(process);
            self.held = self.watch.processes.get()?.claim(self.tracee, is_alive);
            self.count_unless(self.held.is_some());
        }
        self.get()
    }

    fn count_unless(&self, tracked: bool) {
        if !tracked {
            self.context.handle.count_untracked();
        }
    }

    fn innermost_frame(&self) -> Option<FramePlace> {
        let (place, process) = self.held?;
        Some(FramePlace { process: place as u32, depth: process.depth().checked_sub(1)? })
    }

    /// Gives the return frame that the call opens, if it does.
    fn enter(&mut self, event: &WatchedEvent) -> Option<FramePlace> {
        let (function, call) = event.call.filter(|(_, call)| call & bits::FRAME != 0)?;
        let process = self.claim()?;
        self.count_unless(process.enter(call, event.time));
        if let Some(culprit) = process.culprit(function, self.watch.tolerance()) {
            self.context.notify(Notice::Frames(culprit));
        }
        self.innermost_frame()
    }

    fn is_open(&self) -> bool {
        let level = self.get().map_or(0, |process| process.level.load(Relaxed));
        let inside = !self.watch.within || self.get().is_some_and(Process::is_within);
        inside && level.saturating_add(self.context.handle.is_suspended().into()) <= 0
    }

    fn apply(&mut self, gate: Gate) {
        // Atomically, as the periodic check can work a process's gate while that process runs.
        let mut shift = |by: i32| {
            let change = |level: i32| level.checked_add(by);
            self.claim()
                .inspect(|process| _ = process.level.fetch_update(Relaxed, Relaxed, change));
        };
        match gate {
            Gate::SuspendThis => shift(1),
            Gate::ResumeThis => shift(-1),
            Gate::Suspend => self.context.handle.set_suspended(|_| true),
            Gate::Resume => self.context.handle.set_suspended(|_| false),
            Gate::Toggle => self.context.handle.set_suspended(|was| !was),
        }
    }

    fn tidy(&self) {
        if let (Some(processes), Some((place, _))) = (self.watch.processes.get(), self.held) {
            processes.tidy(place, self.tracee);
        }
    }
}
