//! Keeps the last looks at where processes wait, and adds them up: by the place, and by whom they wait for.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use ferrotrace_format::records::{CodePlace, ProcessKind, Wait, WaitRole};
use ferrotrace_format::{Id, Record};

use super::activity::Activity;
use super::history::{History, add};
use crate::driver::{Item, Query, QueryError, bounded};

/// What is wrong shows at the end of a trace, as in a snapshot. So only so many looks are kept.
const MAX_LOOKS: usize = 30;
const MAX_WAITS: usize = 4000;
/// What is so in this part of the looks, or in all of so many last ones, is lasting.
const MOSTLY: f64 = 0.6;
const LATELY: usize = 5;
/// Fewer waiters than this are not matched with a mailbox.
const LEAST_MATCHED: i64 = 3;

/// The `waits` records of one moment.
#[derive(Debug, Default)]
#[allow(missing_docs)]
pub struct Look {
    pub time: i64,
    /// How many processes stand for all, where only a sample is tracked.
    pub sampled: Option<i64>,
    pub waits: Vec<Wait>,
    number: i64,
}

/// One trace's looks, the oldest first.
#[derive(Debug, Default)]
pub struct Looks(pub VecDeque<Look>);

/// The looks of some traces.
#[derive(Default)]
pub struct WaitSamples {
    /// By the trace's identity.
    pub by_trace: BTreeMap<u64, Looks>,
}

/// Some of the records of each look, with its time.
#[derive(Debug, Clone)]
pub struct Crowd<'a>(Vec<(i64, Vec<&'a Wait>)>);

impl Look {
    /// Its records in one role.
    pub fn with_role(&self, role: WaitRole) -> impl Iterator<Item = &Wait> + Clone {
        self.waits.iter().filter(move |wait| wait.role == Some(role))
    }

    /// Its record of a process that others wait for, or that has a backlog.
    pub fn awaited(&self, process: &Id) -> Option<&Wait> {
        self.with_role(WaitRole::Awaited).find(|wait| wait.pid.as_deref() == Some(process))
    }

    /// A request that is written by hand may have no monitor. Those that wait for its answer then show by their
    /// number, which is about the length of the mailbox.
    fn match_with_mailbox(&mut self, server: &Wait) {
        let fits = |wait: &&mut Wait| {
            wait.role == Some(WaitRole::Group)
                && wait.on.is_none()
                && Activity::of(wait) == Activity::Message
                && (wait.born + wait.worked > 0 || wait.count - server.mailbox <= 1)
                && wait.count >= LEAST_MATCHED
                && (wait.count - server.mailbox).abs() <= 1 + wait.count / 5
        };
        let is_known = self.waits.iter().any(|wait| wait.target() == server.pid.as_ref());
        if let Some(wait) = self.waits.iter_mut().find(fits).filter(|_| !is_known) {
            wait.on = server.pid.clone();
        }
    }
}

impl Looks {
    fn at(&mut self, number: i64, time: i64) -> &mut Look {
        if self.0.back().is_none_or(|look| look.number != number) {
            if self.0.len() == MAX_LOOKS {
                self.0.pop_front();
            }
            self.0.push_back(Look { number, time, ..Look::default() });
        }
        self.0.back_mut().expect("a look was just added")
    }

    /// The records that pass the test.
    pub fn crowd<'a>(&'a self, test: impl Fn(&'a Wait) -> bool) -> Crowd<'a> {
        let of_look =
            |look: &'a Look| (look.time, look.waits.iter().filter(|wait| test(wait)).collect());
        Crowd(self.0.iter().map(of_look).collect())
    }

    /// The records of each key. Those with none are left out.
    pub fn crowds<'a, K: Ord>(
        &'a self,
        key: impl Fn(&'a Wait) -> Option<K>,
    ) -> BTreeMap<K, Crowd<'a>> {
        let (mut crowds, empty) = (BTreeMap::new(), self.crowd(|_| false));
        for (place, look) in self.0.iter().enumerate() {
            for (key, wait) in look.waits.iter().filter_map(|wait| Some((key(wait)?, wait))) {
                crowds.entry(key).or_insert_with(|| empty.clone()).0[place].1.push(wait);
            }
        }
        crowds
    }

    /// The groups that wait, by their kind and stack.
    pub fn places(&self) -> BTreeMap<(&Option<ProcessKind>, &[CodePlace]), Crowd<'_>> {
        let is_counted = |wait: &Wait| wait.role == Some(WaitRole::Group) && wait.is_waiting();
        self.crowds(|wait| is_counted(wait).then_some((&wait.kind, &wait.stack[..])))
    }

    /// The groups that wait for one process, by that process.
    pub fn queues(&self) -> BTreeMap<&Arc<Id>, Crowd<'_>> {
        self.crowds(|wait| wait.target().filter(|_| wait.role == Some(WaitRole::Group)))
    }

    /// The records of a process that others wait for, or that has a backlog.
    pub fn awaited(&self, process: &Id) -> Crowd<'_> {
        self.crowd(|wait| {
            wait.role == Some(WaitRole::Awaited) && wait.pid.as_deref() == Some(process)
        })
    }

    /// The records of those to which a process has lent something.
    pub fn holders(&self, lender: &Id) -> Crowd<'_> {
        self.crowd(|wait| wait.lender.as_deref() == Some(lender))
    }

    /// From the first look to the last.
    pub fn nanoseconds(&self) -> i64 {
        self.0.back().zip(self.0.front()).map_or(0, |(last, first)| last.time - first.time)
    }
}

impl<'a> Crowd<'a> {
    /// All its records, the oldest first.
    pub fn records(&self) -> impl DoubleEndedIterator<Item = &'a Wait> + Clone {
        self.0.iter().flat_map(|(_, waits)| waits.iter().copied())
    }

    /// A figure of its records, added up for each look.
    pub fn sums(&self, figure: impl Fn(&Wait) -> i64) -> Vec<i64> {
        let sum = |waits: &[&Wait]| waits.iter().map(|wait| figure(wait)).fold(0, add);
        self.0.iter().map(|(_, waits)| sum(waits)).collect()
    }

    /// The same for all looks.
    pub fn total(&self, figure: impl Fn(&Wait) -> i64) -> f64 {
        self.records().map(|wait| figure(wait) as f64).sum()
    }

    /// How many processes it has had in each look.
    pub fn history(&self) -> History<i64> {
        let mut history = History::default();
        let counts = self.0.iter().zip(self.sums(|wait| wait.count));
        counts.for_each(|((time, _), count)| history.push(*time, count));
        history
    }

    /// How many it has had on average.
    pub fn mean(&self) -> f64 {
        self.total(|wait| wait.count) / self.0.len().max(1) as f64
    }

    /// How many it has mostly had, when it had any.
    pub fn usual_count(&self) -> i64 {
        let mut counts = self.sums(|wait| wait.count);
        counts.retain(|&count| count > 0);
        counts.sort_unstable();
        counts.get(counts.len() / 2).copied().unwrap_or(0)
    }

    /// Whether the figure is at least so much in most looks, or in all of the last ones. It takes three.
    pub fn lasts(&self, least: i64, figure: impl Fn(&Wait) -> i64) -> bool {
        let passes = Vec::from_iter(self.sums(figure).into_iter().map(|sum| sum >= least));
        let count = passes.iter().filter(|&&passes| passes).count();
        let is_lately = passes.len() >= LATELY && passes.iter().rev().take(LATELY).all(|&one| one);
        count >= 3 && count as f64 >= MOSTLY * passes.len() as f64 || is_lately
    }

    /// The part of its processes whose records pass the test.
    pub fn share(&self, test: impl Fn(&Wait) -> bool) -> f64 {
        self.total(|wait| if test(wait) { wait.count } else { 0 })
            / self.total(|wait| wait.count).max(1.0)
    }

    /// The latest record at the place that has most of its processes.
    pub fn usual(&self) -> Option<&'a Wait> {
        let mut places = BTreeMap::<&[CodePlace], (i64, usize, &Wait)>::new();
        for (order, wait) in self.records().enumerate() {
            let before = places.get(&wait.stack[..]).map_or(0, |&(count, ..)| count);
            places.insert(&wait.stack, (add(before, wait.count), order, wait));
        }
        places.into_values().max_by_key(|&(count, order, _)| (count, order)).map(|(.., wait)| wait)
    }

    /// For how long each waits: their number, over the rate at which they go on. `None` if none was seen to.
    pub fn mean_wait(&self) -> Option<i64> {
        let later = || self.records().filter(|wait| wait.ns > 0);
        let sum = |figure: fn(&Wait) -> f64| later().map(figure).sum::<f64>();
        // Those by which it has grown have come, but have not gone on.
        let counts = self.sums(|wait| wait.count);
        let grown =
            self.history().rise(|&count| Some(count)).and(counts.last().zip(counts.first()));
        let changed = sum(|wait| (wait.born + wait.worked) as f64)
            - grown.map_or(0.0, |(last, first)| (last - first) as f64);
        let (time, ended) = if changed < MOSTLY * sum(|wait| wait.count as f64) {
            (sum(|wait| wait.count as f64 * wait.ns as f64), changed)
        } else {
            (
                sum(|wait| wait.timed as f64 * wait.timed_ns as f64),
                sum(|wait| wait.timed_ended as f64),
            )
        };
        // Where hardly any ended while they were watched, the time between two looks tells more.
        let at_most = sum(|wait| wait.count as f64 * wait.ns as f64) / changed;
        (time > 0.0 && changed > 0.0).then(|| (time / ended.max(0.5)).min(at_most) as i64)
    }

    /// For how long none of them has been seen to work, as of the last look.
    pub fn still_nanoseconds(&self) -> i64 {
        let last = self.0.last().into_iter().flat_map(|(_, waits)| waits);
        last.map(|wait| wait.still_ns).min().unwrap_or(0)
    }
}

impl Query for WaitSamples {
    fn take(&mut self, &Item { event, record, meta, .. }: &Item) -> Result<(), QueryError> {
        let (Some(Record::Kinds(_) | Record::Waits(_)), time) = (record, bounded(event.time))
        else {
            return Ok(());
        };
        let looks = self.by_trace.entry(meta.identity).or_default();
        match record {
            Some(Record::Kinds(sample)) => looks.at(sample.look, time).sampled = sample.sampled,
            Some(Record::Waits(wait)) => {
                let look = looks.at(wait.look, time);
                if wait.role == Some(WaitRole::Awaited) && wait.mailbox > 0 {
                    look.match_with_mailbox(wait);
                }
                if look.waits.len() < MAX_WAITS {
                    look.waits.push(wait.clone());
                }
            }
            _ => {}
        }
        Ok(())
    }
}
