//! Adds up the processes of a look by kind and place, and makes the `kinds` record.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use ferrotrace_format::Term;
use ferrotrace_format::records::ProcessKind;
use ferrotrace_stacks::Memory;
use rustc_hash::FxHashMap;

use super::census::{Census, Stack, Tracked};
use super::terms::{self, map, nanoseconds, number};
use crate::vm::{Status, Vm};

/// A record has this many kinds by their count, its growth, their memory and their binaries.
const LEADERS: [usize; 4] = [8, 6, 5, 4];
/// A kind whose processes have so many bytes each is told of in more detail.
const BIG: u64 = 100_000;

/// Some processes of the sample.
#[derive(Default)]
pub struct Members(pub Vec<Tracked>);

/// Those of one kind that are at one place.
pub struct Group {
    pub kind: ProcessKind,
    pub stack: Stack,
    /// `waiting`, `suspended` or `running`.
    pub status: &'static str,
    pub members: Members,
}

impl Members {
    /// Over all processes that they stand for.
    pub fn sum(&self, figure: impl Fn(&Tracked) -> u64) -> u64 {
        self.0
            .iter()
            .map(|tracked| tracked.weight.saturating_mul(figure(tracked)))
            .fold(0, u64::saturating_add)
    }

    pub fn count(&self) -> u64 {
        self.sum(|_| 1)
    }

    /// For how long none of them has been seen to work.
    pub fn still(&self, census: &Census) -> Duration {
        self.0.iter().map(|tracked| census.still(tracked)).min().unwrap_or_default()
    }
}

pub fn of_look(census: &Census) -> Vec<Group> {
    let mut groups = FxHashMap::<_, Members>::default();
    for tracked in census.processes.values().filter(|tracked| tracked.weight > 0) {
        let Some(details) = &tracked.details else { continue };
        let status = match tracked.process.status {
            Status::Runnable(_) => "running",
            other => other.name(),
        };
        groups.entry((&details.kind, &details.stack, status)).or_default().0.push(tracked.clone());
    }
    let group = |((kind, stack, status), mut members): ((&ProcessKind, &Stack, _), Members)| {
        members.0.sort_unstable_by_key(|tracked| tracked.process.pid);
        Group { kind: kind.clone(), stack: stack.clone(), status, members }
    };
    groups.into_iter().map(group).collect()
}

/// Makes the `kinds` records.
#[derive(Default)]
pub struct Kinds {
    /// How many processes each kind had at the first look.
    first: Option<BTreeMap<ProcessKind, u64>>,
}

fn entry(kind: &ProcessKind, members: &Members, census: &Census, vm: &Vm<impl Memory>) -> Term {
    let is_of_kind =
        |tracked: &&Tracked| tracked.details.as_ref().is_some_and(|details| details.kind == *kind);
    let (one, memory) = (
        members.0.first().map(|tracked| tracked.process),
        members.sum(|tracked| tracked.process.memory),
    );
    let if_big = |figure: fn(&Tracked) -> u64| {
        number(members.sum(figure)).filter(|_| memory / members.count().max(1) >= BIG)
    };
    map([
        ("kind", Some(terms::kind(kind))),
        ("pid", one.map(|one| Term::Id(vm.id(one.pid)))),
        ("parent", one.and_then(|one| one.parent).map(|parent| Term::Id(vm.id(parent)))),
        ("count", number(members.count())),
        ("born", number(members.sum(|tracked| tracked.is_new.into()))),
        (
            "died",
            number(
                census.ended.iter().filter(is_of_kind).map(|tracked| tracked.weight).sum::<u64>(),
            ),
        ),
        ("memory", number(memory)),
        ("binaries", number(members.sum(|tracked| tracked.process.binaries))),
        ("stack", if_big(|tracked| tracked.process.stack_bytes)),
        ("in_use", if_big(|tracked| tracked.process.in_use)),
        ("still_ns", nanoseconds(members.still(census))),
    ])
}

impl Kinds {
    pub fn record(&mut self, groups: &[Group], census: &Census, vm: &Vm<impl Memory>) -> Term {
        let mut by_kind = BTreeMap::<&ProcessKind, Members>::new();
        for group in groups {
            by_kind.entry(&group.kind).or_default().0.extend_from_slice(&group.members.0);
        }
        let counts =
            || by_kind.iter().map(|(&kind, members)| (kind.clone(), members.count())).collect();
        let first = self.first.get_or_insert_with(counts);
        let measures = |kind: &ProcessKind, members: &Members| {
            let growth = members.count().saturating_sub(first.get(kind).copied().unwrap_or(1));
            let bytes = [
                members.sum(|tracked| tracked.process.memory),
                members.sum(|tracked| tracked.process.binaries),
            ];
            [members.count(), growth, bytes[0], bytes[1]]
        };
        let mut all =
            Vec::from_iter(by_kind.iter().map(|(&kind, members)| (kind, measures(kind, members))));
        let mut leaders = Vec::new();
        for (measure, most) in LEADERS.into_iter().enumerate() {
            all.sort_by_key(|(_, measures)| Reverse(measures[measure]));
            leaders.extend(
                all.iter()
                    .take(most)
                    .filter(|(_, measures)| measures[measure] > 0)
                    .map(|&(kind, _)| kind),
            );
        }
        leaders.sort_unstable();
        leaders.dedup();
        let sample = by_kind.values().flat_map(|members| &members.0);
        let is_partial = sample.clone().any(|tracked| tracked.weight > 1);
        map([
            ("look", number(census.number)),
            ("ns", nanoseconds(census.interval)),
            (
                "kinds",
                Some(Term::List(
                    leaders.iter().map(|kind| entry(kind, &by_kind[kind], census, vm)).collect(),
                )),
            ),
            ("sampled", number(sample.count()).filter(|_| is_partial)),
        ])
    }
}
