//! For how long each function was not counted, without which its rate would be too low.

use std::collections::BTreeMap;

use ferrotrace_format::{FunctionKey, Word};

/// The calls that a mute takes away.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Muted {
    All,
    Module(Word),
    Function(Word, Word, u8),
}

impl Muted {
    /// Whether one of these takes away the function's calls.
    pub(super) fn any_covers(mutes: &[Muted], function: FunctionKey) -> bool {
        let FunctionKey { module, name, arity } = function;
        let covering = [Muted::All, Muted::Module(module), Muted::Function(module, name, arity)];
        covering.iter().any(|mute| mutes.contains(mute))
    }
}

/// The time for which one function was muted in the open interval.
#[derive(Default)]
pub struct MutedTime {
    /// Since when it is muted, or was when the interval began.
    since: Option<i64>,
    nanoseconds: i64,
}

#[derive(Default)]
pub struct Mutes {
    active: Vec<Muted>,
    /// The functions that have been counted, or muted by name.
    functions: BTreeMap<(Word, Word, u8), MutedTime>,
}

impl Mutes {
    /// A function can be muted before its first call is counted, while the trace is still starting.
    pub fn set(&mut self, changed: &[Muted], is_muted: bool, now: i64) {
        self.active.retain(|mute| !changed.contains(mute));
        self.active.extend(changed.iter().filter(|_| is_muted));
        for &mute in changed {
            if let Muted::Function(module, name, arity) = mute {
                self.update(FunctionKey { module, name, arity }, now);
            }
        }
    }

    pub fn active(&self) -> &[Muted] {
        &self.active
    }

    /// Brings a function's time up to date after a change.
    pub fn update(&mut self, function: FunctionKey, now: i64) {
        let is_muted = Muted::any_covers(&self.active, function);
        let time =
            self.functions.entry((function.module, function.name, function.arity)).or_default();
        time.nanoseconds += time.since.map_or(0, |since| (now - since).max(0));
        time.since = is_muted.then_some(now);
    }

    /// Gives each function that was muted in the interval from `start` to `end`, and for how long.
    pub fn end_interval(&mut self, start: i64, end: i64) -> Vec<(FunctionKey, i64)> {
        let take = |(&(module, name, arity), time): (&_, &mut MutedTime)| {
            let open = time.since.map_or(0, |since| (end - since).max(0));
            time.since = time.since.map(|since| since.max(end));
            let nanoseconds = (std::mem::take(&mut time.nanoseconds) + open).min(end - start);
            (nanoseconds > 0).then_some((FunctionKey { module, name, arity }, nanoseconds))
        };
        self.functions.iter_mut().filter_map(take).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_that_is_muted_before_its_first_call_has_that_time() {
        let mut mutes = Mutes::default();
        mutes.set(&[Muted::Function(1, 2, 0)], true, 100);
        let times = mutes.end_interval(0, 1000);
        assert_eq!(
            Vec::from_iter(times.iter().map(|(function, time)| (function.name, *time))),
            [(2, 900)]
        );
    }
}
