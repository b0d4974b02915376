//! Gives a step to each stretch of a request that no message, call or span explains.
//!
//! The node looks at the stacks of a request's processes now and then. A stretch is shared among the looks that fall
//! into it, each of which stands for the time that is nearest to it.

use super::request::{Action, HopKind, Request, RequestStep};
use super::standing::Standing;

/// Stretches with no look get no step if together they are less than this part of the step that they are in.
const LEAST_PART: i64 = 50;

type Stretch = (i64, i64);

/// What the covering stretches leave of the whole.
fn uncovered((start, end): Stretch, mut covering: Vec<Stretch>) -> Vec<Stretch> {
    covering.sort_unstable();
    let (mut gaps, mut reached) = (Vec::new(), start);
    for (from, to) in covering.into_iter().chain([(end, end)]) {
        gaps.extend(Some((reached, from.min(end))).filter(|(from, to)| from < to));
        reached = reached.max(to);
    }
    gaps
}

/// `looks` are in order of time. One that is like the one before it joins that.
fn share((start, end): Stretch, looks: &[(i64, &Standing)]) -> Vec<(Stretch, Option<Standing>)> {
    let looks = &looks
        [looks.partition_point(|look| look.0 < start)..looks.partition_point(|look| look.0 <= end)];
    let mut runs = looks.chunk_by(|a, b| a.1 == b.1).peekable();
    let (mut shares, mut from) = (Vec::new(), start);
    while let Some(run) = runs.next() {
        let (last, standing) = run[run.len() - 1];
        let to = runs.peek().map_or(end, |next| last.midpoint(next[0].0));
        shares.push(((std::mem::replace(&mut from, to), to), Some(standing.clone())));
    }
    if shares.is_empty() { vec![((start, end), None)] } else { shares }
}

impl Request {
    /// The time in which a step's process worked on it, if that is worth dividing.
    fn working_time(&self, step: &RequestStep) -> Option<Stretch> {
        let queued = match step.action {
            _ if step.is_folded || step.process.is_none() || step.is_query() => return None,
            Action::Hop(hop) if self.hops[hop].is_to_the_system() => return None,
            Action::Hop(hop) if self.hops[hop].kind != HopKind::Spawn => self.hops[hop].queued?,
            _ => 0,
        };
        Some((step.start + queued, step.end?))
    }

    fn gaps_of(&self, step: &RequestStep, children: &[usize]) -> Vec<(Stretch, Option<Standing>)> {
        let Some(whole) = self.working_time(step) else { return Vec::new() };
        let children = || children.iter().map(|&child| &self.steps[child]);
        let shown = children().filter(|child| !child.is_folded);
        let covering =
            Vec::from_iter(shown.filter_map(|child| Some((child.start, child.held_up_until()?))));
        let mut looks = Vec::from_iter(children().filter_map(|child| match &child.action {
            Action::Own(Some(standing)) => Some((child.start, standing)),
            _ => None,
        }));
        looks.sort_by_key(|look| look.0);
        // A step with nothing below it is its own explanation.
        if covering.is_empty() && looks.is_empty() {
            return Vec::new();
        }
        let mut gaps = Vec::from_iter(
            uncovered(whole, covering).into_iter().flat_map(|gap| share(gap, &looks)),
        );
        let unseen = gaps.iter().filter(|gap| gap.1.is_none()).map(|((from, to), _)| to - from);
        if unseen.sum::<i64>() < (whole.1 - whole.0) / LEAST_PART {
            gaps.retain(|gap| gap.1.is_some());
        }
        gaps
    }

    /// Call once, when it is whole.
    pub(super) fn fill_gaps(&mut self) {
        for (parent, children) in self.children().into_iter().enumerate() {
            let process = self.steps[parent].process.clone();
            for ((start, end), standing) in self.gaps_of(&self.steps[parent], &children) {
                let step = RequestStep::new(Action::Own(standing), process.as_ref(), parent, start);
                self.steps.push(RequestStep { end: Some(end), ..step });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::Activity;

    #[test]
    fn stretches_that_overlap_or_reach_out_leave_the_rest() {
        assert_eq!(
            uncovered((0, 100), vec![(30, 50), (-5, 10), (20, 40), (90, 120)]),
            [(10, 20), (50, 90)]
        );
    }

    #[test]
    fn a_stretch_is_shared_whole_among_the_looks_in_it() {
        let standing = |activity| Standing { activity, places: Vec::new(), has_own_queue: false };
        let (running, sleeping) = (standing(Activity::Running), standing(Activity::Sleep));
        let looks = [(5, &sleeping), (20, &running), (40, &running), (60, &sleeping)];
        let expected = [((10, 50), Some(running.clone())), ((50, 70), Some(sleeping.clone()))];
        assert_eq!(share((10, 70), &looks), expected);
        assert_eq!(share((70, 80), &looks), [((70, 80), None)]);
    }
}
