//! The VM's table of atoms. An atom is never freed, so one that has been read is kept.

use std::cell::RefCell;
use std::sync::Arc;

use ferrotrace_format::{Function, FunctionKey, Word};
use ferrotrace_stacks::{Library, Memory, Part, WORD, atom_index, boxed_address};
use rustc_hash::FxHashMap;

use super::Variables;

/// The table has a pointer to its name. So many words after that are its limit and size, and then its pages.
const NAME: &[u8] = b"atom_tab\0";
const SIZES: usize = 6;
const PAGE_ENTRIES: usize = 1024;
const MAX_NAME_BYTES: usize = 4 * 255;
const MAX_CACHED: usize = 200_000;

pub struct Atoms {
    /// The address of its limit and size.
    sizes: usize,
    /// From OTP 28 on an atom's text is in a binary.
    has_binaries: bool,
    known: RefCell<FxHashMap<Word, Arc<str>>>,
}

impl Atoms {
    pub fn find(variables: &Variables, executable: &Library, memory: &impl Memory) -> Option<Self> {
        let constants = Vec::from_iter(executable.ranges(Part::Constants));
        let is_name = |word: usize| {
            constants.iter().any(|range| range.contains(&word))
                && memory.bytes(word, NAME.len()).as_deref() == Some(NAME)
        };
        let has_sizes =
            |words: &[usize]| (1..=words[SIZES] as u32 as usize).contains(&(words[SIZES] >> 32));
        let candidates = variables.iter().flat_map(|(start, words)| {
            let named = words
                .windows(SIZES + 1)
                .enumerate()
                .filter(|(_, words)| has_sizes(words) && is_name(words[0]));
            named.map(move |(index, _)| start + WORD * (index + SIZES))
        });
        let in_both_ways = |sizes| {
            [false, true].map(|has_binaries| Atoms {
                sizes,
                has_binaries,
                known: RefCell::default(),
            })
        };
        let has = |atoms: &Atoms, index, name| atoms.read(index, memory).as_deref() == Some(name);
        candidates
            .flat_map(in_both_ways)
            .find(|atoms| has(atoms, 0, "false") && has(atoms, 1, "true"))
    }

    /// How many there are, and how many there may be.
    pub fn level(&self, memory: &impl Memory) -> Option<(usize, usize)> {
        memory.word(self.sizes).map(|sizes| (sizes >> 32, sizes as u32 as usize))
    }

    /// An entry has two words for the hash table, its own index, its length, and then its text.
    fn read(&self, index: usize, memory: &impl Memory) -> Option<Arc<str>> {
        let [sizes, pages] = memory.words(self.sizes)?;
        let page = memory
            .word(pages.wrapping_add(WORD * (index / PAGE_ENTRIES)))
            .filter(|_| index < sizes >> 32)?;
        let entry = memory.word(page.wrapping_add(WORD * (index % PAGE_ENTRIES)))?;
        let [_, _, own_index, length, text] = memory.words(entry)?;
        let text =
            if self.has_binaries { boxed_address(text)?.wrapping_add(2 * WORD) } else { text };
        let length = usize::from(length as u16);
        let is_sound = own_index as u32 as usize == index && length <= MAX_NAME_BYTES;
        Some(str::from_utf8(&memory.bytes(text, is_sound.then_some(length)?)?).ok()?.into())
    }

    /// `None` if the word is no atom that exists.
    pub fn name(&self, word: Word, memory: &impl Memory) -> Option<Arc<str>> {
        let mut known = self.known.borrow_mut();
        if let Some(name) = known.get(&word) {
            return Some(name.clone());
        } else if known.len() == MAX_CACHED {
            known.clear();
        }
        let name = self.read(atom_index(word)? as usize, memory)?;
        known.insert(word, name.clone());
        Some(name)
    }

    pub fn function(
        &self,
        FunctionKey { module, name, arity }: FunctionKey,
        memory: &impl Memory,
    ) -> Option<Function> {
        Some(Function { module: self.name(module, memory)?, name: self.name(name, memory)?, arity })
    }
}
