//! Tells what a word of the VM's memory would be, by the tag in its low bits.

use ferrotrace_format::{FunctionKey, Word};

/// The number of the atom that the word would be, if it has an atom's tag.
pub fn atom_index(word: Word) -> Option<u64> {
    (word & 0x3f == 0x0b && word >> 6 < 1 << 31).then_some(word >> 6)
}

pub fn is_local_pid(word: Word) -> bool {
    word & 0xf == 0x3
}

/// The function that three words would name. Its atoms need not exist.
pub fn function([module, name, arity]: [usize; 3]) -> Option<FunctionKey> {
    let (module, name) = (module as Word, name as Word);
    atom_index(module).and(atom_index(name))?;
    Some(FunctionKey { module, name, arity: arity.try_into().ok()? })
}
