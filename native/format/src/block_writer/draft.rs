//! Writes many small terms quickly.
//!
//! Appending to the block loads and stores its length for every byte, and that is most of what a
//! small term costs. So these go to a short draft, at a place that the caller keeps in a register,
//! and reach the block some hundreds of bytes at a time.

use super::BlockWriter;
use crate::bytes::short_tagged;
use crate::code::Code;
use crate::external::REFERENCE;
use crate::wire::tag;

pub(super) const DRAFT_BYTES: usize = 512;
/// Up to this size, it is quicker to copy all of these bytes and take the rest back.
const SHORT_DRAFT: usize = 48;
/// A longer binary goes straight to the block.
const SHORT_BINARY: usize = 64;

/// The place in the draft, and the room that its holder has left. Nothing else may be written to
/// the block until [`BlockWriter::commit`] has taken the draft.
#[derive(Clone, Copy)]
#[must_use]
pub struct Pen {
    at: usize,
    limit: isize,
}

impl Pen {
    /// At the start of an empty draft, with so many bytes left.
    #[inline(always)]
    pub fn new(left: isize) -> Self {
        Pen { at: 0, limit: left }
    }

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
}

impl BlockWriter {
    /// Moves the draft to the block, and gives a pen for an empty one.
    #[inline(always)]
    pub fn commit(&mut self, pen: Pen) -> Pen {
        if pen.at <= SHORT_DRAFT {
            let size = self.size() + pen.at;
            self.bytes.extend_from_slice(&self.draft[..SHORT_DRAFT]);
            self.bytes.truncate(size);
        } else {
            self.bytes.extend_from_slice(&self.draft[..pen.at]);
        }
        Pen::new(pen.left())
    }

    /// Drafts a term, or its beginning.
    #[inline(always)]
    pub fn draft(&mut self, pen: Pen, code: Code) -> Pen {
        let Some(number) = code.number else {
            let Some([first]) = self.room(pen) else { return self.append_byte(pen, code.tag) };
            *first = code.tag;
            return Pen { at: pen.at + 1, ..pen };
        };
        match (short_tagged(Some(code.tag), number), self.room(pen)) {
            (Some((bytes, count)), Some(room)) => {
                *room = bytes.to_le_bytes();
                Pen { at: pen.at + count, ..pen }
            }
            _ => self.append_tagged(pen, code.tag, number),
        }
    }

    // These two take their arguments in registers, which a closure would not.

    #[cold]
    fn append_byte(&mut self, pen: Pen, tag: u8) -> Pen {
        self.append(pen, |block| block.bytes.push(tag))
    }

    #[inline(never)]
    fn append_tagged(&mut self, pen: Pen, tag: u8, number: u64) -> Pen {
        self.append(pen, |block| block.put(Code::tagged(tag, number)))
    }

    /// Drafts a float.
    #[inline(always)]
    pub fn draft_float(&mut self, pen: Pen, value: f64) -> Pen {
        let Some([first, rest @ ..]) = self.room::<9>(pen) else {
            return self.append(pen, move |block| block.float(value));
        };
        (*first, *rest) = (tag::FLOAT, value.to_le_bytes());
        Pen { at: pen.at + 9, ..pen }
    }

    /// Drafts a whole binary.
    #[inline(always)]
    pub fn draft_binary(&mut self, pen: Pen, bytes: &[u8]) -> Pen {
        match self.room::<{ 2 + SHORT_BINARY }>(pen) {
            Some([first, size, rest @ ..]) if bytes.len() <= SHORT_BINARY => {
                (*first, *size) = (tag::BINARY, bytes.len() as u8);
                copy_short(bytes, rest);
                Pen { at: pen.at + 2 + bytes.len(), ..pen }
            }
            _ => self.append(pen, move |block| block.binary(bytes, bytes.len())),
        }
    }

    /// Drafts a reference, as [`Self::external`] would have it. `node` is the external format of its
    /// node's name. `None` if that is too long for the room that the draft or the pen has left.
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
        let (head, rest) = self.room::<{ 5 + SHORT_BINARY + 24 }>(pen)?.split_at_mut(5);
        head.copy_from_slice(&[tag::EXTERNAL, size as u8, REFERENCE, 0, numbers.len() as u8]);
        copy_short(node, rest.first_chunk_mut()?);
        let (places, _) = rest[node.len()..].as_chunks_mut();
        for (place, number) in places.iter_mut().zip([creation].iter().chain(numbers)) {
            *place = number.to_be_bytes();
        }
        Some(Pen { at: pen.at + 2 + size, ..pen })
    }

    #[inline(always)]
    fn room<const BYTES: usize>(&mut self, pen: Pen) -> Option<&mut [u8; BYTES]> {
        (pen.at <= DRAFT_BYTES - BYTES).then(|| self.draft[pen.at..].first_chunk_mut())?
    }

    /// Commits the draft, and has `write` go on in the block at the pen's expense.
    #[cold]
    #[inline(never)]
    pub fn append(&mut self, pen: Pen, write: impl FnOnce(&mut Self)) -> Pen {
        let (pen, before) = (self.commit(pen), self.size());
        write(self);
        pen.less((self.size() - before) as isize)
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
    fn drafting_gives_the_bytes_of_appending_wherever_the_draft_fills_up() {
        let text = Vec::from_iter(1..=100);
        for lead in 0..80 {
            let (mut drafted, mut appended, mut pen) = (block(), block(), Pen::new(1000));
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
            pen = drafted.commit(pen).less(-10_000);
            let (node, numbers) = (&text[..lead.min(SHORT_BINARY)], [7, u32::MAX, 9, 0, 1 << 20]);
            pen = drafted.draft_reference(pen, node, 5, &numbers).unwrap().less(10_000);
            let mut reference = Vec::new();
            write_id(IdKind::Reference, |out| out.extend(node), 5, &numbers, &mut reference);
            appended.external(&reference);
            assert_eq!(drafted.commit(pen).left(), 1000 - appended.size() as isize);
            assert_eq!(drafted.fragment(), appended.fragment());
        }
    }
}
