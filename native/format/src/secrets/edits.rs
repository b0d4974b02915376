//! Changes to a block's bytes, which are collected in order and then made all at once.

use std::ops::Range;

use crate::layout::bytes::varint;

/// Replaces a range of the block by a range of [`Edits::replacements`].
#[derive(Clone)]
struct Edit {
    old: Range<usize>,
    new: Range<usize>,
}

#[derive(Default)]
pub struct Edits {
    all: Vec<Edit>,
    replacements: Vec<u8>,
}

impl Edits {
    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// Takes back all but the first so many.
    pub fn truncate(&mut self, count: usize) {
        self.all.truncate(count);
    }

    /// `write` appends what is to stand in place of `old`, which lies after every earlier edit.
    pub fn replace(&mut self, old: Range<usize>, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.replacements.len();
        write(&mut self.replacements);
        self.all.push(Edit { old, new: start..self.replacements.len() });
    }

    /// Makes these edits again, so many bytes further on.
    pub fn repeat(&mut self, numbers: Range<usize>, distance: usize) {
        for number in numbers {
            let Edit { old, new } = self.all[number].clone();
            self.all.push(Edit { old: old.start + distance..old.end + distance, new });
        }
    }

    /// Keeps a place for changing the varint that gives an event's length, and gives its number.
    pub fn begin_event(&mut self, length: Range<usize>) -> usize {
        self.all.push(Edit { old: length, new: 0..0 });
        self.all.len() - 1
    }

    /// Corrects the event's length for the edits that were made in it.
    pub fn end_event(&mut self, number: usize, length: usize) {
        let inside = &self.all[number + 1..];
        if inside.is_empty() {
            return self.truncate(number);
        }
        let length = inside.iter().fold(length, |sum, edit| sum + edit.new.len() - edit.old.len());
        let start = self.replacements.len();
        self.replacements.extend(varint(length as u64));
        self.all[number].new = start..self.replacements.len();
    }

    /// Appends a range of the block as it is after the edits, which all lie in it.
    pub fn apply(&self, block: &[u8], range: Range<usize>, out: &mut Vec<u8>) {
        let mut at = range.start;
        for Edit { old, new } in &self.all {
            out.extend_from_slice(&block[at..old.start]);
            out.extend_from_slice(&self.replacements[new.clone()]);
            at = old.end;
        }
        out.extend_from_slice(&block[at..range.end]);
    }
}
