//! The memory of the VM, in which any address may be bad.

/// The bytes in a word.
pub const WORD: usize = size_of::<usize>();
const PAGE: usize = 4096;

/// Reads the VM's memory without ever faulting. Only [`Self::bytes`] allocates.
pub trait Memory {
    /// Gives how many bytes it has filled, which is fewer than asked where the memory ends.
    fn read(&self, address: usize, into: &mut [u8]) -> usize;

    /// Gives the words that it could read, from the first on.
    fn read_words<'a>(&self, address: usize, into: &'a mut [usize]) -> &'a [usize] {
        let count = self.read(address, bytemuck::cast_slice_mut(into)) / WORD;
        into.get(..count).unwrap_or_default()
    }

    /// `None` unless all of them can be read.
    fn words<const N: usize>(&self, address: usize) -> Option<[usize; N]> {
        let mut words = [0; N];
        (self.read_words(address, &mut words).len() == N).then_some(words)
    }

    /// The word at this address.
    fn word(&self, address: usize) -> Option<usize> {
        self.words(address).map(|[word]| word)
    }

    /// `None` unless all of them can be read.
    fn bytes(&self, address: usize, count: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; count];
        (self.read(address, &mut bytes) == count).then_some(bytes)
    }
}

/// Reads words that lie near each other, with one read for each page.
pub struct PageCache<'a, M> {
    memory: &'a M,
    start: Option<usize>,
    page: [usize; PAGE / WORD],
}

impl<'a, M: Memory> PageCache<'a, M> {
    pub fn new(memory: &'a M) -> Self {
        PageCache { memory, start: None, page: [0; PAGE / WORD] }
    }

    /// The aligned word that holds this address.
    pub fn word(&mut self, address: usize) -> Option<usize> {
        let start = address & !(PAGE - 1);
        if self.start != Some(start) {
            self.start = None;
            if self.memory.read_words(start, &mut self.page).len() < PAGE / WORD {
                return None;
            }
            self.start = Some(start);
        }
        self.page.get(address % PAGE / WORD).copied()
    }
}
