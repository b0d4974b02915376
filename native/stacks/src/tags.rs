//! Tells what a word of the VM's memory would be, by the tag in its low bits.

use ferrotrace_format::{FunctionKey, Word};

/// The empty list.
pub const NIL: usize = 0x3b;

/// The number of the atom that the word would be, if it has an atom's tag.
pub fn atom_index(word: Word) -> Option<u64> {
    (word & 0x3f == 0x0b && word >> 6 < 1 << 31).then_some(word >> 6)
}

/// Whether the word has the tag of a pid of this node.
pub fn is_local_pid(word: Word) -> bool {
    word & 0xf == 0x3
}

/// The function that three words would name. Its atoms need not exist.
pub fn function([module, name, arity]: [usize; 3]) -> Option<FunctionKey> {
    let (module, name) = (module as Word, name as Word);
    atom_index(module).and(atom_index(name))?;
    Some(FunctionKey { module, name, arity: arity.try_into().ok()? })
}

/// The number that the word would be, if it is a small integer that is not negative.
pub fn small_integer(word: usize) -> Option<usize> {
    (word & 0xf == 0xf && word as isize >= 0).then_some(word >> 4)
}

/// Where the cell of a list would be. The third bit of a pointer marks a literal.
pub fn list_address(word: usize) -> Option<usize> {
    (word & 3 == 1).then_some(word & !7)
}

/// Where the header of a tuple, a binary or the like would be.
pub fn boxed_address(word: usize) -> Option<usize> {
    (word & 3 == 2).then_some(word & !7)
}
