//! Turns the addresses of a raw sample into names.
//!
//! The words that name a function here only look like atoms. `feed` checks that they are, before
//! anything makes a term of them.

use std::sync::Arc;

use ferrotrace_format::{CpuState, FunctionKey, WAITING_FOR_WORK, Word};
use rustc_hash::FxHashMap;

use super::capture::RawSample;
use super::code::{CodeMap, Library};
use super::layout::Layout;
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

/// Native functions, by the start of their names, that tell what those above them are for.
const COLLECTING: [&str; 3] = ["erts_garbage_collect", "garbage_collect", "erts_gc_after_bif_call"];
const WAITING: [&str; 4] = ["ethr_event_swait", "ethr_event_twait", "sched_yield", "epoll_wait"];
const CALLING_BIF: [&str; 1] = ["_Z17beam_jit_call_bif"];
/// This one also polls for I/O and does other jobs, so only its own instructions count as waiting.
const SPINNING: &str = "scheduler_wait";

/// What a thread was doing.
pub struct Sample {
    /// Zero for no process.
    pub pid: Word,
    pub state: CpuState,
    /// Innermost first.
    pub stack: Vec<FunctionKey>,
    /// How many of those come before frames that are missing.
    pub cut_at: Option<usize>,
    pub native: Option<Arc<str>>,
    pub initial_call: Option<FunctionKey>,
}

/// What an address in the JIT's code stands for.
#[derive(Clone, Copy, Default)]
struct Place {
    /// The function and the address of its name. The JIT's shared helpers have none.
    function: Option<(FunctionKey, usize)>,
    /// The BIF that the code just before it calls.
    bif: Option<FunctionKey>,
}

#[derive(Default)]
pub struct Namer {
    places: FxHashMap<usize, Place>,
    /// The addresses of the names that were found still there in this round.
    confirmed: FxHashMap<usize, Option<FunctionKey>>,
    /// By the address of their native code.
    bifs: FxHashMap<usize, FunctionKey>,
}

fn function([module, name, arity]: [usize; 3]) -> Option<FunctionKey> {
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
    let floor = code.region(address)?.range.start.max(address.saturating_sub(MAX_FUNCTION_BYTES));
    let (mut memory, mut header) = (Window::new(), [0; HEADER_WORDS]);
    for start in (floor..address / WORD * WORD + WORD * HEADER_WORDS).step_by(WORD).rev() {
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

impl Namer {
    /// Call this before each batch of samples. Code may have been purged since the last, and its
    /// memory used again.
    pub fn begin_round(&mut self) {
        self.confirmed.clear();
        if self.places.len() > MAX_CACHED {
            self.places.clear();
        }
    }

    fn place(&mut self, address: usize, code: &CodeMap) -> Place {
        if let Some(&place) = self.places.get(&address)
            && place.function.is_none_or(|(name, at)| self.name_at(at) == Some(name))
        {
            return place;
        }
        let function = find_function(address, code);
        let place = Place { function, bif: function.and_then(|_| self.bif_before(address, code)) };
        self.places.insert(address, place);
        place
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

    pub fn name(
        &mut self,
        raw: &RawSample,
        layout: &Layout,
        code: &CodeMap,
        is_dirty: bool,
    ) -> Sample {
        let symbol = |&address: &usize| code.library(address)?.function(address);
        let is_under = |names: &[&str]| {
            let mut symbols = raw.native.iter().filter_map(symbol);
            symbols.any(|symbol| names.iter().any(|name| symbol.starts_with(name)))
        };
        let native = raw.native.first().and_then(|leaf| {
            let library = || Some(code.library(*leaf)?.file_name().to_string_lossy().into());
            symbol(leaf).map(Arc::from).or_else(library)
        });
        let pid = raw.pid as Word;
        if !tags::is_local_pid(pid) {
            let is_waiting = is_under(&WAITING) || native.as_deref() == Some(SPINNING);
            let native = if is_waiting { Some(WAITING_FOR_WORK.into()) } else { native };
            let (state, stack) = (CpuState::Scheduler, Vec::new());
            return Sample { pid: 0, state, stack, cut_at: None, native, initial_call: None };
        }
        let state = match () {
            _ if is_under(&COLLECTING) => CpuState::Gc,
            _ if is_dirty => CpuState::Dirty,
            _ if raw.native.is_empty() && !raw.is_off_the_map => CpuState::Erlang,
            _ => CpuState::Native,
        };
        let is_in_current = state == CpuState::Dirty
            || state == CpuState::Native
                && (raw.entry == layout.nif_return || is_under(&CALLING_BIF));
        let current = function(raw.current).filter(|_| is_in_current);
        let (stack, cut_at) = self.stack(raw, current, state, layout, code);
        Sample { pid, state, stack, cut_at, native, initial_call: function(raw.initial) }
    }

    fn stack(
        &mut self,
        raw: &RawSample,
        current: Option<FunctionKey>,
        state: CpuState,
        layout: &Layout,
        code: &CodeMap,
    ) -> (Vec<FunctionKey>, Option<usize>) {
        let (mut stack, mut cut_at) = (Vec::from_iter(current), None);
        // The VM's own entry points, such as the root, are functions of one made-up module.
        let internal = self.place(layout.root, code).function.map(|(root, _)| root.module);
        for (index, &address) in [raw.entry].iter().chain(&raw.erlang).enumerate() {
            if raw.cut_at.is_some_and(|frames| index == 1 + frames) {
                cut_at = Some(stack.len());
            }
            let Place { function: Some((function, _)), bif } = self.place(address, code) else {
                continue;
            };
            let is_returned_to = index > 0 || state != CpuState::Erlang;
            stack.extend(bif.filter(|_| stack.is_empty() && is_returned_to));
            if Some(function.module) != internal && stack.last() != Some(&function) {
                stack.push(function);
            }
        }
        let has_root = raw.erlang.last() == Some(&layout.root);
        let cut_at = cut_at.or((!has_root).then_some(stack.len()));
        (stack, cut_at)
    }
}
