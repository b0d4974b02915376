//! The few kinds of term that are read from a process: its dictionary, and tuples of atoms in that.

use ferrotrace_stacks::{Memory, WORD, boxed_address, list_address};

/// A dictionary with more slots than this is not read.
const MAX_SLOTS: usize = 512;
/// Its slots follow so many words, of which the first has their number in its upper half.
const DICTIONARY_HEAD: usize = 3;
/// So many entries of one slot are read.
const MAX_IN_SLOT: usize = 8;
const MAX_FIELDS: usize = 8;

/// The fields of a small tuple. Its header has their number above six bits that are zero.
pub fn tuple(word: usize, memory: &impl Memory) -> Option<Vec<usize>> {
    let mut buffer = [0; 1 + MAX_FIELDS];
    let (header, fields) = memory.read_words(boxed_address(word)?, &mut buffer).split_first()?;
    fields.get(..header >> 6).filter(|_| header & 0x3f == 0).map(Vec::from)
}

/// The keys and values of the dictionary at this address. A slot is a pair, or a list of pairs.
pub fn dictionary(address: usize, memory: &impl Memory) -> Vec<(usize, usize)> {
    let head =
        Some(address).filter(|&address| address != 0).and_then(|address| memory.word(address));
    let count = head.map(|head| head >> 32).filter(|&count| count <= MAX_SLOTS);
    let (mut buffer, mut pairs) = (vec![0; count.unwrap_or(0)], Vec::new());
    for &slot in memory.read_words(address.wrapping_add(WORD * DICTIONARY_HEAD), &mut buffer) {
        let cell = |list: usize| memory.words::<2>(list_address(list)?);
        let cells = std::iter::successors(cell(slot), |&[_, tail]| cell(tail)).take(MAX_IN_SLOT);
        pairs.extend([slot].into_iter().chain(cells.map(|[head, _]| head)).filter_map(|entry| {
            let [key, value] = tuple(entry, memory)?.try_into().ok()?;
            Some((key, value))
        }));
    }
    pairs
}
