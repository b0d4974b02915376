//! Gives a number to each function with its shown values. A key stays for the life of the trace.
//!
//! A key is known by a hash of 64 bits, which is claimed with one atomic step. So finding one never
//! waits, not even for the thread that is still filling it in.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use ferrotrace_format::{BlockWriter, FunctionKey, Word};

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
        let _ = self.known[number].set(make());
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

    pub fn set_muted(&self, number: usize, is_muted: bool) {
        self.muted[number].store(is_muted, Relaxed);
    }

    pub fn has_values(&self) -> bool {
        self.with_values.load(Relaxed) > 0
    }

    pub fn is_ready(&self, number: usize) -> bool {
        number == REST || self.get(number).is_some()
    }
}
