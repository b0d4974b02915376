//! How a block knows atoms, pids, ports and functions before they have their names.

/// An atom, local pid or local port, as the VM holds it. Never zero.
pub type Word = u64;

/// A function, by the words of its names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct FunctionKey {
    pub module: Word,
    pub name: Word,
    pub arity: u8,
}

/// Knows what words stand for.
pub trait Namer {
    /// Appends the word's term in the external format, without the version byte.
    fn name(&self, word: Word, out: &mut Vec<u8>);
}
