//! The bytes of a block.
//!
//! A `Vec` loads and stores its length for every byte, and lets nobody write beyond it. Here the bytes
//! beyond the size can be written too. So a short value is one store of a whole word, and a draft can
//! grow in place.

use std::collections::TryReserveError;

use crate::layout::bytes::{short_tagged, varint};

/// The most that [`Output::room`] is asked for.
pub const MAX_ROOM: usize = 96;
/// The memory is first touched in steps of this size.
const STEP: usize = 4096;

pub struct Output {
    /// As much of the memory as has been needed so far.
    touched: Vec<u8>,
    size: usize,
}

impl Output {
    /// Reserves the memory for so many bytes, and touches none of it.
    pub fn new(bytes: usize) -> Result<Self, TryReserveError> {
        let mut touched = Vec::new();
        touched.try_reserve_exact(bytes + MAX_ROOM)?;
        Ok(Output { touched, size: 0 })
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Takes bytes back, or takes in those that were written to a room.
    #[inline(always)]
    pub fn set_size(&mut self, size: usize) {
        self.size = size;
    }

    #[inline(always)]
    pub fn written(&self) -> &[u8] {
        &self.touched[..self.size]
    }

    #[inline(always)]
    pub fn written_mut(&mut self) -> &mut [u8] {
        &mut self.touched[..self.size]
    }

    /// The bytes from a place on, which may lie beyond the size. A place has 32 bits, so that one
    /// comparison finds it in bounds.
    #[inline(always)]
    pub fn room<const BYTES: usize>(&mut self, at: u32) -> Option<&mut [u8; BYTES]> {
        const { assert!(BYTES <= MAX_ROOM) };
        self.touched.get_mut(at as usize..at as usize + BYTES)?.first_chunk_mut()
    }

    /// Appends any number of bytes, and makes sure of a room after them.
    #[inline(never)]
    pub fn extend(&mut self, bytes: &[u8]) {
        let end = self.size + bytes.len();
        if self.touched.len() < end + MAX_ROOM {
            let further = (end + STEP).min(self.touched.capacity()).max(end);
            self.touched.resize(further, 0);
        }
        self.touched[self.size..end].copy_from_slice(bytes);
        self.size = end;
    }

    /// Appends the first `count` of these bytes.
    #[inline(always)]
    pub fn push_first<const BYTES: usize>(&mut self, bytes: [u8; BYTES], count: usize) {
        let Some(room) = self.room(self.size as u32) else { return self.extend(&bytes[..count]) };
        *room = bytes;
        self.size += count;
    }

    #[inline(always)]
    pub fn push<const BYTES: usize>(&mut self, bytes: [u8; BYTES]) {
        self.push_first(bytes, BYTES);
    }

    /// A byte, if any, and a varint.
    #[inline(always)]
    pub fn tagged(&mut self, tag: Option<u8>, value: u64) {
        match short_tagged(tag, value) {
            Some((word, count)) => self.push_first(word.to_le_bytes(), count),
            None => self.long_tagged(tag, value),
        }
    }

    #[inline(never)]
    fn long_tagged(&mut self, tag: Option<u8>, value: u64) {
        tag.into_iter().chain(varint(value)).for_each(|byte| self.push([byte]));
    }

    #[inline(always)]
    pub fn varint(&mut self, value: u64) {
        self.tagged(None, value);
    }

    /// Bytes after their count.
    #[inline]
    pub fn sized(&mut self, bytes: &[u8]) {
        self.varint(bytes.len() as u64);
        self.extend(bytes);
    }
}
