//! Writes many small terms quickly.
//!
//! Appending to the block loads and stores its size for every term, and that is most of what a small
//! one costs. So these are drafted beyond the block's end, at a place that the caller keeps in a
//! register, and the block takes them in all at once.

use super::BlockWriter;
use crate::bytes::short_tagged;
use crate::code::Code;
use crate::external::REFERENCE;
use crate::wire::tag;

/// A longer binary goes straight to the block.
const SHORT_BINARY: usize = 64;

/// The end of the draft, and the size that its holder may take the block to. Nothing else may be written to
/// the block until [`BlockWriter::commit`] has taken the draft.
#[derive(Clone, Copy)]
#[must_use]
pub struct Pen {
    at: u32,
    limit: isize,
}

impl Pen {
    /// The bytes that are left. It is the holder who keeps to that, and it can be below zero.
    #[inline(always)]
    pub fn left(self) -> isize {
        self.limit - self.at as isize
    }

    /// With so many bytes less, or more if the number is below zero.
    #[inline(always)]
    pub fn less(self, bytes: isize) -> Self {
        Pen { limit: self.limit - bytes, ..self }
    }

    #[inline(always)]
    fn after(self, bytes: usize) -> Self {
        Pen { at: self.at + bytes as u32, ..self }
    }
}

impl BlockWriter {
    /// Begins a draft, which may take the block up to the size `limit`.
    #[inline(always)]
    pub fn pen(&self, limit: isize) -> Pen {
        Pen { at: self.size() as u32, limit }
    }

    /// Takes the draft into the block, and gives the limit that the pen has by now.
    #[inline(always)]
    pub fn commit(&mut self, pen: Pen) -> isize {
        self.bytes.set_size(pen.at as usize);
        pen.limit
    }

    /// Drafts a term, or its beginning.
    #[inline(always)]
    pub fn draft(&mut self, pen: Pen, code: Code) -> Pen {
        let Some(number) = code.number else {
            let Some([first]) = self.bytes.room(pen.at) else {
                return self.append_byte(pen, code.tag);
            };
            *first = code.tag;
            return pen.after(1);
        };
        match (short_tagged(Some(code.tag), number), self.bytes.room(pen.at)) {
            (Some((bytes, count)), Some(room)) => {
                *room = bytes.to_le_bytes();
                pen.after(count)
            }
            _ => self.append_tagged(pen, code.tag, number),
        }
    }

    // These two take their arguments in registers, which a closure would not.

    #[cold]
    fn append_byte(&mut self, pen: Pen, tag: u8) -> Pen {
        self.append(pen, |block| block.bytes.push([tag]))
    }

    #[inline(never)]
    fn append_tagged(&mut self, pen: Pen, tag: u8, number: u64) -> Pen {
        self.append(pen, |block| block.put(Code::tagged(tag, number)))
    }

    /// Drafts a float.
    #[inline(always)]
    pub fn draft_float(&mut self, pen: Pen, value: f64) -> Pen {
        let Some([first, rest @ ..]) = self.bytes.room::<9>(pen.at) else {
            return self.append(pen, move |block| block.float(value));
        };
        (*first, *rest) = (tag::FLOAT, value.to_le_bytes());
        pen.after(9)
    }

    /// Drafts a whole binary.
    #[inline(always)]
    pub fn draft_binary(&mut self, pen: Pen, bytes: &[u8]) -> Pen {
        match self.bytes.room::<{ 2 + SHORT_BINARY }>(pen.at) {
            Some([first, size, rest @ ..]) if bytes.len() <= SHORT_BINARY => {
                (*first, *size) = (tag::BINARY, bytes.len() as u8);
                copy_short(bytes, rest);
                pen.after(2 + bytes.len())
            }
            _ => self.append(pen, move |block| block.binary(bytes, bytes.len())),
        }
    }

    /// Drafts a reference, as [`Self::external`] would have it. `node` is the external format of its
    /// node's name. `None` if the block or the pen has no room for it at hand.
    #[inline(always)]
    pub fn draft_reference(
        &mut self,
        pen: Pen,
        node: &[u8],
        creation: u32,
        numbers: &[u32],
    ) -> Option<Pen> {
        let size = 3 + node.len() + 4 * (1 + numbers.len());
        if node.len() > SHORT_BINARY || numbers.len() > 5 || size as isize > pen.left() {
            return None;
        }
        let (head, rest) = self.bytes.room::<{ 5 + SHORT_BINARY + 24 }>(pen.at)?.split_at_mut(5);
        head.copy_from_slice(&[tag::EXTERNAL, size as u8, REFERENCE, 0, numbers.len() as u8]);
        copy_short(node, rest.first_chunk_mut()?);
        let (first, places) = rest[node.len()..].as_chunks_mut().0.split_first_mut()?;
        *first = creation.to_be_bytes();
        for (place, number) in places[..5].iter_mut().zip(numbers) {
            *place = number.to_be_bytes();
        }
        Some(pen.after(2 + size))
    }

    /// Commits the draft, and has `write` go on in the block at the pen's expense.
    #[cold]
    #[inline(never)]
    pub fn append(&mut self, pen: Pen, write: impl FnOnce(&mut Self)) -> Pen {
        let limit = self.commit(pen);
        write(self);
        self.pen(limit)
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
    use crate::external::write_id;
    use crate::{IdKind, Shape};

    fn block() -> BlockWriter {
        BlockWriter::new(Shape { bytes: 1 << 16, term_bytes: 0, event_symbols: 0 }).unwrap()
    }

    #[test]
    fn drafting_gives_the_bytes_of_appending_wherever_the_touched_memory_ends() {
        let text = Vec::from_iter(1..=100);
        for lead in 0..80 {
            let (mut drafted, mut appended, mut pen) = (block(), block(), block().pen(1000));
            for _ in 0..lead {
                pen = drafted.draft(pen, Code::NIL);
                appended.put(Code::NIL);
            }
            for size in 0..text.len() {
                let number = Code::integer((1 << (size % 63)) - 2);
                pen = drafted.draft(pen, number);
                pen = drafted.draft_binary(pen, &text[..size]);
                pen = drafted.draft_float(pen, size as f64);
                appended.put(number);
                appended.binary(&text[..size], size);
                appended.float(size as f64);
            }
            // A reference is drafted only where the memory is touched and the pen has enough left.
            pen = drafted.append(pen, |block| block.bytes.extend(&[])).less(-10_000);
            let (node, numbers) = (&text[..lead.min(SHORT_BINARY)], [7, u32::MAX, 9, 0, 1 << 20]);
            pen = drafted.draft_reference(pen, node, 5, &numbers).unwrap().less(10_000);
            let mut reference = Vec::new();
            write_id(IdKind::Reference, |out| out.extend(node), 5, &numbers, &mut reference);
            appended.external(&reference);
            assert_eq!(pen.left(), 1000 - appended.size() as isize);
            drafted.commit(pen);
            assert_eq!(drafted.fragment(), appended.fragment());
        }
    }
}
