//! Finds a term that the block has had before, so that it need not be searched again.
//!
//! A server passes much the same state to every call, and a request goes through many functions. Within
//! one block the same bytes are the same term, and comparing them is many times quicker than a search.

use std::ops::Range;

const SLOTS: usize = 256;
/// A term is looked up by this many bytes, and a shorter one is not remembered.
const PREFIX: usize = 16;

/// Where a term was, and the numbers of the edits that were made in it.
#[derive(Clone, Default)]
pub struct Earlier {
    pub place: Range<usize>,
    pub edits: Range<usize>,
}

pub struct Repeats(Vec<Earlier>);

#[inline]
fn slot(block: &[u8], at: usize) -> Option<usize> {
    let prefix = u128::from_le_bytes(*block.get(at..)?.first_chunk::<PREFIX>()?);
    let mixed = (prefix as u64 ^ ((prefix >> 64) as u64).rotate_left(29))
        .wrapping_mul(0x9e37_79b9_7f4a_7c15);
    Some((mixed >> 32) as usize % SLOTS)
}

impl Repeats {
    pub fn new() -> Self {
        Repeats(vec![Earlier::default(); SLOTS])
    }

    /// The earlier copy of the term that begins at `at`, in an event that ends with `block`.
    #[inline]
    pub fn find(&self, block: &[u8], at: usize) -> Option<Earlier> {
        let earlier = &self.0[slot(block, at)?];
        let is_same = !earlier.place.is_empty()
            && block.get(at..at + earlier.place.len()) == block.get(earlier.place.clone());
        is_same.then(|| earlier.clone())
    }

    #[inline]
    pub fn remember(&mut self, block: &[u8], earlier: Earlier) {
        if let Some(slot) =
            slot(block, earlier.place.start).filter(|_| earlier.place.len() >= PREFIX)
        {
            self.0[slot] = earlier;
        }
    }

    /// Call it when edits are taken back that a remembered term may have.
    pub fn clear(&mut self) {
        self.0.fill(Earlier::default());
    }
}
