//! The node's load over time: the highest reading in each slice, on any of the nodes.

use std::collections::BTreeMap;

use ferrotrace_format::{RecordKind, Term};

/// Readings by slice.
pub type Readings = BTreeMap<usize, i64>;

#[derive(Default)]
pub struct Timeline {
    /// The percent of their time that the normal schedulers worked.
    pub busy: Readings,
    /// The length of the longest mailbox.
    pub mailbox: Readings,
    /// The node's bytes.
    pub memory: Readings,
}

fn note(readings: &mut Readings, slice: usize, value: Option<i64>) {
    if let Some(value) = value {
        let highest = readings.entry(slice).or_default();
        *highest = value.max(*highest);
    }
}

impl Timeline {
    /// Takes one of Ferrotrace's own records.
    pub fn take(&mut self, kind: RecordKind, data: &Term, slice: usize) {
        let number = |of: &Term, key| of.get(key).and_then(Term::as_integer);
        match kind {
            RecordKind::Memory => note(&mut self.memory, slice, number(data, "total")),
            RecordKind::Processes => {
                let leaders = data.get("top").map_or(&[][..], Term::items).iter();
                note(
                    &mut self.mailbox,
                    slice,
                    leaders.filter_map(|one| number(one, "mailbox")).max(),
                );
                if let Some(Term::Float(busy)) = data.get("busy").and_then(|all| all.get("normal"))
                {
                    note(
                        &mut self.busy,
                        slice,
                        Some((100.0 * busy.clamp(0.0, 1.0)).round() as i64),
                    );
                }
            }
            _ => {}
        }
    }

    /// Makes one slice of every two, so many times over.
    pub fn merge_slices(&mut self, times: u32) {
        for readings in [&mut self.busy, &mut self.mailbox, &mut self.memory] {
            for (slice, value) in std::mem::take(readings) {
                note(readings, slice >> times, Some(value));
            }
        }
    }
}
