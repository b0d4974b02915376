//! Remembers the values that have stood under secret keys, and knows them again where they come bare.
//!
//! A parser passes a secret on in pieces, and a term can be cut in the middle of one, so a long enough
//! piece counts too. Each value is indexed by some of its runs of six bytes, which are called grams. A text
//! is looked up gram by gram, and a hit is compared with its value in both directions.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::text::MARKER;

/// A shorter value would match innocent text all the time.
const GRAM: usize = 6;
/// A piece of this length counts anywhere.
const LONG_PIECE: usize = 12;
/// One of this length counts at either end of a text, unless it is a plain word.
const SHORT_PIECE: usize = 8;
const MAX_VALUE: usize = 4096;
/// A generation is full at this many grams, which is some 100 KB of values.
const MAX_GRAMS: usize = 16_384;
/// So many values that share a gram are compared, the latest first.
const MAX_CANDIDATES: usize = 8;
const FILTER_BITS: u32 = 20;

/// For how long a value is remembered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keeping {
    /// Until many later ones have pushed it out.
    Recent,
    /// For the life of the trace, as for the node's configuration.
    Always,
}

struct Occurrence {
    value: Arc<[u8]>,
    offset: usize,
    /// The one before it with the same gram.
    earlier: Option<usize>,
}

#[derive(Default)]
struct Generation {
    values: FxHashSet<Arc<[u8]>>,
    occurrences: Vec<Occurrence>,
    latest: FxHashMap<u64, usize>,
}

impl Generation {
    fn add(&mut self, value: &[u8], filter: &mut Filter) {
        let (value, last) = (Arc::<[u8]>::from(value), value.len() - GRAM);
        for offset in (0..last).step_by(GRAM).chain([last]) {
            let gram = gram(&value[offset..]);
            let earlier = self.latest.insert(gram, self.occurrences.len());
            self.occurrences.push(Occurrence { value: value.clone(), offset, earlier });
            filter.insert(gram);
        }
        self.values.insert(value);
    }

    fn is_full(&self) -> bool {
        self.occurrences.len() >= MAX_GRAMS
    }

    fn with_gram(&self, gram: u64) -> impl Iterator<Item = &Occurrence> {
        let at = |index: Option<usize>| self.occurrences.get(index?);
        std::iter::successors(at(self.latest.get(&gram).copied()), move |one| at(one.earlier))
            .take(MAX_CANDIDATES)
    }
}

/// One bit for each hash of a gram, which saves looking nearly all of a text's grams up.
#[derive(Default)]
struct Filter(Vec<u64>);

impl Filter {
    #[inline(always)]
    fn place(gram: u64) -> (usize, u64) {
        let hash = gram.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - FILTER_BITS);
        (hash as usize / 64, 1 << (hash % 64))
    }

    fn insert(&mut self, gram: u64) {
        self.0.resize((1 << FILTER_BITS) / 64, 0);
        let (word, bit) = Self::place(gram);
        self.0[word] |= bit;
    }

    #[inline(always)]
    fn may_have(&self, gram: u64) -> bool {
        let (word, bit) = Self::place(gram);
        self.0.get(word).is_some_and(|bits| bits & bit != 0)
    }
}

/// The first bytes of a text that has enough, as one number.
#[inline(always)]
fn gram(text: &[u8]) -> u64 {
    let mut bytes = [0; 8];
    bytes[..GRAM].copy_from_slice(&text[..GRAM]);
    u64::from_le_bytes(bytes)
}

#[derive(Default)]
pub struct KnownValues {
    always: Generation,
    current: Generation,
    previous: Generation,
    filter: Filter,
}

impl KnownValues {
    /// False if the value was known already, or is too short to be known again.
    pub fn learn(&mut self, value: &[u8], keeping: Keeping) -> bool {
        let value = &value[..value.len().min(MAX_VALUE)];
        if value.len() < GRAM
            || self.always.values.contains(value)
            || keeping == Keeping::Recent && self.current.values.contains(value)
            || memchr::memmem::find(value, MARKER).is_some()
        {
            return false;
        }
        if keeping == Keeping::Always && !self.always.is_full() {
            self.always.add(value, &mut self.filter);
            return true;
        }
        let is_new = !self.previous.values.contains(value);
        if self.current.is_full() {
            self.previous = std::mem::take(&mut self.current);
            self.filter = Filter::default();
            let grams = self.always.latest.keys().chain(self.previous.latest.keys());
            grams.for_each(|&gram| self.filter.insert(gram));
        }
        self.current.add(value, &mut self.filter);
        is_new
    }

    /// Adds the places where the text has a known value, or a piece of one.
    pub fn find(&self, text: &[u8], found: &mut Vec<Range<usize>>) {
        let mut at = if self.filter.0.is_empty() { text.len() } else { 0 };
        while let Some(skipped) =
            text[at..].windows(GRAM).position(|window| self.filter.may_have(gram(window)))
        {
            at += skipped;
            let gram = gram(&text[at..]);
            let candidates = [&self.always, &self.current, &self.previous]
                .into_iter()
                .flat_map(|generation| generation.with_gram(gram));
            match candidates.filter_map(|one| matched(text, at, one)).max_by_key(Range::len) {
                Some(range) => {
                    at = range.end;
                    found.push(range);
                }
                None => at += 1,
            }
        }
    }
}

/// All that the text has in common with the value around a gram, if that is enough.
fn matched(text: &[u8], at: usize, occurrence: &Occurrence) -> Option<Range<usize>> {
    let Occurrence { value, offset, .. } = occurrence;
    let is_same = |(one, other): &(&u8, &u8)| one == other;
    let before = text[..at].iter().rev().zip(value[..*offset].iter().rev()).take_while(is_same);
    let after = text[at..].iter().zip(&value[*offset..]).take_while(is_same);
    let range = at - before.count()..at + after.count();
    let is_enough = if range.len() >= LONG_PIECE {
        true
    } else if range.len() == value.len() {
        let neighbours = [text[..range.start].last(), text.get(range.end)];
        range.len() >= SHORT_PIECE
            || !neighbours.into_iter().flatten().any(u8::is_ascii_alphanumeric)
    } else if range.start == 0 && value.ends_with(&text[range.clone()]) {
        // A parser passes on the rest of its input.
        true
    } else {
        range.len() >= SHORT_PIECE
            && (range.start == 0 || range.end == text.len())
            && text[range.clone()].iter().any(u8::is_ascii_digit)
    };
    is_enough.then_some(range)
}

/// Whether a text looks made by a machine: one long word with letters and digits, which is no path,
/// URL or e-mail address.
pub fn is_token_like(text: &[u8]) -> bool {
    text.len() >= 16
        && text[0] != b'/'
        && text.iter().any(u8::is_ascii_digit)
        && text.iter().any(u8::is_ascii_alphabetic)
        && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-.=+/%".contains(byte))
}
