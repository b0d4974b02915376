//! Compares two traces by function, and tells changes from noise.
//!
//! A change counts only if it is beyond all of these: what the function's part of the time varies by within
//! each trace, a tenth of its time, and whatever small drift all functions have in common.

mod spans;

use std::collections::{BTreeMap, HashSet};

use ferrotrace_analysis::calls::RowKey;
use ferrotrace_analysis::stacks::{NodeId, StackFrame, StackTimes, Unit};
use ferrotrace_format::{Function, named_enum};
use ferrotrace_text::family::{Origins, named_function};

pub use self::spans::{SpanChange, span_changes};
use crate::case::Case;

/// So many standard errors are noise. It is more than usual, as many functions are compared at once.
const ERRORS: f64 = 4.0;
const LEAST_CHANGE: f64 = 0.1;
/// A change of less than this part of the whole is of no interest.
const LEAST_PART: f64 = 0.005;
/// Up to this much, the machine is taken to have been slower or quicker for everything.
const MOST_DRIFT: f64 = 0.15;

/// Says whether a function is the one for whose calls the times are given.
pub type Entry<'a> = &'a dyn Fn(&Function) -> bool;

named_enum! {
    /// What is compared.
    Measure {
        /// CPU time, of which that in OTP's and Elixir's libraries counts for the function that calls them.
        Samples = "samples",
        /// The own time of timed calls.
        Calls = "calls",
        /// The whole time of calls, from `detail => stats`.
        Statistics = "statistics",
    }
}

/// One function. Its times are nanoseconds for each second, or for each call of the entry function.
#[allow(missing_docs)]
pub struct DiffRow {
    pub name: String,
    pub before: f64,
    pub after: f64,
    /// Whether two runs of the same code could differ as much.
    pub is_noise: bool,
}

/// Two traces, compared.
pub struct Diff {
    /// What the times are.
    pub measure: Measure,
    /// Whether they are for each call of an entry function, and not for each second.
    pub is_per_call: bool,
    /// The most grown first.
    pub rows: Vec<DiffRow>,
    /// The stacks, with the times before in slice 0 and those after in slice 1, multiplied by [`STACK_SCALE`].
    pub stacks: StackTimes,
    /// Those of them whose time counts for a function that has changed beyond the noise.
    pub changed: HashSet<NodeId>,
}

/// A stack's time for each call can be well under a nanosecond.
pub const STACK_SCALE: f64 = 1000.0;

/// A function's time in one trace.
#[derive(Default, Clone, Copy)]
struct Estimate {
    time: f64,
    variance: f64,
}

impl Measure {
    fn stacks<'a>(self, case: Case<'a>) -> Option<&'a StackTimes> {
        match self {
            Measure::Samples => Some(&case.evidence.samples),
            Measure::Calls => Some(case.evidence.timed()),
            Measure::Statistics => None,
        }
    }

    fn of_both(both: [Case; 2]) -> Option<Self> {
        let has = |measure: Measure, case: Case| match measure.stacks(case) {
            Some(stacks) => !stacks.by_slice().is_empty(),
            None => case.evidence.statistics.rows().iter().any(|row| row.tally.is_timed),
        };
        let first = if both.iter().all(|case| case.prefers_samples()) {
            Measure::Samples
        } else {
            Measure::Calls
        };
        let choices = [first, Measure::Samples, Measure::Statistics];
        choices.into_iter().find(|&measure| both.iter().all(|&case| has(measure, case)))
    }
}

/// The seconds of a trace, or the calls of the entry function in it.
fn units(case: Case, entry: Option<Entry>) -> f64 {
    let Some(is_entry) = entry else { return case.nanoseconds() as f64 / 1e9 };
    let rows = case.evidence.profile.observer.rows.iter();
    let recorded =
        rows.filter(|row| matches!(&row.key, RowKey::Function(function) if is_entry(function)));
    let counted = case.evidence.statistics.rows().into_iter().filter(|row| is_entry(&row.function));
    recorded.map(|row| row.calls as f64).chain(counted.map(|row| row.tally.calls as f64)).sum()
}

/// The frame that a stack's time counts for. Waiting for work is nobody's.
fn owner(
    measure: Measure,
    stacks: &StackTimes,
    node: NodeId,
    origins: &Origins,
) -> Option<StackFrame> {
    let frames = || stacks.ancestry(node).map(|node| stacks.frame(node));
    let functions = || frames().filter_map(StackFrame::function);
    let own =
        functions().find(|function| measure == Measure::Calls || !origins.is_platform(function));
    match own.or_else(|| functions().next()) {
        Some(function) if measure == Measure::Samples => {
            Some(StackFrame::Function(named_function(function)))
        }
        Some(function) => Some(StackFrame::Function(function.clone())),
        None => frames().last().filter(|&frame| *frame != StackFrame::WaitingForWork).cloned(),
    }
}

/// The variance is that of the function's part of each slice, so a load that comes and goes adds none.
fn of_stacks(case: Case, measure: Measure, stacks: &StackTimes) -> BTreeMap<String, Estimate> {
    let names = Vec::from_iter((0..stacks.node_count()).map(|node| {
        Some(owner(measure, stacks, node, case.traces.origins)?.name(case.traces.names()))
    }));
    let (mut wholes, mut times) =
        (BTreeMap::<u32, f64>::new(), BTreeMap::<&str, BTreeMap<u32, f64>>::new());
    for (&(node, slice), &time) in stacks.by_slice() {
        let Some(name) = &names[node as usize] else { continue };
        *wholes.entry(slice).or_default() += time as f64;
        *times.entry(name).or_default().entry(slice).or_default() += time as f64;
    }
    let (whole, cpu) = (wholes.values().sum::<f64>().max(1.0), case.samples.total);
    let sample = if measure == Measure::Samples {
        cpu.nanoseconds as f64 / cpu.samples.max(1) as f64
    } else {
        0.0
    };
    let estimate = |slices: &BTreeMap<u32, f64>| {
        let time = slices.values().sum::<f64>();
        let deviation = |(slice, of_all): (&u32, &f64)| {
            slices.get(slice).unwrap_or(&0.0) - of_all * time / whole
        };
        let variance =
            wholes.iter().map(deviation).map(|deviation| deviation * deviation).sum::<f64>();
        // Samples are a count, which varies by itself. One more allows for a function that has few.
        Estimate { time, variance: variance.max((time * (1.0 - time / whole) + sample) * sample) }
    };
    times.iter().map(|(&name, slices)| (name.into(), estimate(slices))).collect()
}

/// The entry function's time has that of all others in it, and would always have grown most.
fn of_statistics(case: Case, entry: Option<Entry>) -> BTreeMap<String, Estimate> {
    let mut rows = case.evidence.statistics.rows();
    rows.retain(|row| row.tally.is_timed);
    if let Some(is_entry) = entry.filter(|is_entry| rows.iter().any(|row| !is_entry(&row.function)))
    {
        rows.retain(|row| !is_entry(&row.function));
    }
    let mut estimates = BTreeMap::<String, Estimate>::new();
    for row in rows {
        let estimate = estimates.entry(case.traces.names().mfa(&row.function)).or_default();
        for (range, calls) in row.tally.durations.iter() {
            let middle = (range.start as f64 + range.end as f64) / 2.0;
            estimate.time += calls as f64 * middle;
            estimate.variance += calls as f64 * middle * middle;
        }
    }
    estimates
}

/// The factor by which the middle of the time has changed, if that is small enough to be the machine's doing.
fn drift(pairs: &[[Estimate; 2]]) -> f64 {
    let known = pairs.iter().filter(|[before, _]| before.time > 0.0);
    let mut factors =
        Vec::from_iter(known.map(|[before, after]| (after.time / before.time, before.time)));
    factors.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut left = factors.iter().map(|(_, time)| time).sum::<f64>() / 2.0;
    let middle = factors.into_iter().find(|(_, time)| {
        left -= time;
        left <= 0.0
    });
    middle.map_or(1.0, |(factor, _)| factor.clamp(1.0 - MOST_DRIFT, 1.0 + MOST_DRIFT))
}

fn is_noise([before, after]: [Estimate; 2], drift: f64, whole: f64) -> bool {
    let (low, high) = (before.time * drift.min(1.0), before.time * drift.max(1.0));
    let beyond = (after.time - high).max(low - after.time);
    let change = (after.time - before.time).abs();
    let error = ERRORS * (before.variance + after.variance).sqrt();
    change <= error || change <= LEAST_PART * whole || beyond <= LEAST_CHANGE * before.time
}

fn rows(estimates: [BTreeMap<String, Estimate>; 2], units: [f64; 2]) -> Vec<DiffRow> {
    let mut pairs = BTreeMap::<String, [Estimate; 2]>::new();
    for (side, estimates) in estimates.into_iter().enumerate() {
        for (name, Estimate { time, variance }) in estimates {
            pairs.entry(name).or_default()[side] =
                Estimate { time: time / units[side], variance: variance / units[side].powi(2) };
        }
    }
    let drift = drift(&Vec::from_iter(pairs.values().copied()));
    let whole = pairs.values().map(|[before, after]| before.time.max(after.time)).sum();
    let row = |(name, pair): (String, [Estimate; 2])| DiffRow {
        name,
        before: pair[0].time,
        after: pair[1].time,
        is_noise: is_noise(pair, drift, whole),
    };
    let mut rows = Vec::from_iter(pairs.into_iter().map(row));
    rows.sort_by(|a, b| (b.after - b.before).total_cmp(&(a.after - a.before)));
    rows
}

impl Diff {
    /// The error says why the two cannot be compared.
    pub fn new(both: [Case; 2], entry: Option<Entry>) -> Result<Self, &'static str> {
        // Traces that have only their spans in common have no function to compare.
        let only_spans =
            both.iter().all(|case| case.spans.were_counted()).then_some(Measure::Statistics);
        let measure = Measure::of_both(both).or(only_spans).ok_or(
            "the two traces have nothing in common to compare; record both with --sample-cpu, --spans, \
             --call-tree or rules with '-> duration'",
        )?;
        let units = both.map(|case| units(case, entry));
        if units.contains(&0.0) {
            return Err(entry.map_or("one of the traces covers no time", |_| {
                "one of the traces has no call of the --per function; trace it too, if only with --detail stats"
            }));
        }
        let mut stacks =
            StackTimes::new(if measure == Measure::Samples { Unit::Cpu } else { Unit::Wall });
        let sides =
            both.into_iter().filter_map(|case| Some((measure.stacks(case)?, case.traces.origins)));
        for (side, (own, origins)) in (0..).zip(sides) {
            for entry in
                own.entries().filter(|entry| owner(measure, own, entry.node, origins).is_some())
            {
                let time = STACK_SCALE * entry.weight.nanoseconds as f64 / units[side as usize];
                let node = stacks.node(entry.stack);
                stacks.add(node, None, Some(side), (time as i64).into());
            }
        }
        let estimates = both.map(|case| match measure.stacks(case) {
            Some(stacks) => of_stacks(case, measure, stacks),
            None => of_statistics(case, entry),
        });
        let (rows, traces) = (rows(estimates, units), both[1].traces);
        let names = HashSet::<&str>::from_iter(
            rows.iter().filter(|row| !row.is_noise).map(|row| &*row.name),
        );
        let has_changed = |&node: &NodeId| {
            owner(measure, &stacks, node, traces.origins)
                .is_some_and(|owner| names.contains(&*owner.name(traces.names())))
        };
        let changed = (0..stacks.node_count()).filter(has_changed).collect();
        Ok(Diff { measure, is_per_call: entry.is_some(), rows, stacks, changed })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The names of the functions that changed beyond the noise, of three whose times are exact.
    fn changed(before: [f64; 3], after: [f64; 3], units: [f64; 2], variance: f64) -> Vec<String> {
        let estimates = [before, after].map(|times| {
            ["a", "b", "c"]
                .map(String::from)
                .into_iter()
                .zip(times.map(|time| Estimate { time, variance }))
                .collect()
        });
        rows(estimates, units).into_iter().filter(|row| !row.is_noise).map(|row| row.name).collect()
    }

    #[test]
    fn a_dearer_function_stands_out_at_half_the_load() {
        assert_eq!(changed([100.0, 100.0, 200.0], [50.0, 65.0, 100.0], [10.0, 5.0], 0.0), ["b"]);
    }

    #[test]
    fn a_small_drift_of_all_is_noise_and_a_doubling_is_not() {
        assert!(changed([100.0, 100.0, 200.0], [118.0, 112.0, 228.0], [1.0, 1.0], 0.0).is_empty());
        assert_eq!(
            changed([100.0, 110.0, 200.0], [200.0, 220.0, 400.0], [1.0, 1.0], 0.0),
            ["c", "b", "a"]
        );
    }

    #[test]
    fn a_change_within_a_function_s_own_variation_is_noise() {
        assert!(
            changed([100.0, 100.0, 200.0], [100.0, 130.0, 200.0], [1.0, 1.0], 100.0).is_empty()
        );
    }
}
