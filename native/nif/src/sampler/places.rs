//! What an address in the JIT's code stands for, which is read from the code around it.
//!
//! The words that name a function here only look like atoms. `feed` checks that they are, before
//! anything makes a term of them.

use std::time::Instant;

use ferrotrace_format::{FunctionKey, Word};
use rustc_hash::FxHashMap;

use super::code::{CodeMap, Library};
use super::frame::{self, ReturnAddress};
use super::memory::{self, WORD, Window};
use crate::term::tags;

/// The caches are emptied when they reach this size.
const MAX_CACHED: usize = 20_000;
/// The start of a function is searched for over at most this many bytes of its code.
const MAX_FUNCTION_BYTES: usize = 4 << 20;
/// Before a function's code stand a call instruction, a pointer, and the three words of its name.
const HEADER_WORDS: usize = 5;
const CALL_OPCODE: u8 = 0xe8;
/// The JIT loads a BIF's address within this many bytes of the end of the call.
const BIF_CALL_BYTES: usize = 26;
/// How far ahead a function's code is followed, to find its return address.
const LOOKAHEAD_BYTES: usize = 8192;

#[derive(Clone, Copy)]
pub struct Place {
    pub function: FunctionKey,
    /// The address of the function's name.
    header: usize,
    /// Since when the function is known to be there.
    pub since: Instant,
    /// The BIF that the code just before this place calls.
    pub bif: Option<FunctionKey>,
    /// Where the function has its own return address when it is here, if the code tells.
    pub return_address: Option<ReturnAddress>,
    /// Whether this is a stub that leads to one of the JIT's helpers. Stubs follow a module's last
    /// function, and are no part of it.
    pub is_stub: bool,
}

#[derive(Default)]
pub struct Places {
    /// The JIT's shared helpers are in no function.
    known: FxHashMap<usize, Option<Place>>,
    /// By the address of a function's name.
    headers: FxHashMap<usize, (FunctionKey, Instant)>,
    /// The same addresses, with what was read there in this round.
    confirmed: FxHashMap<usize, Option<FunctionKey>>,
    /// By the address of their native code.
    bifs: FxHashMap<usize, FunctionKey>,
}

pub fn function([module, name, arity]: [usize; 3]) -> Option<FunctionKey> {
    let (module, name) = (module as Word, name as Word);
    tags::atom_index(module).and(tags::atom_index(name))?;
    Some(FunctionKey { module, name, arity: arity.try_into().ok()? })
}

/// The VM has a table of its BIFs among its variables. An entry starts with the name, whose arity
/// fills only half a word, and the address.
fn find_bifs(vm: &Library, code: &CodeMap) -> FxHashMap<usize, FunctionKey> {
    let mut bifs = FxHashMap::default();
    for range in &vm.data {
        let mut words = vec![0; range.len() / WORD];
        for entry in memory::read_words(range.start.next_multiple_of(WORD), &mut words).windows(4) {
            if let Some(name) = function([entry[0], entry[1], entry[2] as u32 as usize])
                && code.library(entry[3]).is_some()
            {
                bifs.entry(entry[3]).or_insert(name);
            }
        }
    }
    bifs
}

/// Searches back for the header of the function that holds this address.
fn find_function(address: usize, code: &CodeMap) -> Option<(FunctionKey, usize)> {
    let word_start = address / WORD * WORD;
    let floor =
        code.region(address)?.range.start.max(word_start.saturating_sub(MAX_FUNCTION_BYTES));
    let (mut memory, mut header) = (Window::new(), [0; HEADER_WORDS]);
    for start in (floor..word_start + WORD * HEADER_WORDS).step_by(WORD).rev() {
        header.rotate_right(1);
        header[0] = memory.word(start).unwrap_or(0);
        let [instruction, _, module, name, arity] = header;
        if let Some(found) = function([module, name, arity])
            && instruction as u8 == CALL_OPCODE
        {
            // The frames of tracing hold pointers to headers, which are no return addresses.
            let is_in_code = address >= start + WORD * HEADER_WORDS;
            return is_in_code.then_some((found, start + 2 * WORD));
        }
    }
    None
}

/// `ahead` is the code from `address` on. Gives all of its length if no other function begins in it.
fn bytes_to_next_function(address: usize, ahead: &[u8]) -> usize {
    let (words, _) = ahead[address.next_multiple_of(WORD) - address..].as_chunks();
    let mut names = words.windows(3).map(|name| [name[0], name[1], name[2]]);
    let next = names.position(|name| function(name.map(usize::from_ne_bytes)).is_some());
    next.map_or(ahead.len(), |index| WORD * index)
}

/// A function's code begins right after its name.
fn is_function_start(address: usize) -> bool {
    memory::words(address.wrapping_sub(3 * WORD)).and_then(function).is_some()
}

fn is_stub(address: usize, instructions: &[u8], code: &CodeMap) -> bool {
    let (length, distance) = match *instructions {
        // jmp [rip + offset]
        [0xff, 0x25, ..] => return true,
        // jmp distance, perhaps with a prefix that pads it
        [0xe9, a, b, c, d, ..] => (5, [a, b, c, d]),
        [0x40, 0xe9, a, b, c, d, ..] => (6, [a, b, c, d]),
        _ => return false,
    };
    let target = (address + length).wrapping_add_signed(i32::from_le_bytes(distance) as isize);
    !code.is_jit(target) || find_function(target, code).is_none()
}

impl Places {
    /// Call this before each batch of samples. The memory of purged code is used again.
    pub fn begin_round(&mut self, was_code_purged: bool) {
        self.confirmed.clear();
        if was_code_purged || self.known.len() > MAX_CACHED {
            self.known.clear();
        }
        if self.headers.len() > MAX_CACHED {
            self.headers.clear();
        }
    }

    pub fn get(&mut self, address: usize, code: &CodeMap) -> Option<Place> {
        if let Some(&known) = self.known.get(&address)
            && known.is_none_or(|place| self.name_at(place.header) == Some(place.function))
        {
            return known;
        }
        let place = self.read(address, code);
        self.known.insert(address, place);
        place
    }

    fn read(&mut self, address: usize, code: &CodeMap) -> Option<Place> {
        let (function, header) = find_function(address, code)?;
        let seen = self.headers.entry(header).or_insert((function, Instant::now()));
        if seen.0 != function {
            *seen = (function, Instant::now());
        }
        let mut ahead = [0; LOOKAHEAD_BYTES];
        memory::read_some(address, &mut ahead);
        let own_code = &ahead[..bytes_to_next_function(address, &ahead)];
        Some(Place {
            function,
            header,
            since: seen.1,
            bif: self.bif_before(address, code),
            return_address: frame::return_address(address, own_code, is_function_start),
            is_stub: is_stub(address, &ahead, code),
        })
    }

    fn name_at(&mut self, address: usize) -> Option<FunctionKey> {
        *self.confirmed.entry(address).or_insert_with(|| function(memory::words(address)?))
    }

    /// A BIF leaves no frame. But its address is in the instructions that call it, as eight bytes,
    /// or as four where the VM is loaded low.
    fn bif_before(&mut self, address: usize, code: &CodeMap) -> Option<FunctionKey> {
        if self.bifs.is_empty() {
            self.bifs =
                find_bifs(code.library(rustler::sys::enif_alloc_env as *const () as usize)?, code);
        }
        let bytes = memory::bytes(address.checked_sub(BIF_CALL_BYTES)?, BIF_CALL_BYTES)?;
        bytes.windows(WORD).rev().find_map(|operand| {
            let operand = usize::from_le_bytes(operand.try_into().ok()?);
            self.bifs.get(&operand).or(self.bifs.get(&(operand as u32 as usize))).copied()
        })
    }
}
