//! A small model of a traced node, which knows where its time really went.
//!
//! In each tick, every scheduler lets its process do one thing. A function calls only those with
//! higher numbers. Mutes and gaps leave events out as the recorder would: a `muted` record comes a
//! little before the events stop, an `unmuted` one a little after they are back, and a gap's record
//! with the first event that is dropped.

use std::collections::HashMap;

use ferrotrace_analysis::replay::TimeSplit;
use ferrotrace_format::{Kind, Term};

use super::Happening::{self, Call, InOnDirtyIo, Naming, Record};

pub const SCHEDULERS: usize = 2;
pub const FUNCTIONS: u64 = 5;
const PROCESSES: u64 = 6;
/// Nanoseconds. The events of one tick have the same time.
pub const TICK: i64 = 10;
/// The ticks between a mute's record and its effect.
const LAG: i64 = 3;
/// The function, never traced, that makes a process's outermost calls.
const BOTTOM: u64 = 99;

#[derive(Debug, Clone, Copy)]
pub enum Action {
    Work,
    Call(u64),
    Return,
    Collect,
    /// The process gives way to one of those that wait.
    Yield(usize),
    /// The same, to spend a tick on a dirty I/O scheduler.
    DirtyIo(usize),
    /// It is killed, and a new one waits.
    Die,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Lost {
    Function(u64),
    Class(&'static str),
    Everything,
}

/// What is lost, from which tick and for how many.
pub type Loss = (Lost, i64, i64);

#[derive(Default)]
struct Process {
    number: u64,
    /// Each function, and whether its call was traced.
    stack: Vec<(u64, bool)>,
    is_collecting: bool,
}

#[derive(Default)]
pub struct Machine {
    pub events: Vec<(i64, Happening)>,
    /// The real times, by function and by process.
    pub own: HashMap<u64, TimeSplit>,
    pub total: HashMap<u64, TimeSplit>,
    pub of_process: HashMap<u64, TimeSplit>,
    /// Whether calls end in `return_to`, and not in results.
    is_tree: bool,
    losses: Vec<Loss>,
    tick: i64,
    has_dropped: bool,
    running: [Option<Process>; SCHEDULERS],
    waiting: Vec<Process>,
    in_dirty_io: Vec<Process>,
    spawned: u64,
}

impl Machine {
    /// Losses of one thing must not overlap.
    pub fn run(is_tree: bool, ticks: &[[Action; SCHEDULERS]], losses: &[Loss]) -> Self {
        let mut machine = Machine { is_tree, losses: losses.into(), ..Machine::default() };
        (0..PROCESSES).for_each(|_| machine.spawn());
        for actions in ticks {
            machine.write_records();
            for process in std::mem::take(&mut machine.in_dirty_io) {
                machine.schedule_out(process);
            }
            actions.iter().enumerate().for_each(|(at, &action)| machine.act(at, action));
            machine.pass_a_tick();
        }
        machine.events.push((machine.tick * TICK, Record("mark", Term::atom("end"))));
        machine
    }

    fn is_lost(&self, what: Lost) -> bool {
        let covers = |from, length| (from + LAG..from + length - LAG).contains(&self.tick);
        self.losses.iter().any(|&(lost, from, length)| lost == what && covers(from, length))
    }

    fn write_records(&mut self) {
        for &(lost, from, length) in &self.losses {
            let label = match self.tick - from {
                0 => "muted",
                elapsed if elapsed == length => "unmuted",
                _ => continue,
            };
            let data = match lost {
                Lost::Function(number) => {
                    let names = [1000, 1000 + number].map(|word| Term::atom(&format!("a{word}")));
                    let function = Term::Tuple([&names[..], &[Term::Integer(1)]].concat());
                    Term::map([("functions", Term::List(vec![function]))])
                }
                Lost::Class(class) => Term::map([("events", Term::List(vec![Term::atom(class)]))]),
                Lost::Everything => continue,
            };
            self.events.push((self.tick * TICK, Record(label, data)));
        }
    }

    fn emit(&mut self, class: &'static str, happening: Happening) {
        if self.is_lost(Lost::Class(class)) {
            return;
        }
        let is_dropped = self.is_lost(Lost::Everything);
        if !is_dropped {
            self.events.push((self.tick * TICK, happening));
        } else if !self.has_dropped {
            self.events
                .push((self.tick * TICK, Record("gap", Term::map([("count", Term::Integer(1))]))));
        }
        self.has_dropped = is_dropped;
    }

    fn spawn(&mut self) {
        self.spawned += 1;
        self.emit("procs", Naming(Kind::Spawn, 999, None));
        self.waiting.push(Process { number: self.spawned, ..Process::default() });
    }

    fn schedule_out(&mut self, process: Process) {
        self.emit("running", Naming(Kind::Out, process.number, Some(top(&process))));
        self.waiting.push(process);
    }

    fn schedule_in(&mut self, scheduler: usize, choice: usize) {
        let process = self.waiting.remove(choice % self.waiting.len());
        self.emit("running", Naming(Kind::In, process.number, Some(top(&process))));
        self.running[scheduler] = Some(process);
    }

    fn act(&mut self, scheduler: usize, action: Action) {
        let Some(mut process) = self.running[scheduler].take() else {
            return self.schedule_in(scheduler, 0);
        };
        let number = process.number;
        if std::mem::take(&mut process.is_collecting) {
            self.emit("gc", Naming(Kind::GcMinorEnd, number, None));
        }
        match action {
            Action::Work => {}
            Action::Call(called) => self.call(&mut process, called),
            Action::Return => self.finish_call(&mut process),
            Action::Collect => {
                process.is_collecting = true;
                self.emit("gc", Naming(Kind::GcMinorStart, number, None));
            }
            Action::Yield(choice) => {
                self.schedule_out(process);
                return self.schedule_in(scheduler, choice);
            }
            Action::DirtyIo(choice) => {
                self.emit("running", Naming(Kind::Out, number, Some(top(&process))));
                self.emit("running", InOnDirtyIo(number));
                self.in_dirty_io.push(process);
                return self.schedule_in(scheduler, choice);
            }
            Action::Die => {
                self.emit("procs", Naming(Kind::Exit, number, None));
                return self.spawn();
            }
        }
        self.running[scheduler] = Some(process);
    }

    fn call(&mut self, process: &mut Process, called: u64) {
        if process.stack.last().is_some_and(|&(top, _)| called <= top) {
            return;
        }
        let is_traced = !self.is_lost(Lost::Function(called)) && !self.is_lost(Lost::Class("call"));
        if is_traced {
            let (caller, returns) = (Some(top(process)), !self.is_tree);
            self.emit("call", Call { process: process.number, called, caller, returns });
        }
        process.stack.push((called, is_traced));
    }

    fn finish_call(&mut self, process: &mut Process) {
        match process.stack.pop() {
            Some((_, true)) if self.is_tree => {
                self.emit("call", Naming(Kind::ReturnTo, process.number, Some(top(process))));
            }
            Some((called, true)) => {
                self.emit("call", Naming(Kind::ReturnFrom, process.number, Some(called)));
            }
            _ => {}
        }
    }

    fn pass_a_tick(&mut self) {
        let tick = TimeSplit { wall: TICK, ..TimeSplit::default() };
        let on_cpu = (self.running.iter().flatten()).map(|process| {
            (process, TimeSplit { gc: TICK * i64::from(process.is_collecting), ..tick })
        });
        let off_cpu = (self.waiting.iter().chain(&self.in_dirty_io))
            .map(|process| (process, TimeSplit { waiting: TICK, ..tick }));
        for (process, spent) in on_cpu.chain(off_cpu) {
            *self.of_process.entry(process.number).or_default() += spent;
            *self.own.entry(top(process)).or_default() += spent;
            for &(function, _) in &process.stack {
                *self.total.entry(function).or_default() += spent;
            }
        }
        self.tick += 1;
    }
}

fn top(process: &Process) -> u64 {
    process.stack.last().map_or(BOTTOM, |&(function, _)| function)
}
