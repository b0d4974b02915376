//! The VM's schedulers, each of which notes the process that it runs.
//!
//! Each kind has an array of the structures with which its schedulers sleep. One of those begins with a pointer to
//! its scheduler, which points back at it. After that pointer come the running process, the kind, and the number.

use std::collections::BTreeMap;

use ferrotrace_format::records::SchedulerKind;
use ferrotrace_stacks::{Memory, WORD};

use super::Variables;

/// The arrays are aligned to cache lines.
const ALIGNMENT: usize = 64;
/// A scheduler has the pointer back within so many words.
const WORDS: usize = 64;
/// A VM has at most so many schedulers of a kind, and their entries at most so many words.
const MOST: usize = 1024;
const ENTRY_WORDS: usize = 32;

#[derive(Clone, Copy)]
pub struct Scheduler {
    pub kind: SchedulerKind,
    /// Those of a kind count from one.
    pub number: usize,
    /// The address of the word that points at its running process.
    running: usize,
}

impl Scheduler {
    /// The one whose structure for sleeping is at this address, if such a structure is there.
    fn sleeping_at(entry: usize, memory: &impl Memory) -> Option<Self> {
        let address = memory.word(entry).filter(|address| address % ALIGNMENT == 0)?;
        let words = memory.words::<WORDS>(address)?;
        let place = words.iter().position(|&word| word == entry)?;
        let &[_, _, kind, normal, dirty] = words[place..].first_chunk()?;
        let kind = *SchedulerKind::ALL.get(kind as u32 as usize)?;
        let (number, other) =
            if kind == SchedulerKind::Normal { (normal, dirty) } else { (dirty, normal) };
        let running = address.wrapping_add(WORD * (place + 1));
        ((1..=MOST).contains(&number) && other == 0).then_some(Scheduler { kind, number, running })
    }

    /// `None` unless there are some of each kind.
    pub fn find_all(variables: &Variables, memory: &impl Memory) -> Option<Vec<Self>> {
        let pointers = variables
            .iter()
            .flat_map(|(_, words)| words)
            .filter(|&&word| word != 0 && word % ALIGNMENT == 0);
        let mut by_kind = BTreeMap::new();
        for &array in pointers {
            let Some(first) = Self::sleeping_at(array, memory).filter(|first| first.number == 1)
            else {
                continue;
            };
            let nth = |number: usize, stride: usize| {
                let entry = array.wrapping_add(WORD * stride * (number - 1));
                Self::sleeping_at(entry, memory)
                    .filter(|one| (one.kind, one.number) == (first.kind, number))
            };
            let stride = (1..=ENTRY_WORDS).find(|&stride| nth(2, stride).is_some()).unwrap_or(0);
            by_kind.insert(
                first.kind as usize,
                Vec::from_iter((1..=MOST).map_while(|number| nth(number, stride))),
            );
            if by_kind.len() == SchedulerKind::ALL.len() {
                return Some(by_kind.into_values().flatten().collect());
            }
        }
        None
    }

    /// The address of the process that it runs.
    pub fn running(&self, memory: &impl Memory) -> Option<usize> {
        memory.word(self.running).filter(|&address| address != 0)
    }
}
