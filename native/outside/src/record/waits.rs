//! The `waits` records of a look: where its groups of processes are, for whom they wait, and for how long.
//!
//! The rules are those of `ferrotrace_waits`, `ferrotrace_chain` and `ferrotrace_awaited` in src/sources, without what
//! takes asking a port or a table.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use ferrotrace_format::Term;
use ferrotrace_format::records::{CodePlace, WaitRole};
use ferrotrace_stacks::Memory;

use super::census::{Census, Details, Stack, Tracked};
use super::groups::Group;
use super::leaders;
use super::terms::{self, atom, flag, map, nanoseconds, number};
use crate::vm::{Process, Status, Vm};

/// So many members of a group are read for whom they wait, and so many are watched until their waits end.
const ASKED: usize = 12;
const TIMED: usize = 100;
/// They are watched for these milliseconds in all, or until this part of them has gone on.
const STAGES: [u64; 4] = [5, 20, 60, 150];
const ENOUGH_ENDED: f64 = 0.3;
/// The chains that begin at so many of the longest mailboxes are followed too.
const BACKLOGS: usize = 6;
/// So many monitors of a waiter are read. A lender has one for each that waits, too.
const MOST_MONITORS: usize = 200;
const MOST_OF_A_LENDER: usize = 20_000;
/// So many holders of one lender are read, and so many of their groups are recorded.
const HOLDERS: usize = 64;
const HOLDER_GROUPS: usize = 3;

/// How much is recorded.
#[derive(Clone, Copy)]
pub struct Extent {
    /// How many groups of those that are idle, and of the others.
    pub idle: usize,
    pub busy: usize,
    /// How many processes are followed.
    pub followed: usize,
    /// For how long waits may be timed.
    pub timing: Duration,
}

type Pairs = Vec<(&'static str, Option<Term>)>;

/// Some of a group, which wait for the same process or each for their own.
struct Part<'a> {
    group: &'a Group,
    /// One of them.
    pid: u64,
    target: Option<u64>,
    has_one_each: bool,
    /// How many of how many of the group they are.
    share: (u64, u64),
}

fn innermost(stack: &[CodePlace]) -> Option<(&str, &str)> {
    stack.first().map(|place| (&*place.function.module, &*place.function.name))
}

/// Whether it is in a loop of one of OTP's behaviours, and takes any message.
fn is_idle(stack: &[CodePlace]) -> bool {
    matches!(
        innermost(stack),
        None | Some(
            ("erlang", "hibernate") | ("gen_event", "fetch_msg") | ("gen_statem", "loop_receive")
        ) | Some((
            "gen_server" | "gen_statem" | "gen_fsm" | "gen_event",
            "loop" | "loop_hibernate"
        ))
    )
}

fn is_starting_child(stack: &[CodePlace]) -> bool {
    innermost(stack)
        .is_some_and(|(module, name)| module == "proc_lib" && name.starts_with("sync_start"))
}

/// Whether it is known to wait for an answer.
fn is_calling(stack: &[CodePlace]) -> bool {
    is_starting_child(stack)
        || matches!(
            innermost(stack),
            Some(
                ("gen" | "erpc" | "io" | "Elixir.Task", _)
                    | ("code_server", "call")
                    | ("dets", "req")
            )
        )
}

/// At most so many, from all over the list.
fn spread(most: usize, members: &[Tracked]) -> impl Iterator<Item = &Process> {
    members.iter().step_by(members.len().div_ceil(most).max(1)).map(|tracked| &tracked.process)
}

fn place_pairs(stack: &[CodePlace]) -> Pairs {
    let boolean = |is_so: bool| atom(&is_so.to_string());
    vec![
        ("stack", terms::places(stack)),
        ("idle", boolean(is_idle(stack))),
        ("calling", boolean(is_calling(stack))),
    ]
}

/// The records of one look.
pub struct Waits<'a, M> {
    pub census: &'a mut Census,
    pub vm: &'a mut Vm<M>,
    /// The processes that the records name.
    pub named: Vec<u64>,
}

impl<M: Memory> Waits<'_, M> {
    fn pid(&mut self, pid: Option<u64>) -> Option<Term> {
        self.named.extend(pid);
        pid.map(|pid| Term::Id(self.vm.id(pid)))
    }

    fn monitors(&self, process: &Process, most: usize) -> BTreeSet<u64> {
        let all = process.monitors(most, &self.vm.fields, &*self.vm.memory);
        all.into_iter().filter(|pid| self.census.processes.contains_key(pid)).collect()
    }

    /// For each of some processes at one place, the one that it waits for. Of those that it monitors, that is the
    /// one that has a message, that the others monitor too, or that is at work.
    fn targets(&self, waiters: &[&Process]) -> Vec<Option<u64>> {
        let lists =
            Vec::from_iter(waiters.iter().map(|waiter| self.monitors(waiter, MOST_MONITORS)));
        let score = |pid: &u64| {
            let (target, shared) = (
                &self.census.processes[pid].process,
                lists.iter().filter(|list| list.contains(pid)).count(),
            );
            (target.mailbox > 0, shared, target.status != Status::Waiting, target.is_registered)
        };
        let best = |list: &BTreeSet<u64>| {
            let highest = list.iter().map(score).max()?;
            let mut best = list.iter().filter(|pid| score(pid) == highest);
            best.next().copied().filter(|_| best.next().is_none())
        };
        lists.iter().map(best).collect()
    }

    fn split<'g>(&self, group: &'g Group) -> Vec<Part<'g>> {
        let Group { members, stack, status, .. } = group;
        let asked = Vec::from_iter(spread(ASKED, &members.0));
        let is_crowd = asked.len() > 1 && !is_idle(stack);
        let targets = match *status == "waiting" && (is_calling(stack) || is_crowd) {
            true => self.targets(&asked),
            false => vec![None; asked.len()],
        };
        // A process that has long been in a `receive` of its own may only watch what it monitors.
        let are_waiters = is_calling(stack)
            || members.0.iter().any(|tracked| tracked.is_new || tracked.has_worked);
        let is_awaited = |pid: &u64| are_waiters || self.census.processes[pid].process.mailbox > 0;
        let targets = Vec::from_iter(targets.into_iter().map(|target| target.filter(is_awaited)));
        let mut parts = BTreeMap::new();
        for (process, &target) in asked.iter().zip(&targets) {
            let shared =
                target.filter(|_| targets.iter().filter(|&&other| other == target).count() > 1);
            let first = Part {
                group,
                pid: process.pid,
                target,
                has_one_each: false,
                share: (0, asked.len() as u64),
            };
            let part = parts.entry(shared).or_insert(first);
            part.share.0 += 1;
            part.has_one_each = shared.is_none() && part.target.is_some() && part.share.0 > 1;
        }
        parts.into_values().collect()
    }

    /// The number that wait, over the rate at which they go on, is the time that each waits. Where most of a group
    /// changes between two looks, that rate takes a closer look. Gives the keys for each of the groups.
    fn time(&self, groups: &[&Group], allowed: Duration) -> Vec<Pairs> {
        let reductions = |process: &Process| {
            let now = Process::read(process.address, &self.vm.fields, &*self.vm.memory);
            now.filter(|now| now.pid == process.pid).map(|now| now.reductions)
        };
        let is_quick = |Group { members, stack, status, .. }: &Group| {
            let changed = members.sum(|tracked| (tracked.is_new || tracked.has_worked).into());
            *status != "running"
                && !is_idle(stack)
                && members.count() > 1
                && 2 * changed > members.count()
        };
        let watch = |group: &Group| {
            Vec::from_iter(
                spread(TIMED, &group.members.0).filter_map(|one| Some((*one, reductions(one)?))),
            )
        };
        let mut open = Vec::from_iter(
            groups
                .iter()
                .enumerate()
                .filter(|(_, group)| is_quick(group))
                .map(|(place, group)| (place, watch(group))),
        );
        let (start, mut times) = (Instant::now(), vec![Pairs::new(); groups.len()]);
        for stage in STAGES.map(Duration::from_millis).into_iter().filter(|&stage| stage <= allowed)
        {
            if open.is_empty() {
                break;
            }
            thread::sleep(stage.saturating_sub(start.elapsed()));
            open.retain(|(place, watched)| {
                let ended = watched
                    .iter()
                    .filter(|(process, before)| reductions(process) != Some(*before))
                    .count();
                times[*place] = vec![
                    ("timed", number(watched.len())),
                    ("timed_ended", number(ended)),
                    ("timed_ns", nanoseconds(start.elapsed())),
                ];
                (ended as f64) < ENOUGH_ENDED * watched.len() as f64
            });
        }
        times
    }

    fn of_part(
        &mut self,
        &Part { group, pid, target, has_one_each, share: (part, whole) }: &Part,
    ) -> Pairs {
        let share = |figure: fn(&Tracked) -> bool| {
            number((2 * group.members.sum(|one| figure(one).into()) * part + whole) / (2 * whole))
        };
        let pairs = vec![
            ("role", atom(WaitRole::Group.name())),
            ("kind", Some(terms::kind(&group.kind))),
            ("pid", self.pid(Some(pid))),
            ("status", atom(group.status)),
            ("count", share(|_| true)),
            ("born", share(|tracked| tracked.is_new)),
            ("worked", share(|tracked| tracked.has_worked)),
            ("young", share(|tracked| tracked.is_young)),
            ("still_ns", nanoseconds(group.members.still(self.census))),
            ("on", self.pid(target)),
            ("each", flag(has_one_each)),
        ];
        [pairs, place_pairs(&group.stack)].concat()
    }

    /// The keys of a process that others wait for, or that stands for some holders. Also gives whom it waits for.
    fn of_process(&mut self, pid: u64, is_one_of_several: bool) -> Option<(Pairs, Option<u64>)> {
        let (tracked, details) = self.census.detailed(pid, self.vm)?;
        let (process, stack) = (&tracked.process, &details.stack);
        // Another process that waits with monitors is most likely a server with nothing to do.
        let waits = process.status == Status::Waiting
            && !is_idle(stack)
            && (process.mailbox > 0 || is_calling(stack) || is_one_of_several);
        let target = match is_starting_child(stack) {
            true => self.starting_child(pid),
            false => waits.then(|| self.targets(&[process])[0]).flatten(),
        };
        let pairs = vec![
            ("kind", Some(terms::kind(&details.kind))),
            ("pid", self.pid(Some(pid))),
            ("parent", self.pid(process.parent)),
            ("status", atom(process.status.name())),
            ("mailbox", number(process.mailbox)),
            ("still_ns", nanoseconds(self.census.still(&tracked))),
            ("on", self.pid(target)),
        ];
        Some(([pairs, place_pairs(stack)].concat(), target))
    }

    /// A parent waits with no monitor for a child that is still in its `init/1`.
    fn starting_child(&self, parent: u64) -> Option<u64> {
        let is_starting = |stack: &Stack| {
            !is_idle(stack) && stack.iter().any(|place| &*place.function.name == "init_it")
        };
        let mut children =
            self.census.processes.values().filter(|tracked| tracked.process.parent == Some(parent));
        Some(
            children
                .find(|child| {
                    child.details.as_ref().is_some_and(|details| is_starting(&details.stack))
                })?
                .process
                .pid,
        )
    }

    /// The groups of the processes to which an idle server has lent something. A pool monitors those, and also the
    /// ones that wait for it.
    fn holders(&mut self, lender: u64, waiters: &[&Group]) -> Vec<(Pairs, Option<u64>)> {
        let is_lending = |(tracked, details): &(Tracked, Rc<Details>)| {
            tracked.process.status == Status::Waiting
                && tracked.process.mailbox == 0
                && !is_calling(&details.stack)
        };
        let Some((tracked, _)) = self.census.detailed(lender, self.vm).filter(is_lending) else {
            return Vec::new();
        };
        let mut candidates =
            self.monitors(&tracked.process, if waiters.is_empty() { 0 } else { MOST_OF_A_LENDER });
        for waiter in waiters.iter().flat_map(|group| &group.members.0) {
            candidates.remove(&waiter.process.pid);
        }
        let mut places = BTreeMap::<Stack, Vec<u64>>::new();
        for &pid in candidates.iter().take(HOLDERS) {
            let Some((holder, details)) = self.census.detailed(pid, self.vm) else { continue };
            let may_wait = is_calling(&details.stack)
                || waiters.iter().any(|group| group.stack.first() == details.stack.first());
            if !(may_wait && self.monitors(&holder.process, MOST_MONITORS).contains(&lender)) {
                places.entry(details.stack.clone()).or_default().push(pid);
            }
        }
        let mut groups = Vec::from_iter(places.into_values());
        groups.sort_by_key(|pids| Reverse(pids.len()));
        let scaled =
            |count: usize| number(count * candidates.len() / candidates.len().clamp(1, HOLDERS));
        let (all, lender) = (scaled(groups.iter().map(Vec::len).sum()), self.pid(Some(lender)));
        let of_group = |pids: &Vec<u64>| {
            let (pairs, target) = self.of_process(pids[0], pids.len() > 1)?;
            let own = [
                ("role", atom(WaitRole::Holder.name())),
                ("lender", lender.clone()),
                ("count", scaled(pids.len())),
                ("holders", all.clone()),
            ];
            Some(([&own[..], &pairs].concat(), target))
        };
        groups.iter().take(HOLDER_GROUPS).filter_map(of_group).collect()
    }

    /// Follows each process that is waited for to its root. What several wait for comes first, then the longest
    /// mailboxes, and then what single processes wait for.
    fn follow(&mut self, parts: &[Part], most: usize) -> Vec<Pairs> {
        let targets = |are_several: bool| {
            parts
                .iter()
                .filter(move |part| (part.group.members.count() > 1) == are_several)
                .filter_map(|part| part.target)
        };
        let backlogs = leaders::greatest(self.census, |tracked| tracked.process.mailbox, BACKLOGS);
        let mut unread = Vec::from_iter(targets(true).chain(backlogs).chain(targets(false)).rev());
        let (mut done, mut records) = (BTreeSet::new(), Vec::new());
        while let Some(pid) = unread.pop().filter(|_| done.len() < most) {
            let Some((pairs, target)) =
                done.insert(pid).then(|| self.of_process(pid, false)).flatten()
            else {
                continue;
            };
            let own = [("role", atom(WaitRole::Awaited.name())), ("count", number(1))];
            let waiters = Vec::from_iter(
                parts.iter().filter(|part| part.target == Some(pid)).map(|part| part.group),
            );
            for (pairs, target) in [([&own[..], &pairs].concat(), target)]
                .into_iter()
                .chain(self.holders(pid, &waiters))
            {
                records.push(pairs);
                unread.extend(target);
            }
        }
        records
    }

    /// The biggest groups are recorded, and then single processes that are known to be held up.
    pub fn records(&mut self, groups: &[Group], extent: Extent) -> Vec<Term> {
        let mut ranked = Vec::from_iter(groups);
        ranked.sort_by_cached_key(|&Group { members, stack, status, kind }| {
            let is_held_up = *status == "suspended" || is_calling(stack);
            (
                Reverse((
                    members.count(),
                    is_held_up,
                    members.sum(|tracked| tracked.has_worked.into()),
                )),
                kind,
                stack,
            )
        });
        let (idle, busy): (Vec<&Group>, Vec<&Group>) =
            ranked.into_iter().partition(|group| is_idle(&group.stack));
        let chosen = Vec::from_iter(
            busy.iter().take(extent.busy).chain(idle.iter().take(extent.idle)).copied(),
        );
        let others = busy.iter().skip(extent.busy).chain(idle.iter().skip(extent.idle));
        let others: u64 = others
            .filter(|group| group.status != "running")
            .map(|group| group.members.count())
            .sum();

        let parts = Vec::from_iter(chosen.iter().map(|group| self.split(group)));
        let (sizes, parts) = (
            Vec::from_iter(parts.iter().map(Vec::len)),
            Vec::from_iter(parts.into_iter().flatten()),
        );
        let chains = self.follow(&parts, extent.followed);
        let times = self
            .time(&chosen, extent.timing)
            .into_iter()
            .zip(sizes)
            .flat_map(|(pairs, size)| vec![pairs; size]);
        let mut records = Vec::from_iter(
            parts.iter().zip(times).map(|(part, times)| [self.of_part(part), times].concat()),
        );
        records.extend(chains);
        records.extend(
            (others > 0)
                .then(|| vec![("role", atom(WaitRole::Others.name())), ("count", number(others))]),
        );
        let look =
            [("look", number(self.census.number)), ("ns", nanoseconds(self.census.interval))];
        records.into_iter().map(|pairs| map(pairs.into_iter().chain(look.clone()))).collect()
    }
}
