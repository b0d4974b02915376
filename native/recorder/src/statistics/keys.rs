//! Gives a number to each function with its shown values. A key stays for the life of the trace.
//!
//! A key is known by a hash of 64 bits, which is claimed with one atomic step. So finding one never
//! waits, not even for the thread that is still filling it in.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};
use std::sync::{OnceLock, PoisonError, RwLock};

use ferrotrace_format::{BlockWriter, FunctionKey, Word};

use super::mutes::Muted;

/// The last number stands for all that found no room, whatever its function.
pub const CAPACITY: usize = 2048;
const REST: usize = CAPACITY - 1;
/// Keys with shown values leave the other numbers to the functions themselves.
const MAX_WITH_VALUES: usize = 1280;
const MAX_PROBES: usize = 128;
/// What the encoding of one key's values may take.
const BYTES: usize = 384;
const WORDS: usize = 64;

/// Shown values as a block has them.
pub struct Fragment {
    bytes: [u8; BYTES],
    words: [Word; WORDS],
    lengths: (usize, usize),
}

impl Fragment {
    fn new(block: &BlockWriter) -> Self {
        let lengths = (block.size(), block.words().count());
        let mut fragment = Fragment { bytes: [0; BYTES], words: [0; WORDS], lengths };
        fragment.bytes[..lengths.0].copy_from_slice(block.fragment());
        fragment.words.iter_mut().zip(block.words()).for_each(|(place, word)| *place = word);
        fragment
    }

    pub fn parts(&self) -> (&[u8], &[Word]) {
        (&self.bytes[..self.lengths.0], &self.words[..self.lengths.1])
    }
}

/// It stands in the table as it is, so that a new key allocates nothing.
#[allow(clippy::large_enum_variant)]
pub enum Values {
    NotShown,
    Shown(Fragment),
    /// Those of the function's calls whose values found no room.
    Other,
}

pub struct Keys {
    /// Zero is free.
    hashes: Box<[AtomicU64]>,
    known: Box<[OnceLock<(FunctionKey, Values)>]>,
    with_values: AtomicUsize,
    /// Patterns go some milliseconds after their mute begins. The calls meanwhile are not counted.
    muted: Box<[AtomicBool]>,
    /// The mutes in force, by which a new key begins as muted. A callback only tries this lock.
    mutes: RwLock<Vec<Muted>>,
}

#[inline(always)]
fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word ^ 0x2545_f491_4f6c_dd1d) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

#[inline(always)]
fn with_values(hash: u64, block: &BlockWriter) -> u64 {
    let (whole, rest) = block.fragment().as_chunks();
    let last = rest.iter().fold(1, |word, &byte| word << 8 | u64::from(byte));
    whole
        .iter()
        .map(|&bytes| u64::from_le_bytes(bytes))
        .chain([last])
        .chain(block.words())
        .fold(hash, mix)
}

impl Keys {
    pub fn new() -> Self {
        Keys {
            hashes: (0..REST).map(|_| AtomicU64::new(0)).collect(),
            known: (0..REST).map(|_| OnceLock::new()).collect(),
            with_values: AtomicUsize::new(0),
            muted: (0..CAPACITY).map(|_| AtomicBool::new(false)).collect(),
            mutes: RwLock::default(),
        }
    }

    /// `shown` is a block that holds the list of shown values, and nothing else.
    #[inline]
    pub fn number(&self, function: FunctionKey, shown: Option<&BlockWriter>) -> usize {
        let hash = [function.module, function.name, function.arity.into()].into_iter().fold(0, mix);
        let Some(block) = shown else {
            return self.find(hash, || true, || (function, Values::NotShown)).unwrap_or(REST);
        };
        let has_room = || {
            self.with_values.load(Relaxed) < MAX_WITH_VALUES
                && block.size() <= BYTES
                && block.words().count() <= WORDS
        };
        let make = || {
            self.with_values.fetch_add(1, Relaxed);
            (function, Values::Shown(Fragment::new(block)))
        };
        let other = || self.find(mix(hash, 0), || true, || (function, Values::Other));
        self.find(with_values(hash, block), has_room, make).or_else(other).unwrap_or(REST)
    }

    #[inline(always)]
    fn find(
        &self,
        hash: u64,
        has_room: impl Fn() -> bool,
        make: impl FnOnce() -> (FunctionKey, Values),
    ) -> Option<usize> {
        let (hash, home) = (hash | 1, (hash >> 32) as usize);
        for number in (home..home + MAX_PROBES).map(|place| place % REST) {
            let mut holder = self.hashes[number].load(Relaxed);
            if holder == 0 {
                has_room().then_some(())?;
                match self.hashes[number].compare_exchange(0, hash, Relaxed, Relaxed) {
                    Ok(_) => return Some(self.fill(number, make)),
                    Err(quicker) => holder = quicker,
                }
            }
            if holder == hash {
                return Some(number);
            }
        }
        None
    }

    /// Only the thread that has claimed the number comes here, so `set` does not wait.
    #[cold]
    fn fill(&self, number: usize, make: impl FnOnce() -> (FunctionKey, Values)) -> usize {
        let (function, values) = make();
        let _ = self.known[number].set((function, values));
        fence(SeqCst);
        // Where the lock is taken, `set_mutes` has yet to go through the keys, and finds this one.
        if let Ok(mutes) = self.mutes.try_read() {
            self.muted[number].store(Muted::any_covers(&mutes, function), Relaxed);
        }
        number
    }

    /// `None` for the last number, and for a key that is being filled in.
    pub fn get(&self, number: usize) -> Option<&(FunctionKey, Values)> {
        self.known.get(number)?.get()
    }

    #[inline(always)]
    pub fn is_muted(&self, number: usize) -> bool {
        self.muted[number].load(Relaxed)
    }

    /// Mutes the keys that these cover, now and as they come, and no others.
    pub fn set_mutes(&self, mutes: &[Muted]) {
        *self.mutes.write().unwrap_or_else(PoisonError::into_inner) = mutes.to_vec();
        fence(SeqCst);
        for (number, function) in self.functions() {
            self.muted[number].store(Muted::any_covers(mutes, function), Relaxed);
        }
    }

    /// Each key's number and function.
    pub fn functions(&self) -> impl Iterator<Item = (usize, FunctionKey)> {
        (0..REST).filter_map(|number| Some((number, self.get(number)?.0)))
    }

    pub fn has_values(&self) -> bool {
        self.with_values.load(Relaxed) > 0
    }

    pub fn is_ready(&self, number: usize) -> bool {
        number == REST || self.get(number).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_comes_during_a_mute_is_muted_until_that_ends() {
        let keys = Keys::new();
        let number = |module| keys.number(FunctionKey { module, name: 2, arity: 0 }, None);
        keys.set_mutes(&[Muted::Module(1)]);
        let (covered, other) = (number(1), number(3));
        assert_eq!((keys.is_muted(covered), keys.is_muted(other)), (true, false));
        keys.set_mutes(&[]);
        assert!(!keys.is_muted(covered));
    }
}
