//! What is known of the processes in a trace, so that each file can describe those that it uses.

use std::collections::{HashSet, VecDeque};

use ferrotrace_format::{Frame, FrameKind, Keyed, Namer, Names, Word};
use rustc_hash::{FxHashMap, FxHashSet};

const CAPACITY: usize = 10_000;

/// Only a process that was described takes a place, so a stream of short-lived ones evicts none.
#[derive(Default)]
pub struct ProcessNames {
    known: FxHashMap<Word, Keyed>,
    /// Oldest first, which is the order of forgetting.
    order: VecDeque<Word>,
    /// Processes that events have named and that are still to be described, the newest first.
    undescribed: VecDeque<Word>,
    /// Described anew since the drain last looked.
    changed: HashSet<Word>,
    /// A label can have a secret, so it is known only once the drain has seen it.
    new_labels: FxHashMap<Word, String>,
}

impl ProcessNames {
    fn entry(&mut self, process: Word) -> &mut Keyed {
        if !self.known.contains_key(&process) {
            if self.order.len() == CAPACITY
                && let Some(oldest) = self.order.pop_front()
            {
                self.known.remove(&oldest);
                self.changed.remove(&oldest);
                self.new_labels.remove(&oldest);
            }
            self.order.push_back(process);
        }
        self.known.entry(process).or_default()
    }

    /// A name is known in advance. Only asking the process itself gives its initial call.
    fn is_undescribed(&self, process: Word) -> bool {
        !self.known.get(&process).is_some_and(|known| known.contains_key("initial_call"))
    }

    /// Notes that a block names the process.
    pub fn meet(&mut self, process: Word) {
        if self.is_undescribed(process) {
            self.undescribed.truncate(CAPACITY - 1);
            self.undescribed.push_front(process);
        }
    }

    /// The newest first. The dead are passed over, as nothing can be learnt of them.
    pub fn take_undescribed(&mut self, most: usize, is_alive: impl Fn(Word) -> bool) -> Vec<Word> {
        let mut found = FxHashSet::default();
        while found.len() < most
            && let Some(process) = self.undescribed.pop_front()
        {
            if self.is_undescribed(process) && is_alive(process) {
                found.insert(process);
            }
        }
        found.into_iter().collect()
    }

    pub fn describe(&mut self, process: Word, mut known: Keyed) {
        self.new_labels.extend(known.remove("label").map(|label| (process, label)));
        self.entry(process).extend(known);
        self.changed.insert(process);
    }

    /// `scrub` takes the secrets out of a label.
    pub fn take_changed(&mut self, mut scrub: impl FnMut(&mut String)) -> HashSet<Word> {
        for (process, mut label) in std::mem::take(&mut self.new_labels) {
            scrub(&mut label);
            self.entry(process).insert("label".into(), label);
        }
        std::mem::take(&mut self.changed)
    }

    /// A frame that describes those of the processes that anything is known of.
    pub fn frame(
        &self,
        processes: impl IntoIterator<Item = Word>,
        namer: &dyn Namer,
    ) -> Option<Frame> {
        let describe = |process: Word| {
            let known = self.known.get(&process)?.clone();
            let mut id = Vec::new();
            namer.name(process, &mut id);
            Some((id, known))
        };
        let names: Names = processes.into_iter().filter_map(describe).collect();
        (!names.is_empty()).then(|| Frame::of_value(FrameKind::Names, &names))
    }
}

/// The processes that one file has described.
#[derive(Default)]
pub struct Described(FxHashSet<Word>);

impl Described {
    /// Those of the processes that are new to the file.
    pub fn add(&mut self, processes: &[Word]) -> Vec<Word> {
        if self.0.len() > 4 * CAPACITY {
            self.0.clear();
        }
        processes.iter().copied().filter(|&process| self.0.insert(process)).collect()
    }

    /// Those of the processes that the file has used.
    pub fn among(&self, processes: &HashSet<Word>) -> Vec<Word> {
        processes.iter().copied().filter(|process| self.0.contains(process)).collect()
    }
}
