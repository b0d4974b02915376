//! Where a process's structure has each field. Places are counted in words.
//!
//! They are searched for in `init`, whose name and first function are known. An empty queue points at itself, which
//! shows where the queues are. The other fields lie at fixed distances from those, and what they hold is checked.

use ferrotrace_stacks::{CodeMap, Layout, Memory, NIL, WORD, function};

use super::atoms::Atoms;
use super::process_table::{FIRST_PID, ProcessTable};
use super::release::Release;
use super::terms;

/// All fields lie within so many words.
const WORDS: usize = 100;
/// The size of a queue of arriving signals.
pub const QUEUE_WORDS: usize = 5;
/// The three priorities in the lowest bits of a process's state, when all are `normal`.
const ALL_NORMAL: usize = 0b10_10_10;
/// What the field for the end of the live heap fragments holds outside a collection.
const NO_FRAGMENT: usize = !7;
/// Empty queues are looked for in so many processes.
const ASKED: usize = 200;
/// The bottom of a stack has the root within so many words.
const ROOT_WORDS: usize = 4;

/// The words of a process's structure.
pub type Words = [usize; WORDS];

/// The bits of a process's state.
pub mod state {
    pub const EXITING: usize = 1 << 10 | 1 << 11;
    pub const ACTIVE: usize = 1 << 13;
    pub const RUNNING: usize = 1 << 15 | 1 << 21;
    pub const SUSPENDED: usize = 1 << 16;
    pub const COLLECTING: usize = 1 << 17;
    pub const HAS_SYSTEM_WORK: usize = 1 << 20 | 1 << 28;
    pub const DIRTY_CPU: usize = 1 << 26;
    pub const DIRTY_IO: usize = 1 << 27;
    pub const RUNNING_DIRTY: usize = 1 << 29 | 1 << 30;
}

/// A queue of signals that the process has not sorted into its mailbox yet.
#[derive(Clone, Copy)]
pub struct SignalQueue {
    /// The number of its messages. From OTP 27 on, only of those after its last other signal.
    pub length: usize,
    /// From OTP 27 on: the link to its first other signal, each of which counts the messages before it.
    pub others: Option<usize>,
}

#[derive(Clone)]
pub struct Fields {
    pub layout: Layout,
    /// Its entry in the table of registered names.
    pub registration: usize,
    /// The root of its tree of monitors, and the place of the other process in an entry of that.
    pub monitors: usize,
    pub monitored: usize,
    /// The address at which it goes on.
    pub resumes_at: usize,
    /// It changes only when the process leaves its scheduler.
    pub reductions: usize,
    /// These add up to the length of its mailbox.
    pub mailbox: usize,
    pub unsorted: Vec<SignalQueue>,
    /// The queues that senders use in place of the last of those, when many contend for an `off_heap` mailbox.
    pub buffers: usize,
    pub dictionary: usize,
    pub parent: usize,
    /// The end of the old heap. Its start is two words on.
    pub old_heap: usize,
    /// The words of its heap fragments, and those of the binaries that each of its heaps refers to.
    pub fragments: usize,
    pub binaries: [usize; 2],
    pub state: usize,
}

/// The first place from `from` on at which an empty queue begins.
fn empty_queue(words: &Words, address: usize, from: usize) -> Option<usize> {
    (from..WORDS - 1)
        .find(|&place| words[place] == 0 && words[place + 1] == address.wrapping_add(WORD * place))
}

/// The places that `stacks` needs, but for where NIFs return to.
fn learn_layout(
    init: &Words,
    atoms: &Atoms,
    code: &CodeMap,
    memory: &impl Memory,
) -> Option<Layout> {
    let is_heap =
        |fields: &[usize]| fields[0] < fields[1] && fields[3] == (fields[1] - fields[0]) / WORD;
    let heap = init.windows(4).position(is_heap)?;
    let (start, end) = (init[heap], init[heap + 1]);
    let is_first_function = |words: &[usize]| {
        let function = words
            .first_chunk()
            .copied()
            .and_then(function)
            .and_then(|key| atoms.function(key, memory));
        function
            .is_some_and(|function| (&*function.module, &*function.name) == ("erl_init", "start"))
    };
    let initial = init.windows(3).position(is_first_function)?;
    let bottom = memory.words::<ROOT_WORDS>(end.wrapping_sub(WORD * ROOT_WORDS))?;
    Some(Layout {
        stack_top: 1 + init[..heap]
            .windows(2)
            .position(|tops| [start, tops[0], tops[1], end].is_sorted())?,
        heap,
        current: initial + 3,
        initial,
        nif_return: 0,
        root: bottom.into_iter().rfind(|&word| code.is_jit(word))?,
    })
}

impl Fields {
    pub fn learn(
        table: &ProcessTable,
        release: &Release,
        atoms: &Atoms,
        code: &CodeMap,
        memory: &impl Memory,
    ) -> Option<Self> {
        let addresses = table.addresses(memory)?;
        let read = |&address: &usize| Some((address, memory.words::<WORDS>(address)?));
        let some = Vec::from_iter(addresses.iter().take(ASKED).filter_map(read));
        let (address, init) = some.first()?;
        let layout = learn_layout(init, atoms, code, memory)?;
        let is_named =
            |word: usize, name: &str| atoms.name(word as u64, memory).as_deref() == Some(name);

        let is_registration = |&entry: &usize| {
            memory
                .words(entry)
                .is_some_and(|[_, _, owner, _, name]| owner == *address && is_named(name, "init"))
        };
        let registration = init[..layout.stack_top].iter().position(is_registration)?;
        let resumes_at = init[..layout.initial].iter().rposition(|&word| code.is_jit(word))?;
        // `init` is its own group leader, and that is followed by an empty stack trace.
        let leader = resumes_at
            + init[resumes_at..].windows(2).position(|words| words == [FIRST_PID, NIL])?;
        // On a sick node some queues are not empty, those of `init` among them.
        let first_queue = |from| {
            some.iter().filter_map(|(address, words)| empty_queue(words, *address, from)).min()
        };
        let (own, arriving) = (first_queue(leader)?, first_queue(layout.current)?);
        let (is_new, state) = (release.counts_by_queue(), arriving.checked_sub(2)?);
        let middle =
            first_queue(own + 1).filter(|&middle| middle == own + if is_new { 4 } else { 3 })?;
        // Every VM has processes that `proc_lib` has started, but they may be anywhere in the table.
        let has_ancestors = |dictionary| {
            terms::dictionary(dictionary, memory)
                .iter()
                .any(|&(key, _)| is_named(key, "$ancestors"))
        };
        let mut all = addresses.iter().filter_map(read);
        let dictionary = all.find_map(|(_, words)| {
            (middle + 6..layout.initial).find(|&place| has_ancestors(words[place]))
        })?;
        let buffers = arriving + QUEUE_WORDS;
        let arriving = SignalQueue { length: arriving + 2, others: is_new.then_some(arriving + 3) };
        let fields = Fields {
            layout,
            registration,
            monitors: registration + 3,
            monitored: if is_new { 4 } else { 3 },
            resumes_at,
            reductions: leader - if is_new { 1 } else { 2 },
            mailbox: if is_new { own + 3 } else { own + 8 },
            unsorted: [
                Some(arriving),
                is_new.then_some(SignalQueue { length: middle + 4, others: Some(middle + 2) }),
            ]
            .into_iter()
            .flatten()
            .collect(),
            buffers,
            dictionary,
            parent: layout.current + 1,
            old_heap: layout.current + 4,
            fragments: state.checked_sub(7)?,
            binaries: [state.checked_sub(12)?, state - 3],
            state,
        };
        fields.is_true_of(init).then_some(fields)
    }

    fn is_true_of(&self, init: &Words) -> bool {
        let is_inside =
            self.old_heap + 2 < self.binaries[0] && self.buffers < WORDS && self.monitors < WORDS;
        let old_heap = || [init[self.old_heap + 2], init[self.old_heap + 1], init[self.old_heap]];
        let heap = || [init[self.layout.heap], init[self.old_heap - 1], init[self.layout.heap + 1]];
        is_inside
            && self.unsorted.iter().all(|queue| queue.length < WORDS)
            && self.mailbox < WORDS
            && init[self.state] & 0b11_11_11 == ALL_NORMAL
            && init[self.fragments - 2] == NO_FRAGMENT
            && init[self.reductions] > 0
            && old_heap().is_sorted()
            && heap().is_sorted()
    }

    pub fn read(&self, address: usize, memory: &impl Memory) -> Option<Words> {
        memory.words(address)
    }

    /// Whether two readings are of one process, whose stack no scheduler has changed between them.
    pub fn has_stood_still(&self, before: &Words, after: &Words) -> bool {
        let places = [0, self.reductions, self.layout.stack_top, self.layout.heap, self.resumes_at];
        let moving = state::RUNNING | state::COLLECTING | state::EXITING;
        places.iter().all(|&place| before[place] == after[place])
            && (before[self.state] | after[self.state]) & moving == 0
    }
}
