//! The VM's table of loaded modules, by the addresses of their code, and the header that each begins with.

use ferrotrace_format::FunctionKey;

use crate::code::{CodeMap, Library, Part};
use crate::memory::{Memory, WORD};
use crate::tags::function;

/// No VM has fewer modules, or more. Nor has a module more functions.
const FEWEST_MODULES: usize = 10;
const MAX_MODULES: usize = 1 << 20;
const MAX_FUNCTIONS: usize = 1 << 20;
/// The places of some words in a module's header, which begins with its number of functions.
const COMPILATION: usize = 4;
const LINE_TABLE: usize = 9;
/// The addresses of its functions come last. They begin at one of these words, by the release.
const FUNCTIONS: std::ops::Range<usize> = 10..24;
/// A function's name follows two other words of its header.
pub const NAME_OFFSET: usize = 2 * WORD;
const MAX_COMPILATION_BYTES: usize = 64 << 10;

/// The addresses of the table's copies. The VM has three, which it uses in turn as it loads code.
#[derive(Default)]
pub struct ModuleTable(Vec<usize>);

/// A module that was loaded when this was read.
#[derive(Clone, Copy)]
pub struct Module {
    /// Where the addresses of its functions' headers are listed, and how many it has.
    functions: usize,
    count: usize,
    pub(crate) line_table: usize,
    compilation: (usize, usize),
}

/// The last of so many places whose value is not above `wanted`. The values rise.
pub fn last_up_to(
    wanted: usize,
    count: usize,
    value: impl Fn(usize) -> Option<usize>,
) -> Option<usize> {
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low + (high - low) / 2;
        if value(middle)? <= wanted { low = middle + 1 } else { high = middle }
    }
    low.checked_sub(1)
}

/// A copy is the address of an array, its length, its capacity, and a pointer into it. An entry of the array is the
/// start and the end of a module's code. Gives the first two.
fn array(&[start, count, capacity, latest]: &[usize; 4]) -> Option<(usize, usize)> {
    let is_sane = [FEWEST_MODULES, count, capacity, MAX_MODULES].is_sorted()
        && latest.checked_sub(start).is_some_and(|offset| offset <= 2 * WORD * capacity);
    is_sane.then_some((start, count))
}

impl ModuleTable {
    /// Searches the variables of the VM's executable. A table that is not found has no modules.
    pub fn find(vm: &Library, code: &CodeMap, memory: &impl Memory) -> Self {
        let is_copy = |words: &[usize]| {
            let first = || memory.word(array(words.first_chunk()?)?.0);
            first().is_some_and(|first| code.is_jit(first))
        };
        let mut copies = Vec::new();
        for (start, words) in vm.words(Part::Variables, memory) {
            let found = words.windows(4).enumerate().filter(|(_, words)| is_copy(words));
            copies.extend(found.map(|(index, _)| start + WORD * index));
        }
        ModuleTable(copies)
    }

    fn arrays(&self, memory: &impl Memory) -> impl Iterator<Item = (usize, usize)> {
        self.0.iter().filter_map(|&copy| array(&memory.words(copy)?))
    }

    /// The module that has a function with its header at this address, and the function's number in it.
    pub(crate) fn holder(&self, header: usize, memory: &impl Memory) -> Option<(Module, usize)> {
        self.arrays(memory).find_map(|(array, count)| {
            let start = |index: usize| memory.word(array.wrapping_add(2 * WORD * index));
            let module = Module::read(start(last_up_to(header, count, start)?)?, memory)?;
            let number = last_up_to(header, module.count, |number| module.header(number, memory))?;
            (module.header(number, memory)? == header).then_some((module, number))
        })
    }

    /// Those of the copy that has most.
    pub fn modules(&self, memory: &impl Memory) -> Vec<Module> {
        let (array, count) =
            self.arrays(memory).max_by_key(|&(_, count)| count).unwrap_or_default();
        let mut words = vec![0; 2 * count];
        let (ranges, _) = memory.read_words(array, &mut words).as_chunks();
        let loaded = ranges.iter().filter(|[start, end]| start < end);
        loaded.filter_map(|&[start, _]| Module::read(start, memory)).collect()
    }
}

impl Module {
    fn read(start: usize, memory: &impl Memory) -> Option<Self> {
        let words = memory.words::<{ FUNCTIONS.end }>(start)?;
        let is_function = |&index: &usize| {
            let name = || memory.words(words[index].wrapping_add(NAME_OFFSET));
            words[index] > start && name().and_then(function).is_some()
        };
        Some(Module {
            functions: start + WORD * FUNCTIONS.clone().find(is_function)?,
            count: Some(words[0]).filter(|&count| count <= MAX_FUNCTIONS)?,
            line_table: words[LINE_TABLE],
            compilation: (words[COMPILATION], words[COMPILATION + 1]),
        })
    }

    fn header(&self, number: usize, memory: &impl Memory) -> Option<usize> {
        memory.word(self.functions.wrapping_add(WORD * number))
    }

    /// Each with the address of its first instruction.
    pub fn functions(&self, memory: &impl Memory) -> impl Iterator<Item = (FunctionKey, usize)> {
        (0..self.count).map_while(move |number| {
            let name = self.header(number, memory)?.checked_add(NAME_OFFSET)?;
            Some((function(memory.words(name)?)?, name.checked_add(3 * WORD)?))
        })
    }

    /// What `module_info(compile)` gives, in the external format. A release mostly strips it.
    pub fn compilation(&self, memory: &impl Memory) -> Option<Vec<u8>> {
        let (address, bytes) = self.compilation;
        memory.bytes(address, Some(bytes).filter(|&bytes| bytes <= MAX_COMPILATION_BYTES)?)
    }
}
