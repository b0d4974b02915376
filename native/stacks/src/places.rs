//! What an address in the JIT's code stands for, which is read from the code around it.
//!
//! The words that name a function here only look like atoms. Check that they are, before making a
//! term of them.

use std::time::Instant;

use ferrotrace_format::FunctionKey;
use ferrotrace_format::records::Line;
use rustc_hash::FxHashMap;

use crate::code::{CodeMap, Library, Part};
use crate::cpu;
use crate::lines::Lines;
use crate::memory::{Memory, PageCache, WORD};
use crate::modules::{ModuleTable, NAME_OFFSET};
use crate::registers::{FarJump, ReturnAddress};
use crate::tags::function;

/// The caches are emptied when they reach this size.
const MAX_CACHED: usize = 20_000;
/// The start of a function is searched for over at most this many bytes of its code.
const MAX_FUNCTION_BYTES: usize = 4 << 20;
/// Before a function's code stand a call instruction, a pointer, and the three words of its name.
const HEADER_WORDS: usize = 5;
/// How far ahead a function's code is followed, to find its return address.
const LOOKAHEAD_BYTES: usize = 8192;

#[derive(Clone)]
pub struct Place {
    pub function: FunctionKey,
    pub line: Option<Line>,
    /// The address of the function's name.
    pub header: usize,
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

/// The addresses that have been looked up so far.
pub struct Places {
    /// Any address in the VM's executable.
    address_in_vm: usize,
    /// The JIT's shared helpers are in no function.
    known: FxHashMap<usize, Option<Place>>,
    /// By the address of a function's name.
    headers: FxHashMap<usize, (FunctionKey, Instant)>,
    /// The same addresses, with what was read there in this round.
    confirmed: FxHashMap<usize, Option<FunctionKey>>,
    /// They are searched for when the first address is looked up.
    tables: Option<Tables>,
}

/// What is found among the variables of the VM's executable.
struct Tables {
    /// By the address of their native code.
    bifs: FxHashMap<usize, FunctionKey>,
    lines: Lines,
}

/// The VM has a table of its BIFs among its variables. An entry starts with the name, whose arity
/// fills only half a word, and the address.
fn find_bifs(vm: &Library, code: &CodeMap, memory: &impl Memory) -> FxHashMap<usize, FunctionKey> {
    let mut bifs = FxHashMap::default();
    for (_, words) in vm.words(Part::Initialized, memory) {
        for entry in words.windows(4) {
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
fn find_function(
    address: usize,
    code: &CodeMap,
    memory: &impl Memory,
) -> Option<(FunctionKey, usize)> {
    let word_start = address / WORD * WORD;
    let floor =
        code.region(address)?.range.start.max(word_start.saturating_sub(MAX_FUNCTION_BYTES));
    let (mut memory, mut header) = (PageCache::new(memory), [0; HEADER_WORDS]);
    for start in (floor..word_start + WORD * HEADER_WORDS).step_by(WORD).rev() {
        header.rotate_right(1);
        header[0] = memory.word(start).unwrap_or(0);
        let [instruction, _, module, name, arity] = header;
        if let Some(found) = function([module, name, arity])
            && cpu::begins_header(instruction)
        {
            // The frames of tracing hold pointers to headers, which are no return addresses.
            let is_in_code = address >= start + WORD * HEADER_WORDS;
            return is_in_code.then_some((found, start + NAME_OFFSET));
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

fn is_stub(address: usize, instructions: &[u8], code: &CodeMap, memory: &impl Memory) -> bool {
    match cpu::far_jump(address, instructions) {
        Some(FarJump::To(target)) => {
            !code.is_jit(target) || find_function(target, code, memory).is_none()
        }
        Some(FarJump::Indirect) => true,
        None => false,
    }
}

impl Tables {
    fn find(address_in_vm: usize, code: &CodeMap, memory: &impl Memory) -> Self {
        let vm = code.library(address_in_vm);
        Tables {
            bifs: vm.map(|vm| find_bifs(vm, code, memory)).unwrap_or_default(),
            lines: Lines::new(vm.map(|vm| ModuleTable::find(vm, code, memory)).unwrap_or_default()),
        }
    }
}

impl Places {
    /// `address_in_vm` is any address in the VM's executable, which has the table of BIFs.
    pub fn new(address_in_vm: usize) -> Self {
        let (known, headers, confirmed) = Default::default();
        Places { address_in_vm, known, headers, confirmed, tables: None }
    }

    /// Call this before each batch of samples. The memory of purged code is used again.
    pub fn begin_round(&mut self, was_code_purged: bool) {
        self.confirmed.clear();
        if was_code_purged || self.known.len() > MAX_CACHED {
            self.known.clear();
            self.tables.iter_mut().for_each(|tables| tables.lines.forget());
        }
        if self.headers.len() > MAX_CACHED {
            self.headers.clear();
        }
    }

    pub(crate) fn get(
        &mut self,
        address: usize,
        code: &CodeMap,
        memory: &impl Memory,
    ) -> Option<Place> {
        if let Some(known) = self.known.get(&address).cloned()
            && known
                .as_ref()
                .is_none_or(|place| self.name_at(place.header, memory) == Some(place.function))
        {
            return known;
        }
        let place = self.read(address, code, memory);
        self.known.insert(address, place.clone());
        place
    }

    fn read(&mut self, address: usize, code: &CodeMap, memory: &impl Memory) -> Option<Place> {
        let (function, header) = find_function(address, code, memory)?;
        let seen = self.headers.entry(header).or_insert((function, Instant::now()));
        if seen.0 != function {
            *seen = (function, Instant::now());
            self.tables.iter_mut().for_each(|tables| tables.lines.forget());
        }
        let tables =
            self.tables.get_or_insert_with(|| Tables::find(self.address_in_vm, code, memory));
        let mut ahead = [0; LOOKAHEAD_BYTES];
        memory.read(address, &mut ahead);
        let own_code = &ahead[..bytes_to_next_function(address, &ahead)];
        // A BIF leaves no frame, but its address is in the instructions that call it.
        let operands = cpu::operands_before(address, memory);
        Some(Place {
            function,
            line: tables.lines.at(address, header - NAME_OFFSET, memory),
            header,
            since: seen.1,
            bif: operands.iter().find_map(|operand| tables.bifs.get(operand)).copied(),
            return_address: cpu::return_address(address, own_code, memory),
            is_stub: is_stub(address, &ahead, code, memory),
        })
    }

    fn name_at(&mut self, address: usize, memory: &impl Memory) -> Option<FunctionKey> {
        *self.confirmed.entry(address).or_insert_with(|| function(memory.words(address)?))
    }
}
