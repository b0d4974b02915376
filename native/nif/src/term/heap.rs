//! Reads small maps, floats, small binaries and references straight from the heap, and tells which
//! closures have the same code. The NIF API takes several times as long for each.
//!
//! The layouts are not promised. So each is compared with the API on samples at load, and a kind
//! that does not agree goes on through the API. Until then no header matches, as none is all ones.

use std::slice;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use ferrotrace_format::{Term as Recorded, external};

use super::layout::{KIND_BITS, address, word};
use super::learnt::{Learnt, NEVER};
use super::off_heap::{self, PART, SLICE};
use super::{Boxed, Env, Term};

const KIND: u64 = (1 << KIND_BITS) - 1;
/// A reference's numbers follow these 32 bits. Where a resource's reference has a pointer, they cannot be.
const REFERENCE_MARK: u32 = u32::MAX;

static MAP: Learnt = Learnt::new("map");
static FLOAT: Learnt = Learnt::new("float");
static BINARY: Learnt = Learnt::new("binary");
static REFERENCE: Learnt = Learnt::new("reference");
static ALIAS: Learnt = Learnt::new("alias");
static FUN: Learnt = Learnt::new("fun");
/// From OTP 27 on a binary's size is in bits, and this is three.
static SIZE_SHIFT: AtomicU32 = AtomicU32::new(0);
const REFERENCE_NUMBERS: usize = 3;
/// From OTP 26 on an alias has two more.
static ALIAS_NUMBERS: AtomicUsize = AtomicUsize::new(0);

/// A term as the heap has it.
pub enum Direct<'a> {
    /// Its keys and its values.
    Map(&'a [Term<'a>], &'a [Term<'a>]),
    Float(f64),
    /// The numbers of one of this node's references, in the order of the external format.
    Reference(&'a [u32]),
    /// A number that all funs with the same code have, for as long as that code is loaded.
    Fun(u64),
    Unknown,
}

/// # Safety
/// The term is a map with its size, a tuple of its keys, and its values after its header.
#[inline(always)]
unsafe fn map<'a>(env: Env<'a>, term: Term<'a>) -> Option<(&'a [Term<'a>], &'a [Term<'a>])> {
    // SAFETY: the caller's promise, and there are as many values as keys.
    unsafe {
        let keys = env.tuple(word(term, 2))?;
        Some((keys, slice::from_raw_parts(address(term).add(3), keys.len())))
    }
}

/// `None` for a bitstring.
///
/// # Safety
/// The term has its size, in units that `shift` makes bytes of, and then its bytes after its header.
#[inline(always)]
unsafe fn binary<'a>(term: Term<'a>, shift: u32) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise. A binary on the heap does not move or change during a NIF call.
    unsafe {
        let size = word(term, 1).bits() as usize;
        (size.trailing_zeros() >= shift)
            .then(|| slice::from_raw_parts(address(term).add(2).cast(), size >> shift))
    }
}

/// # Safety
/// The term is boxed, and has room for a mark and `count` numbers after its header.
#[inline(always)]
unsafe fn reference<'a>(term: Term<'a>, count: usize) -> Option<&'a [u32]> {
    // SAFETY: the caller's promise.
    let numbers = unsafe { slice::from_raw_parts(address(term).add(1).cast::<u32>(), 1 + count) };
    numbers.strip_prefix(&[REFERENCE_MARK])
}

impl<'a> Env<'a> {
    /// The keys and values of a map that is small enough to have them in rows.
    #[inline(always)]
    pub fn small_map(self, term: Term<'a>) -> Option<(&'a [Term<'a>], &'a [Term<'a>])> {
        // SAFETY: `learn` has checked the layout of the maps with this header.
        self.header(term).filter(|&header| MAP.is(header)).and_then(|_| unsafe { map(self, term) })
    }

    /// The bytes of a binary that is small enough to lie on the heap.
    #[inline(always)]
    pub fn small_binary(self, term: Term<'a>) -> Option<&'a [u8]> {
        self.header(term).filter(|&header| BINARY.is(header & KIND))?;
        // SAFETY: `learn` has checked the layout of the terms of this kind, and found this shift.
        unsafe { binary(term, SIZE_SHIFT.load(Relaxed)) }
    }

    /// Whether a pid, port or reference is known to be of another node, or of an earlier run of this
    /// one. This node's own pids and ports are not on the heap.
    pub fn is_foreign(self, identifier: Term<'a>) -> bool {
        let (Some(header), local) = (self.header(identifier), REFERENCE.learnt.load(Relaxed))
        else {
            return false;
        };
        !self.is_reference(identifier) || local != NEVER && header & KIND != local & KIND
    }

    #[inline(always)]
    pub fn direct(self, term: Term<'a>) -> Direct<'a> {
        let Some(header) = self.header(term) else { return Direct::Unknown };
        // SAFETY: `learn` has checked the layout of the terms with each of these headers. A resource's
        // reference can have one of them too, but then it is as long, and lacks the mark. Every kind
        // of fun has a word beside its header.
        let direct = unsafe {
            match header {
                _ if MAP.is(header) => {
                    map(self, term).map(|(keys, values)| Direct::Map(keys, values))
                }
                _ if FLOAT.is(header) => Some(Direct::Float(f64::from_bits(word(term, 1).bits()))),
                _ if REFERENCE.is(header) => {
                    reference(term, REFERENCE_NUMBERS).map(Direct::Reference)
                }
                _ if ALIAS.is(header) => {
                    reference(term, ALIAS_NUMBERS.load(Relaxed)).map(Direct::Reference)
                }
                _ if FUN.is(header & KIND) => Some(Direct::Fun(word(term, 1).bits())),
                _ => None,
            }
        };
        direct.unwrap_or(Direct::Unknown)
    }
}

/// What `ferrotrace_tracer` gives to learn from. The first of each kind is its model.
pub struct Samples<'a> {
    /// Small and big ones.
    pub maps: Vec<Term<'a>>,
    pub floats: Vec<Term<'a>>,
    /// Small and big ones, and a bitstring.
    pub binaries: Vec<Term<'a>>,
    /// The second is an alias, and a resource's reference is among the rest.
    pub references: Vec<Term<'a>>,
    /// The second has the code of the first, and the others have not.
    pub funs: Vec<Term<'a>>,
    /// See [`off_heap::learn`].
    pub parts: Vec<Term<'a>>,
}

/// Call it on a normal scheduler, once the layout of tuples is known to hold.
pub fn learn<'a>(env: Env<'a>, samples: &Samples<'a>) {
    let header = |terms: &[Term<'a>], index: usize| env.header(*terms.get(index)?);
    let like = |terms: &[Term<'a>], mask: u64, model: u64| {
        Vec::from_iter(
            terms
                .iter()
                .copied()
                .filter(|&term| env.header(term).is_some_and(|own| own & mask == model)),
        )
    };
    // But for maps and funs, a header has the number of the words that follow it.
    let has_words = |term: Term<'a>, count: usize| {
        env.header(term).is_some_and(|own| (own >> KIND_BITS) as usize >= count)
    };

    MAP.learn(header(&samples.maps, 0), |model| {
        like(&samples.maps, NEVER, model).into_iter().all(|term| map_holds(env, term))
    });
    FLOAT.learn(header(&samples.floats, 0), |model| {
        like(&samples.floats, NEVER, model).into_iter().all(|term| {
            // SAFETY: the header says that there is such a word.
            has_words(term, 1) && matches!(env.boxed(term), Boxed::Float(value) if value.to_bits() == unsafe { word(term, 1) }.bits())
        })
    });
    BINARY.learn(header(&samples.binaries, 0).map(|model| model & KIND), |model| {
        let small = like(&samples.binaries, KIND, model);
        let holds = |&shift: &u32| {
            small.iter().all(|&term| has_words(term, 1) && binary_holds(env, term, shift))
        };
        [0, 3].into_iter().find(holds).inspect(|&shift| SIZE_SHIFT.store(shift, Relaxed)).is_some()
    });
    let references_hold = |model: u64, count: usize| {
        let alike = like(&samples.references, NEVER, model);
        let holds = |&term: &Term<'a>| {
            has_words(term, (1 + count).div_ceil(2)) && reference_holds(env, term, count)
        };
        // SAFETY: by then `holds` has seen that each has room for the mark and the numbers.
        let is_marked = |&term: &Term<'a>| unsafe { reference(term, count) }.is_some();
        alike.iter().all(holds) && alike.first().is_some_and(is_marked)
    };
    REFERENCE
        .learn(header(&samples.references, 0), |model| references_hold(model, REFERENCE_NUMBERS));
    ALIAS.learn(header(&samples.references, 1), |model| {
        let count = [5, REFERENCE_NUMBERS].into_iter().find(|&count| references_hold(model, count));
        count.inspect(|&count| ALIAS_NUMBERS.store(count, Relaxed)).is_some()
    });
    off_heap::learn(env, &samples.parts);
    FUN.learn(header(&samples.funs, 0).map(|model| model & KIND), |model| {
        // SAFETY: a fun has to say what its code is, so it has a word beside its header.
        let codes = Vec::from_iter(like(&samples.funs, KIND, model).into_iter().map(|term| unsafe { word(term, 1) }));
        matches!(&codes[..], [first, second, others @ ..] if first == second && !others.is_empty() && !others.contains(first))
    });
}

/// It follows the pointer to the keys only once the size and the values are where they should be.
fn map_holds<'a>(env: Env<'a>, term: Term<'a>) -> bool {
    let (mut keys, mut values) = (Vec::new(), Vec::new());
    env.pairs(term, |key, value| {
        keys.push(key);
        values.push(value);
        true
    });
    // SAFETY: a map has a word beside its header. Each later read is in a layout that has held so far.
    unsafe {
        word(term, 1).bits() == keys.len() as u64
            && values.iter().enumerate().all(|(index, &value)| word(term, 3 + index) == value)
            && map(env, term) == Some((&keys[..], &values[..]))
    }
}

/// It only compares addresses and sizes, and reads no byte.
fn binary_holds<'a>(env: Env<'a>, term: Term<'a>, shift: u32) -> bool {
    // SAFETY: the caller has seen that there is such a word.
    let size = unsafe { word(term, 1) }.bits() as usize;
    match env.boxed(term) {
        Boxed::Binary(bytes) => {
            size == bytes.len() << shift
                && (bytes.is_empty() || bytes.as_ptr() == address(term).wrapping_add(2).cast())
        }
        _ => size.trailing_zeros() < shift,
    }
}

fn reference_holds<'a>(env: Env<'a>, term: Term<'a>, count: usize) -> bool {
    // SAFETY: the caller has seen that the term has room for them.
    let Some(numbers) = (unsafe { reference(term, count) }) else { return true };
    matches!(env.external(term, external::parse), Some(Ok(Recorded::Id(id))) if *id.words == *numbers)
}

/// Lets tests run both ways. Gives the kinds that are read from the heap from now on.
#[rustler::nif]
fn read_heap(is_allowed: bool) -> Vec<&'static str> {
    let kinds = [&MAP, &FLOAT, &BINARY, &REFERENCE, &ALIAS, &FUN, &SLICE, &PART];
    for kind in kinds {
        kind.in_use.store(if is_allowed { kind.learnt.load(Relaxed) } else { NEVER }, Relaxed);
    }
    kinds.into_iter().filter(|kind| kind.is_in_use()).map(|kind| kind.name).collect()
}
