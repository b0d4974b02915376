//! The `processes` record of a look: the node's load, and the processes that lead by some measure.

use std::cmp::Reverse;

use ferrotrace_format::Term;
use ferrotrace_format::records::{ByScheduler, SchedulerKind};
use ferrotrace_stacks::Memory;

use super::census::{Census, Tracked};
use super::terms::{self, atom, flag, map, number};
use crate::vm::{Status, Vm};

type Measure = fn(&Tracked) -> u64;

/// The measures, each with how many leaders it has.
const LEADERS: [(Measure, usize); 4] = [
    (|tracked| tracked.process.mailbox, 6),
    (|tracked| tracked.process.memory, 8),
    (|tracked| tracked.growth.max(0) as u64, 4),
    (|tracked| tracked.reduction_rate, 8),
];
const FRAMES: usize = 8;

/// The pids of the so many that have most of a measure, of those that have any.
pub fn greatest(census: &Census, measure: Measure, count: usize) -> Vec<u64> {
    let measured =
        census.processes.values().map(|tracked| (Reverse(measure(tracked)), tracked.process.pid));
    let mut all = Vec::from_iter(measured.filter(|(amount, _)| amount.0 > 0));
    if all.len() > count {
        all.select_nth_unstable(count);
        all.truncate(count);
    }
    all.sort_unstable();
    all.into_iter().map(|(_, pid)| pid).collect()
}

fn by_scheduler(value: impl Fn(SchedulerKind) -> Option<Term>) -> Term {
    map(SchedulerKind::ALL.map(|kind| (kind.name(), value(kind))))
}

fn entry(pid: u64, census: &mut Census, vm: &mut Vm<impl Memory>) -> Option<Term> {
    let (Tracked { process, growth, reduction_rate, .. }, details) = census.detailed(pid, vm)?;
    Some(map([
        ("pid", Some(Term::Id(vm.id(pid)))),
        ("name", details.identity.name.clone().map(Term::Atom)),
        ("label", details.identity.label.as_deref().map(terms::text)),
        ("initial_call", details.identity.initial_call.as_ref().map(|call| call.to_term())),
        ("status", atom(process.status.name())),
        ("priority", atom(process.priority).filter(|_| process.priority != "normal")),
        ("mailbox", number(process.mailbox)),
        ("memory", number(process.memory)),
        ("estimated", flag(process.mailbox > 0)),
        ("growth", number(growth)),
        ("reductions", number(process.reductions)),
        ("reduction_rate", number(reduction_rate)),
        ("stack", terms::functions(&details.stack[..details.stack.len().min(FRAMES)])),
    ]))
}

/// Also gives the leaders.
pub fn record(
    census: &mut Census,
    busy: ByScheduler<Option<f64>>,
    vm: &mut Vm<impl Memory>,
) -> (Term, Vec<u64>) {
    let mut leaders = Vec::from_iter(
        LEADERS.iter().flat_map(|&(measure, count)| greatest(census, measure, count)),
    );
    leaders.sort_unstable();
    leaders.dedup();
    let top = leaders.iter().filter_map(|&pid| entry(pid, census, vm)).collect();
    let queued = |kind| {
        census
            .processes
            .values()
            .filter(|tracked| tracked.process.status == Status::Runnable(kind))
            .count()
    };
    let data = map([
        ("top", Some(Term::List(top))),
        ("scanned", number(census.processes.len())),
        ("total", number(census.processes.len())),
        ("unanswered", Some(Term::List(Vec::new()))),
        ("run_queues", Some(by_scheduler(|kind| number(queued(kind))))),
        ("busy", (census.number > 1).then(|| by_scheduler(|kind| busy[kind].map(Term::Float)))),
    ]);
    (data, leaders)
}
