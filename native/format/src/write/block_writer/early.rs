//! Finds the words among a block's first symbols in a few instructions. The atoms that a trace sees
//! again and again are mostly among those, and looking them up is much of the cost of a term.

use super::words::Word;

const SYMBOLS: usize = 128;
const HINTS: usize = 512;

pub(super) struct EarlyWords {
    /// By symbol. Zero is a function's, or one that is not defined.
    words: [Word; SYMBOLS],
    /// The symbol that a word with these low bits last had. It is checked against `words`.
    hints: [u8; HINTS],
}

/// The VM numbers its atoms in a row, above six bits of tag.
#[inline(always)]
fn hint_of(word: Word) -> usize {
    (word >> 6) as usize % HINTS
}

impl EarlyWords {
    pub fn new() -> Self {
        EarlyWords { words: [0; SYMBOLS], hints: [0; HINTS] }
    }

    #[inline(always)]
    pub fn find(&self, word: Word) -> Option<u32> {
        let symbol = usize::from(self.hints[hint_of(word)]) % SYMBOLS;
        (self.words[symbol] == word).then_some(symbol as u32)
    }

    #[inline(always)]
    pub fn remember(&mut self, word: Word, symbol: u32) {
        if let Some(place) = self.words.get_mut(symbol as usize) {
            (*place, self.hints[hint_of(word)]) = (word, symbol as u8);
        }
    }

    /// Forgets the symbols from `kept` up to `count`.
    #[inline]
    pub fn truncate(&mut self, kept: usize, count: usize) {
        self.words.iter_mut().take(count).skip(kept).for_each(|word| *word = 0);
    }
}
