//! Reads the binaries that lie off the heap, or are a part of another, without the NIF API.
//!
//! `enif_inspect_binary` pins a binary that is being appended to, so that the next append copies all of
//! it, and it copies one that is not byte-aligned. Both would make a trace's cost grow with the binary.
//!
//! As in `heap`, the layout is compared with the API on samples at load, and is not used unless it agrees.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{ptr, slice};

use super::layout::{KIND_BITS, address, word};
use super::learnt::{Learnt, NEVER};
use super::{Boxed, Env, Term};

/// From OTP 27 on: a base address with two bits of flags, the start and the end in bits, and a handle.
pub(super) static SLICE: Learnt = Learnt::new("slice");
/// A handle's first word is the address of a block, whose bytes begin this far into it.
static BLOCK_HEAD: AtomicU64 = AtomicU64::new(0);
const MAX_BLOCK_HEAD: u64 = 64;
/// Before that: a size, an offset, the bits beyond each of those, and the original binary.
pub(super) static PART: Learnt = Learnt::new("part");
/// Such an original, unless it lies on the heap: its size, two other words, and the address of its bytes.
static ORIGINAL: AtomicU64 = AtomicU64::new(NEVER);
const FLAGS: u64 = 0x3;
/// The binary is or was being appended to. Its block can have moved, which leaves the base address stale.
const VOLATILE: u64 = 0x2;
/// The samples are parts of one binary, from this byte on, with so many whole bytes.
const SAMPLE_OFFSET: usize = 7;
const SAMPLE_BYTES: usize = 300;

/// The bits of a binary or a bitstring.
#[derive(Clone, Copy)]
pub struct Bits<'a> {
    /// All bytes that have any of them.
    bytes: &'a [u8],
    /// How many bits of the first byte come before them.
    skipped: u32,
    count: usize,
}

impl<'a> Bits<'a> {
    /// `None` for a bitstring that is no binary.
    pub fn size(self) -> Option<usize> {
        self.count.is_multiple_of(8).then_some(self.count / 8)
    }

    /// The bytes of a binary that begins where a byte does.
    pub fn aligned(self) -> Option<&'a [u8]> {
        (self.skipped == 0 && self.size().is_some()).then_some(self.bytes)
    }

    /// The bytes of a binary that does not.
    pub fn shifted(self) -> impl ExactSizeIterator<Item = u8> {
        let shift =
            move |pair: &[u8]| (u16::from_be_bytes([pair[0], pair[1]]) << self.skipped >> 8) as u8;
        self.bytes.windows(2).map(shift)
    }
}

/// Where bits are, before anything is read there.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Place {
    first_byte: usize,
    skipped: u32,
    count: usize,
}

impl Place {
    /// # Safety
    /// The place is that of a live term, whose bytes nothing changes or moves during `'a`.
    unsafe fn read<'a>(self) -> Bits<'a> {
        let Place { first_byte, skipped, count } = self;
        let bytes = match count {
            0 => &[][..],
            // SAFETY: the caller's promise, and these are the bytes that the bits reach into.
            _ => unsafe {
                let length = (skipped as usize + count).div_ceil(8);
                slice::from_raw_parts(ptr::with_exposed_provenance(first_byte), length)
            },
        };
        Bits { bytes, skipped, count }
    }
}

/// # Safety
/// The term is a slice.
#[inline(always)]
unsafe fn block_address(term: Term) -> u64 {
    // SAFETY: the caller's promise, and a handle has a word after its header.
    unsafe { word(word(term, 4), 1) }.bits()
}

/// # Safety
/// The term is boxed, and has three words after its header. If it is flagged as volatile, it is a slice.
#[inline(always)]
unsafe fn slice_place(term: Term) -> Place {
    // SAFETY: the caller's promise.
    let [base, start, end] = [1, 2, 3].map(|index| unsafe { word(term, index) }.bits());
    let base = match base & VOLATILE {
        0 => base & !FLAGS,
        // SAFETY: the caller's promise.
        _ => unsafe { block_address(term) }.wrapping_add(BLOCK_HEAD.load(Relaxed)),
    };
    let first_byte = base.wrapping_add(start / 8) as usize;
    Place { first_byte, skipped: (start % 8) as u32, count: end.wrapping_sub(start) as usize }
}

/// # Safety
/// The term is boxed, and has four words after its header.
#[inline(always)]
unsafe fn original_place(term: Term) -> Place {
    // SAFETY: the caller's promise.
    let [size, bytes] = [1, 4].map(|index| unsafe { word(term, index) }.bits() as usize);
    Place { first_byte: bytes, skipped: 0, count: size.wrapping_mul(8) }
}

/// # Safety
/// The term is boxed, and has three words after its header.
#[inline(always)]
unsafe fn part_place(term: Term, original_bytes: usize) -> Place {
    // SAFETY: the caller's promise.
    let [size, offset, bits] = [1, 2, 3].map(|index| unsafe { word(term, index) }.bits() as usize);
    let [more, skipped, ..] = bits.to_ne_bytes();
    let count = size.wrapping_mul(8).wrapping_add(more.into());
    Place { first_byte: original_bytes.wrapping_add(offset), skipped: skipped.into(), count }
}

impl<'a> Env<'a> {
    /// `None` for any other term, and where the layout is not known.
    #[inline]
    pub fn off_heap_bits(self, term: Term<'a>) -> Option<Bits<'a>> {
        let header = self.header(term)?;
        // SAFETY: `learn` has checked the layout of the terms with each of these headers, and a part's
        // last word is its original. Only a binary's own process appends to it or collects it, and that
        // process is in this call, or has pinned the binary by sending it.
        unsafe {
            let place = if SLICE.is(header) {
                slice_place(term)
            } else if PART.is(header) {
                let original = word(term, 4);
                let bytes = match self.header(original)? == ORIGINAL.load(Relaxed) {
                    true => original_place(original).first_byte,
                    false => self.small_binary(original)?.as_ptr().expose_provenance(),
                };
                part_place(term, bytes)
            } else if PART.is_in_use() && header == ORIGINAL.load(Relaxed) {
                original_place(term)
            } else {
                return None;
            };
            Some(place.read())
        }
    }
}

/// The samples are a big binary, and three parts of it: a binary, one that begins three bits later, and a
/// bitstring that ends five bits later. It only compares addresses and sizes, and reads none of their bytes.
pub(super) fn learn<'a>(env: Env<'a>, samples: &[Term<'a>]) {
    let &[whole, part, shifted, longer] = samples else { return };
    let Boxed::Binary(bytes) = env.boxed(whole) else { return };
    let first_byte = bytes.as_ptr().addr();
    let of_whole = Place { first_byte, skipped: 0, count: 8 * bytes.len() };
    let of_part =
        Place { first_byte: first_byte + SAMPLE_OFFSET, skipped: 0, count: 8 * SAMPLE_BYTES };
    let parts = [
        (part, of_part),
        (shifted, Place { skipped: 3, ..of_part }),
        (longer, Place { count: of_part.count + 5, ..of_part }),
    ];
    let is_like =
        |term: Term<'a>, model: u64| env.header(term) == Some(model) && model >> KIND_BITS >= 3;

    SLICE.learn(env.header(part), |model| {
        let mut all = parts.into_iter().chain([(whole, of_whole)]);
        // SAFETY: the header says that there are four such words, and none of the terms is volatile. The
        // handle is followed only once the rest has agreed, and its own header has a word after it.
        unsafe {
            let is_plain = |term| is_like(term, model) && word(term, 1).bits() & VOLATILE == 0;
            model >> KIND_BITS >= 4
                && all.all(|(term, place)| is_plain(term) && slice_place(term) == place)
                && env.header(word(whole, 4)).is_some_and(|handle| handle >> KIND_BITS >= 1)
                && {
                    let head = (first_byte as u64).wrapping_sub(block_address(whole));
                    BLOCK_HEAD.store(head, Relaxed);
                    head <= MAX_BLOCK_HEAD
                }
        }
    });
    PART.learn(env.header(part), |model| {
        let original = env.header(whole).filter(|&own| own != model && own >> KIND_BITS >= 4);
        // SAFETY: the headers say that there are such words. That of a part does not count its last, the
        // original, which is read only once the others have agreed.
        let holds = unsafe {
            original.is_some()
                && original_place(whole) == of_whole
                && parts.into_iter().all(|(term, place)| {
                    is_like(term, model)
                        && part_place(term, first_byte) == place
                        && address(word(term, 4)) == address(whole)
                })
        };
        ORIGINAL.store(original.filter(|_| holds).unwrap_or(NEVER), Relaxed);
        holds
    });
}
