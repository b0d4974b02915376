//! Turns the addresses of a raw sample into a state and a stack of names.

use std::sync::Arc;
use std::time::Instant;

use ferrotrace_format::{CpuState, FunctionKey, WAITING_FOR_WORK, Word};

use super::capture::RawSample;
use super::code::CodeMap;
use super::frame::ReturnAddress;
use super::layout::Layout;
use super::places::{Place, Places, function};
use crate::term::tags;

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
    pub stack: Stack,
    pub native: Option<Arc<str>>,
    pub initial_call: Option<FunctionKey>,
}

#[derive(Default)]
pub struct Stack {
    /// Innermost first.
    pub functions: Vec<FunctionKey>,
    /// How many of those come before frames that are missing.
    pub cut_at: Option<usize>,
    /// Since when all of them are known to be where they are.
    pub known_since: Option<Instant>,
}

pub struct Namer<'a> {
    pub places: &'a mut Places,
    pub layout: &'a Layout,
    pub code: &'a CodeMap,
}

impl Namer<'_> {
    pub fn name(&mut self, raw: &RawSample, is_dirty: bool) -> Sample {
        let code = self.code;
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
            return Sample {
                pid: 0,
                state: CpuState::Scheduler,
                stack: Stack::default(),
                native,
                initial_call: None,
            };
        }
        let state = match () {
            _ if is_under(&COLLECTING) => CpuState::Gc,
            _ if is_dirty => CpuState::Dirty,
            _ if raw.native.is_empty() && !raw.is_off_the_map => CpuState::Erlang,
            _ => CpuState::Native,
        };
        let is_in_current = state == CpuState::Dirty
            || state == CpuState::Native
                && (raw.entry == self.layout.nif_return || is_under(&CALLING_BIF));
        let stack = self.stack(raw, function(raw.current).filter(|_| is_in_current), state);
        Sample { pid, state, stack, native, initial_call: function(raw.initial) }
    }

    fn stack(&mut self, raw: &RawSample, current: Option<FunctionKey>, state: CpuState) -> Stack {
        let mut stack = Stack { functions: Vec::from_iter(current), ..Stack::default() };
        // The VM's own entry points, such as the root, are functions of one made-up module.
        let internal =
            self.places.get(self.layout.root, self.code).map(|root| root.function.module);
        let mut stale = 0..0;
        // The entry has the index zero, and the return addresses count from one.
        for (index, &address) in [raw.entry].iter().chain(&raw.erlang).enumerate() {
            if raw.cut_at.is_some_and(|frames| index == 1 + frames) {
                stack.cut_at = Some(stack.functions.len());
            }
            let place = self.places.get(address, self.code);
            let is_real = |place: &Place| !stale.contains(&index) && (index > 0 || !place.is_stub);
            let Some(place) = place.filter(is_real) else { continue };
            if stack.functions.is_empty() {
                stale = index + 1..index + 1 + stale_addresses(raw, index, &place).unwrap_or(0);
                stack
                    .functions
                    .extend(place.bif.filter(|_| index > 0 || state != CpuState::Erlang));
            }
            if Some(place.function.module) != internal
                && stack.functions.last() != Some(&place.function)
            {
                stack.functions.push(place.function);
                stack.known_since = stack.known_since.max(Some(place.since));
            }
        }
        if raw.erlang.last() != Some(&self.layout.root) {
            stack.cut_at.get_or_insert(stack.functions.len());
        }
        stack
    }
}

/// How many of the addresses in the innermost function's frame are leftovers of earlier calls. It is
/// none, unless there is an address where that function should have its return address.
fn stale_addresses(raw: &RawSample, index: usize, innermost: &Place) -> Option<usize> {
    let later = raw.places.get(index..)?;
    let frame_start = index.checked_sub(1).map_or(0, |own| raw.places[own] + 1);
    let real = match innermost.return_address? {
        ReturnAddress::After(words) => frame_start.checked_add(words)?,
        // One of the JIT's helpers may have a frame of its own on top.
        ReturnAddress::AtFramePointer => *raw.linked.iter().find(|&&place| place > frame_start)?,
    };
    later.iter().position(|&place| place == real)
}
