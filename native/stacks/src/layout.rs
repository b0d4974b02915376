//! Where a process's structure has what a sample needs. None of it is documented, and it differs between
//! releases. So it is searched for, in a process whose values are known.

use ferrotrace_format::{FunctionKey, Word};

use crate::memory::{Memory, WORD};

/// How many words of a process's structure hold the fields that are searched for.
pub const PROCESS_WORDS: usize = 96;

/// What is known of a process that is inside a NIF.
pub struct KnownProcess {
    /// The address of its structure.
    pub address: usize,
    /// The first free word of its heap.
    pub heap_top: usize,
    /// Its pid.
    pub pid: Word,
    /// The NIF.
    pub current: FunctionKey,
    /// The function that it was spawned with.
    pub initial: FunctionKey,
}

/// Places in a process's structure are counted in words. Its first word is its pid.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Layout {
    /// The saved top of its stack.
    pub stack_top: usize,
    /// The start of its heap. The next word is the heap's end, from which the stack grows down.
    pub heap: usize,
    /// A pointer to the name of the NIF or BIF that it is in. At other times this is stale.
    pub current: usize,
    /// The three words of the name of its first function.
    pub initial: usize,
    /// The address in the JIT's code that every NIF returns to.
    pub nif_return: usize,
    /// The return address at the bottom of every stack.
    pub root: usize,
}

/// A function's name as the VM has it.
fn name_words(function: FunctionKey) -> [usize; 3] {
    [function.module as usize, function.name as usize, function.arity.into()]
}

impl Layout {
    /// Finds all but the two addresses, which a first sample shows.
    pub fn learn(known: &KnownProcess, memory: &impl Memory) -> Option<Self> {
        let process = memory.words::<PROCESS_WORDS>(known.address)?;
        if process[0] as Word != known.pid {
            return None;
        }
        let stack_top = 1 + process.iter().position(|&word| word == known.heap_top)?;
        let stack = *process.get(stack_top)?;
        let is_heap = |fields: &[usize]| {
            let (start, end) = (fields[0], fields[1]);
            [start, known.heap_top, stack, end].is_sorted()
                && fields[2..].contains(&((end - start) / WORD))
        };
        let is_current = |&word: &usize| memory.words(word) == Some(name_words(known.current));
        Some(Layout {
            stack_top,
            heap: process.windows(5).position(is_heap)?,
            current: process.iter().position(is_current)?,
            initial: process.windows(3).position(|words| words == name_words(known.initial))?,
            nif_return: 0,
            root: 0,
        })
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;
    use crate::fake::{FakeVm, LAYOUT, function};

    #[test]
    fn the_fields_of_a_known_process_are_found() {
        let mut vm = FakeVm::new();
        let known = vm.process(&[], function(7));
        assert_eq!(Layout::learn(&known, &vm), Some(Layout { nif_return: 0, root: 0, ..LAYOUT }));
    }

    #[test]
    fn a_process_that_is_not_as_it_was_said_to_be_gives_no_layout() {
        let mut vm = FakeVm::new();
        let known = vm.process(&[], function(7));
        assert_eq!(Layout::learn(&KnownProcess { current: function(8), ..known }, &vm), None);
        assert_eq!(Layout::learn(&KnownProcess { pid: 0x13, ..known }, &vm), None);
        assert_eq!(Layout::learn(&KnownProcess { address: 8, ..known }, &vm), None);
    }
}
