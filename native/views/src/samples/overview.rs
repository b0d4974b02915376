//! What `profile` prints: the load, the findings, the leading processes, and the table of functions.

use std::cmp::Reverse;

use super::cpu_table::{CpuTable, Grouping};
use super::processes::{Measure, ProcessTable};

const BY_CPU: usize = 4;
const BY_MAILBOX: usize = 2;
const BY_MEMORY: usize = 3;
/// A shorter mailbox is not worth a line.
const LONG_MAILBOX: i64 = 10;

/// It shows `limit` rows of the table of functions.
pub fn overview(
    processes: &ProcessTable,
    functions: &CpuTable,
    findings: &[String],
    limit: usize,
) -> Vec<String> {
    let leading = |measure, least, count| {
        let mut places = Vec::from_iter(0..processes.rows.len());
        places.retain(|&place| processes.rows[place].measure(measure) >= least);
        places.sort_by_key(|&place| Reverse(processes.rows[place].measure(measure)));
        places.into_iter().take(count)
    };
    let mut shown = Vec::from_iter(leading(Measure::Mailbox, LONG_MAILBOX, BY_MAILBOX));
    let biggest = leading(Measure::Memory, 0, usize::MAX).filter(|place| !shown.contains(place));
    shown.extend(Vec::from_iter(biggest.take(BY_MEMORY)));

    let mut sections = vec![[&processes.load_lines(), findings].concat()];
    if functions.view.cpu.total.samples > 0 {
        sections.push(CpuTable::new(functions.view, Grouping::Kind, None, &|_| true).table(BY_CPU));
    }
    if !shown.is_empty() {
        sections.push(processes.table(shown.into_iter().map(|place| &processes.rows[place])));
    }
    sections.push(functions.lines(limit));
    sections.retain(|section| !section.is_empty());
    let notes = processes.notes().into_iter().map(|note| format!("note: {note}"));
    sections.join(&String::new()).into_iter().chain(notes).collect()
}
