//! Turns the addresses of a raw sample into a state and a stack of names.

use std::sync::Arc;
use std::time::Instant;

use ferrotrace_format::records::{CpuState, Line, WAITING_FOR_WORK};
use ferrotrace_format::{FunctionKey, Word};

use crate::code::CodeMap;
use crate::layout::Layout;
use crate::memory::Memory;
use crate::places::{Place, Places};
use crate::raw_sample::RawSample;
use crate::registers::ReturnAddress;
use crate::tags::{self, function};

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
    /// The kind of code that it was in.
    pub state: CpuState,
    /// The process's Erlang functions.
    pub stack: SampledStack,
    /// The innermost native function, or else its library.
    pub native: Option<Arc<str>>,
    /// The function that the process was spawned with.
    pub initial_call: Option<FunctionKey>,
}

/// The functions that a process was in.
#[derive(Default)]
pub struct SampledStack {
    /// Innermost first.
    pub functions: Vec<FunctionKey>,
    /// Where each of those is, if that is known.
    pub lines: Vec<Option<Line>>,
    /// How many of those come before frames that are missing.
    pub cut_at: Option<usize>,
    /// Since when all of them are known to be where they are.
    pub known_since: Option<Instant>,
}

impl SampledStack {
    fn push(&mut self, function: FunctionKey, line: Option<Line>) {
        self.functions.push(function);
        self.lines.push(line);
    }
}

/// Names raw samples.
#[allow(missing_docs)]
pub struct SampleNamer<'a, M> {
    pub memory: &'a M,
    pub places: &'a mut Places,
    pub layout: &'a Layout,
    pub code: &'a CodeMap,
}

impl<M: Memory> SampleNamer<'_, M> {
    /// `is_dirty` says whether the sample is of a dirty scheduler.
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
                stack: SampledStack::default(),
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
        let entry = self.place(raw.entry).filter(|place| !place.is_stub);
        // Erlang code that runs just after the call of a BIF is not in that any more.
        let entry = entry
            .map(|place| Place { bif: place.bif.filter(|_| state != CpuState::Erlang), ..place });
        let stack = self.stack(raw, function(raw.current).filter(|_| is_in_current), entry);
        Sample { pid, state, stack, native, initial_call: function(raw.initial) }
    }

    /// For a sample from [`crate::capture_saved`].
    pub fn name_saved(&mut self, raw: &RawSample) -> SampledStack {
        let entry = self.place(raw.entry).filter(|place| !self.is_internal(place));
        // A process that is in no function's code hibernates, or waits to go on with a NIF or a BIF.
        let current = function(raw.current).filter(|_| entry.is_none());
        self.stack(raw, current, entry.map(|place| Place { bif: None, ..place }))
    }

    fn place(&mut self, address: usize) -> Option<Place> {
        self.places.get(address, self.code, self.memory)
    }

    /// The VM's own entry points, such as the root, are functions of one made-up module.
    fn is_internal(&mut self, place: &Place) -> bool {
        self.place(self.layout.root)
            .is_some_and(|root| root.function.module == place.function.module)
    }

    /// The places that come before those of the Erlang stack, innermost first. The last one's frame is on top of it.
    fn above_the_stack(&mut self, raw: &RawSample, entry: Option<Place>) -> Vec<Place> {
        let is_pushed = |link| raw.erlang.first() == Some(link) && raw.places.first() == Some(&0);
        let link = raw.links.iter().find_map(|link| Some((link, self.place(*link)?)));
        match entry {
            Some(entry) if entry.return_address == Some(ReturnAddress::InLink) => {
                [entry].into_iter().chain(link.map(|(_, caller)| caller)).collect()
            }
            Some(entry) => vec![entry],
            None => {
                Vec::from_iter(link.filter(|(link, _)| !is_pushed(link)).map(|(_, place)| place))
            }
        }
    }

    /// `entry` is where the process is, unless that is in one of the JIT's helpers.
    fn stack(
        &mut self,
        raw: &RawSample,
        current: Option<FunctionKey>,
        entry: Option<Place>,
    ) -> SampledStack {
        let mut stack = SampledStack::default();
        current.into_iter().for_each(|function| stack.push(function, None));
        let mut stale = 0..0;
        for place in self.above_the_stack(raw, entry) {
            if stack.functions.is_empty() {
                stale = 0..stale_addresses(raw, 0, &place).unwrap_or(0);
            }
            self.add(place, &mut stack);
        }
        for (index, &address) in raw.erlang.iter().enumerate() {
            if raw.cut_at == Some(index) {
                stack.cut_at = Some(stack.functions.len());
            }
            let Some(place) = self.place(address).filter(|_| !stale.contains(&index)) else {
                continue;
            };
            if stack.functions.is_empty() {
                stale = index + 1..index + 1 + stale_addresses(raw, index + 1, &place).unwrap_or(0);
            }
            self.add(place, &mut stack);
        }
        if raw.erlang.last() != Some(&self.layout.root) {
            stack.cut_at.get_or_insert(stack.functions.len());
        }
        stack
    }

    fn add(&mut self, place: Place, stack: &mut SampledStack) {
        if let Some(bif) = place.bif.filter(|_| stack.functions.is_empty()) {
            stack.push(bif, None);
        }
        if !self.is_internal(&place) && stack.functions.last() != Some(&place.function) {
            stack.known_since = stack.known_since.max(Some(place.since));
            stack.push(place.function, place.line);
        }
    }
}

/// How many of the addresses in the innermost function's frame, from the one at `index` on, are leftovers of earlier
/// calls. It is none, unless there is an address where that function should have its return address.
fn stale_addresses(raw: &RawSample, index: usize, innermost: &Place) -> Option<usize> {
    let later = raw.places.get(index..)?;
    let frame_start = index.checked_sub(1).map_or(0, |own| raw.places[own] + 1);
    let real = match innermost.return_address? {
        ReturnAddress::After(words) => frame_start.checked_add(words)?,
        // One of the JIT's helpers may have a frame of its own on top.
        ReturnAddress::AtFramePointer => *raw.linked.iter().find(|&&place| place > frame_start)?,
        ReturnAddress::InLink => return None,
    };
    later.iter().position(|&place| place == real)
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;
    use crate::fake::{FakeVm, LAYOUT, PID, function};
    use crate::{Registers, Thread, capture};

    const RET: &[u8] = &[0xc3];
    /// `add rsp, 16` and `ret`.
    const DROP_TWO_AND_RETURN: &[u8] = &[0x48, 0x83, 0xc4, 16, 0xc3];
    /// A small integer, as a variable on the stack.
    const VARIABLE: usize = 0x5f;

    /// Samples a process that is at `pc`, with these words on its stack above the root.
    fn sample(vm: &mut FakeVm, places: &mut Places, pc: usize, stack: &[usize]) -> Sample {
        let process = vm.process(stack, function(99));
        let registers = Registers { pc, sp: vm.stack_top(stack), ..Registers::default() };
        let thread = Thread { registers, process: Some(process.address), is_dirty: false };
        let (code, mut raw) = (vm.code_map(), RawSample::default());
        capture(thread, vm, &LAYOUT, &code, &mut raw);
        SampleNamer { memory: vm, places, layout: &LAYOUT, code: &code }.name(&raw, false)
    }

    fn stack_of(vm: &mut FakeVm, pc: usize, stack: &[usize]) -> SampledStack {
        sample(vm, &mut Places::new(0), pc, stack).stack
    }

    #[test]
    fn a_stack_has_its_functions_from_the_innermost_to_the_root() {
        let mut vm = FakeVm::new();
        let [inner, middle, outer] = [1, 2, 3].map(|number| vm.load(function(number), RET));
        let sample = sample(&mut vm, &mut Places::new(0), inner, &[middle, VARIABLE, outer]);
        assert_eq!((sample.pid, sample.state), (PID, CpuState::Erlang));
        assert_eq!(sample.stack.functions, [1, 2, 3].map(function));
        assert_eq!(sample.stack.cut_at, None);
    }

    #[test]
    fn a_leftover_in_the_innermost_frame_is_no_caller() {
        let mut vm = FakeVm::new();
        let inner = vm.load(function(1), DROP_TWO_AND_RETURN);
        let [leftover, caller] = [2, 3].map(|number| vm.load(function(number), RET));
        let stack = stack_of(&mut vm, inner, &[leftover, VARIABLE, caller]);
        assert_eq!(stack.functions, [1, 3].map(function));
    }

    #[test]
    fn a_recursion_is_one_frame() {
        let mut vm = FakeVm::new();
        let [inner, outer] = [1, 2].map(|number| vm.load(function(number), RET));
        let stack = stack_of(&mut vm, inner, &[vec![inner; 500], vec![outer]].concat());
        assert_eq!((stack.functions, stack.cut_at), ([1, 2].map(function).into(), None));
    }

    #[test]
    fn a_deep_stack_keeps_both_of_its_ends_and_says_where_it_is_cut() {
        let mut vm = FakeVm::new();
        let addresses = Vec::from_iter((1..=300).map(|number| vm.load(function(number), RET)));
        let SampledStack { functions, cut_at, .. } =
            stack_of(&mut vm, addresses[0], &addresses[1..]);
        let (inner, outer) = functions.split_at(cut_at.unwrap());
        assert_eq!(inner, Vec::from_iter((1..=97).map(function)));
        assert_eq!(outer, Vec::from_iter((270..=300).map(function)));
    }

    #[test]
    fn code_that_has_taken_the_place_of_purged_code_gets_its_own_name() {
        let (mut vm, mut places) = (FakeVm::new(), Places::new(0));
        let address = vm.load(function(1), RET);
        assert_eq!(sample(&mut vm, &mut places, address, &[]).stack.functions, [function(1)]);
        vm.rename(address, function(2));
        places.begin_round(false);
        assert_eq!(sample(&mut vm, &mut places, address, &[]).stack.functions, [function(2)]);
    }

    #[test]
    fn a_thread_whose_process_cannot_be_read_counts_as_the_scheduler() {
        let vm = FakeVm::new();
        let registers = Registers { pc: 8, sp: 8, frame: 8, process: 8, ..Registers::default() };
        let (code, mut raw) = (vm.code_map(), RawSample::default());
        capture(
            Thread { registers, process: Some(8), is_dirty: false },
            &vm,
            &LAYOUT,
            &code,
            &mut raw,
        );
        let mut namer =
            SampleNamer { memory: &vm, places: &mut Places::new(0), layout: &LAYOUT, code: &code };
        let sample = namer.name(&raw, false);
        assert_eq!(
            (sample.pid, sample.state, sample.stack.functions),
            (0, CpuState::Scheduler, Vec::new())
        );
    }
}
