//! A small set of processes that callbacks can test without a lock.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use ferrotrace_format::Word;

use crate::sync::locked;

pub struct WordSet<const N: usize> {
    /// One bit for each member's hash, which rules most other words out.
    filter: AtomicU64,
    /// Members never move, so a test that races with a change cannot miss one that stays.
    words: [AtomicU64; N],
    used: AtomicUsize,
    changing: Mutex<()>,
}

fn bit(word: Word) -> u64 {
    1 << (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58)
}

impl<const N: usize> WordSet<N> {
    pub const fn new() -> Self {
        let words = [const { AtomicU64::new(0) }; N];
        WordSet {
            filter: AtomicU64::new(0),
            words,
            used: AtomicUsize::new(0),
            changing: Mutex::new(()),
        }
    }

    #[inline]
    pub fn contains(&self, word: Word) -> bool {
        let members = || self.words.iter().take(self.used.load(Relaxed));
        self.filter.load(Acquire) & bit(word) != 0
            && members().any(|held| held.load(Relaxed) == word)
    }

    pub fn members(&self) -> impl Iterator<Item = Word> {
        let places = self.words.iter().take(self.used.load(Relaxed));
        places.map(|held| held.load(Relaxed)).filter(|&word| word != 0)
    }

    /// Drops the members that `keep` rejects, then adds as many of `new` as fit.
    pub fn update(&self, keep: impl Fn(Word) -> bool, new: &[Word]) {
        let _changing = locked(&self.changing);
        let (mut new, mut filter, mut used) = (new.iter().copied(), 0, 0);
        for (index, held) in self.words.iter().enumerate() {
            let kept = Some(held.load(Relaxed)).filter(|&word| word != 0 && keep(word));
            let word = kept.or_else(|| new.next());
            held.store(word.unwrap_or(0), Relaxed);
            if let Some(word) = word {
                (filter, used) = (filter | bit(word), index + 1);
            }
        }
        self.used.store(used, Relaxed);
        self.filter.store(filter, Release);
    }
}
