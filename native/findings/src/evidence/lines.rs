//! The lines of the program's own code at which CPU samples were.

use std::collections::BTreeMap;

use ferrotrace_format::Function;
use ferrotrace_format::records::{CpuSample, Line};
use ferrotrace_text::family::{Origins, named_function};

const MAX_LINES: usize = 50_000;

/// The CPU time by function and line. A sample counts for its nearest function that is the program's own, and a fun
/// for the function that it stands in.
#[derive(Default)]
pub struct HotLines(BTreeMap<(Function, Option<Line>), i64>);

impl HotLines {
    pub(super) fn take(&mut self, sample: &CpuSample, origins: &Origins) {
        let Some(own) = origins.nearest(sample.stack.iter().flatten()) else { return };
        let index = sample.stack.iter().position(|frame| frame.as_ref() == Some(own));
        let key = (
            named_function(own),
            index.and_then(|index| sample.lines.get(index).cloned()).flatten(),
        );
        if self.0.len() < MAX_LINES || self.0.contains_key(&key) {
            let sum = self.0.entry(key).or_default();
            *sum = sum.saturating_add(sample.ns);
        }
    }

    /// The line of a function that has most of its time, with that time.
    pub fn hottest(&self, function: &Function) -> Option<(&Line, i64)> {
        let of_it = self
            .0
            .range((function.clone(), None)..)
            .take_while(|((other, _), _)| other == function);
        of_it
            .filter_map(|((_, line), &time)| Some((line.as_ref()?, time)))
            .max_by_key(|&(_, time)| time)
    }
}
