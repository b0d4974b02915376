//! Writes many small terms quickly.
//!
//! Appending to the block loads and stores its size for every term, and that is most of what a small
//! one costs. So these are drafted beyond the block's end, at a place that the caller keeps in a
//! register, and the block takes them in all at once.

use super::BlockWriter;
use crate::layout::bytes::short_tagged;
use crate::layout::code::Code;
use crate::layout::wire::tag;
use crate::term::external::REFERENCE;

/// A longer binary goes straight to the block.
const SHORT_BINARY: usize = 64;

/// The end of the draft, and the size that its holder may take the block to. Nothing else may be written to
/// the block until [`BlockWriter::commit`] has taken the draft.
#[derive(Clone, Copy)]
#[must_use]
pub struct Cursor {
    at: u32,
    limit: isize,
}

impl Cursor {
    /// The bytes that are left. It is the holder who keeps to that, and it can be below zero.
    #[inline(always)]
    pub fn left(self) -> isize {
        self.limit - self.at as isize
    }

    /// With so many bytes less, or more if the number is below zero.
    #[inline(always)]
    pub fn less(self, bytes: isize) -> Self {
        Cursor { limit: self.limit - bytes, ..self }
    }

    #[inline(always)]
    fn after(self, bytes: usize) -> Self {
        Cursor { at: self.at + bytes as u32, ..self }
    }
}

impl BlockWriter {
    /// Begins a draft, which may take the block up to the size `limit`.
    #[inline(always)]
    pub fn cursor(&self, limit: isize) -> Cursor {
        Cursor { at: self.size() as u32, limit }
    }

    /// Takes the draft into the block, and gives the limit that the cursor has by now.
    #[inline(always)]
    pub fn commit(&mut self, cursor: Cursor) -> isize {
        self.bytes.set_size(cursor.at as usize);
        cursor.limit
    }

    /// Drafts a term, or its beginning.
    #[inline(always)]
    pub fn draft(&mut self, cursor: Cursor, code: Code) -> Cursor {
        let Some(number) = code.number else {
            let Some([first]) = self.bytes.room(cursor.at) else {
                return self.append_byte(cursor, code.tag);
            };
            *first = code.tag;
            return cursor.after(1);
        };
        match (short_tagged(Some(code.tag), number), self.bytes.room(cursor.at)) {
            (Some((bytes, count)), Some(room)) => {
                *room = bytes.to_le_bytes();
                cursor.after(count)
            }
            _ => self.append_tagged(cursor, code.tag, number),
        }
    }

    // These two take their arguments in registers, which a closure would not.

    #[cold]
    fn append_byte(&mut self, cursor: Cursor, tag: u8) -> Cursor {
        self.append(cursor, |block| block.bytes.push([tag]))
    }

    #[inline(never)]
    fn append_tagged(&mut self, cursor: Cursor, tag: u8, number: u64) -> Cursor {
        self.append(cursor, |block| block.put(Code::tagged(tag, number)))
    }

    /// Drafts a float.
    #[inline(always)]
    pub fn draft_float(&mut self, cursor: Cursor, value: f64) -> Cursor {
        let Some([first, rest @ ..]) = self.bytes.room::<9>(cursor.at) else {
            return self.append(cursor, move |block| block.float(value));
        };
        (*first, *rest) = (tag::FLOAT, value.to_le_bytes());
        cursor.after(9)
    }

    /// Drafts a whole binary.
    #[inline(always)]
    pub fn draft_binary(&mut self, cursor: Cursor, bytes: &[u8]) -> Cursor {
        match self.bytes.room::<{ 2 + SHORT_BINARY }>(cursor.at) {
            Some([first, size, rest @ ..]) if bytes.len() <= SHORT_BINARY => {
                (*first, *size) = (tag::BINARY, bytes.len() as u8);
                copy_short(bytes, rest);
                cursor.after(2 + bytes.len())
            }
            _ => self.append(cursor, move |block| block.binary(bytes, bytes.len())),
        }
    }

    /// Drafts a reference, as [`Self::external`] would have it. `node` is the external format of its
    /// node's name. `None` if the block or the cursor has no room for it at hand.
    #[inline(always)]
    pub fn draft_reference(
        &mut self,
        cursor: Cursor,
        node: &[u8],
        creation: u32,
        numbers: &[u32],
    ) -> Option<Cursor> {
        let size = 3 + node.len() + 4 * (1 + numbers.len());
        if node.len() > SHORT_BINARY || numbers.len() > 5 || size as isize > cursor.left() {
            return None;
        }
        let (head, rest) = self.bytes.room::<{ 5 + SHORT_BINARY + 24 }>(cursor.at)?.split_at_mut(5);
        head.copy_from_slice(&[tag::EXTERNAL, size as u8, REFERENCE, 0, numbers.len() as u8]);
        copy_short(node, rest.first_chunk_mut()?);
        let (first, places) = rest[node.len()..].as_chunks_mut().0.split_first_mut()?;
        *first = creation.to_be_bytes();
        for (place, number) in places[..5].iter_mut().zip(numbers) {
            *place = number.to_be_bytes();
        }
        Some(cursor.after(2 + size))
    }

    /// Commits the draft, and has `write` go on in the block at the cursor's expense.
    #[cold]
    #[inline(never)]
    pub fn append(&mut self, cursor: Cursor, write: impl FnOnce(&mut Self)) -> Cursor {
        let limit = self.commit(cursor);
        write(self);
        self.cursor(limit)
    }
}

/// Copies the first and the last piece of a fixed size, which overlap. A call of `memcpy` would take
/// longer than all else that a short binary needs.
#[inline(always)]
fn copy_short(from: &[u8], to: &mut [u8; SHORT_BINARY]) {
    #[inline(always)]
    fn copy_ends<const PIECE: usize>(from: &[u8], to: &mut [u8; SHORT_BINARY]) {
        let last = from.len() - PIECE;
        to[..PIECE].copy_from_slice(&from[..PIECE]);
        to[last..from.len()].copy_from_slice(&from[last..]);
    }
    match from.len() {
        32.. => copy_ends::<32>(from, to),
        16.. => copy_ends::<16>(from, to),
        8.. => copy_ends::<8>(from, to),
        4.. => copy_ends::<4>(from, to),
        2.. => copy_ends::<2>(from, to),
        1 => to[0] = from[0],
        0 => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::term::external::write_id;
    use crate::{IdKind, Shape};

    fn block() -> BlockWriter {
        BlockWriter::new(Shape { bytes: 1 << 16, term_bytes: 0, event_symbols: 0 }).unwrap()
    }

    #[test]
    fn drafting_gives_the_bytes_of_appending_wherever_the_touched_memory_ends() {
        let text = Vec::from_iter(1..=100);
        for lead in 0..80 {
            let (mut drafted, mut appended, mut cursor) = (block(), block(), block().cursor(1000));
            for _ in 0..lead {
                cursor = drafted.draft(cursor, Code::NIL);
                appended.put(Code::NIL);
            }
            for size in 0..text.len() {
                let number = Code::integer((1 << (size % 63)) - 2);
                cursor = drafted.draft(cursor, number);
                cursor = drafted.draft_binary(cursor, &text[..size]);
                cursor = drafted.draft_float(cursor, size as f64);
                appended.put(number);
                appended.binary(&text[..size], size);
                appended.float(size as f64);
            }
            // A reference is drafted only where the memory is touched and the cursor has enough left.
            cursor = drafted.append(cursor, |block| block.bytes.extend(&[])).less(-10_000);
            let (node, numbers) = (&text[..lead.min(SHORT_BINARY)], [7, u32::MAX, 9, 0, 1 << 20]);
            cursor = drafted.draft_reference(cursor, node, 5, &numbers).unwrap().less(10_000);
            let mut reference = Vec::new();
            write_id(IdKind::Reference, |out| out.extend(node), 5, &numbers, &mut reference);
            appended.external(&reference);
            assert_eq!(cursor.left(), 1000 - appended.size() as isize);
            drafted.commit(cursor);
            assert_eq!(drafted.fragment(), appended.fragment());
        }
    }
}
