//! Takes one sample of a thread, as addresses.
//!
//! This can run in a signal handler, at any instruction of the VM. So it allocates nothing, locks
//! nothing and cannot panic.

use crate::code::CodeMap;
use crate::cpu;
use crate::layout::{Layout, PROCESS_WORDS};
use crate::memory::{Memory, PageCache, WORD};
use crate::raw_sample::{INNER_FRAMES, RawSample};
use crate::registers::Registers;

/// How many words are searched for return addresses, at each end of a stack.
const INNER_WORDS: usize = 2048;
const OUTER_WORDS: usize = 512;
/// Unwinding gives up after this many native frames, and a search after this many words.
const MAX_NATIVE_DEPTH: usize = 256;
const MAX_NATIVE_WORDS: usize = 8192;
/// The low half of the pid that the VM gives to what is no process.
const INVALID_PID: u32 = 0xffff_fff3;

/// A scheduler's thread that stands still.
#[derive(Clone, Copy)]
pub struct Thread {
    /// Where it was interrupted.
    pub registers: Registers,
    /// The address of the process that it runs.
    pub process: Option<usize>,
    /// Whether it is a dirty scheduler's.
    pub is_dirty: bool,
}

/// Fills `sample` with as much as can be read of the thread.
pub fn capture(
    Thread { registers: interrupted, process, is_dirty }: Thread,
    memory: &impl Memory,
    layout: &Layout,
    code: &CodeMap,
    sample: &mut RawSample,
) {
    sample.clear();
    sample.is_off_the_map = code.region(interrupted.pc).is_none();
    let in_jit = unwind(interrupted, memory, code, sample);
    let Some(mut process) = process.and_then(|address| memory.words::<PROCESS_WORDS>(address))
    else {
        return;
    };
    // The VM runs a match spec as a stand-in process. The JIT still has the real one in a register.
    if process[0] as u32 == INVALID_PID {
        let real = in_jit.and_then(|registers| memory.words(registers.process));
        let Some(real) = real.filter(|real| real[0] as u32 != INVALID_PID) else { return };
        process = real;
    }
    let field = |index: usize| process.get(index).copied().unwrap_or(0);
    sample.pid = field(0);
    sample.initial = [0, 1, 2].map(|index| field(layout.initial + index));
    // The VM's function that calls a NIF notes which one only after its first instructions.
    let is_before_a_nif =
        sample.native.len() == 1 && in_jit.is_some_and(|jit| jit.pc == layout.nif_return);
    if (!sample.native.is_empty() || sample.is_off_the_map) && !is_before_a_nif {
        sample.current = memory.words(field(layout.current)).unwrap_or_default();
    }

    let (heap, end) = (field(layout.heap), field(layout.heap + 1));
    let saved_top = field(layout.stack_top);
    let top = match in_jit {
        _ if is_dirty => saved_top,
        Some(registers) => {
            sample.entry = registers.pc;
            cpu::note_links(registers, memory, code, sample);
            cpu::erlang_stack_top(registers, heap..end, memory).unwrap_or(saved_top)
        }
        // Hand-written assembly, as in `crypto`, often cannot be unwound. But a NIF's return address
        // is always in one place on its thread's stack, and any other call from the JIT overwrites it.
        None if find(layout.nif_return, interrupted.sp, MAX_NATIVE_WORDS, memory).is_some() => {
            sample.entry = layout.nif_return;
            saved_top
        }
        None => return,
    };
    let end = match top {
        _ if (heap..end).contains(&top) => Some(end),
        // A collection has moved the stack, and has yet to note the new heap.
        _ if top == saved_top => {
            find(layout.root, top, INNER_WORDS, memory).map(|root| root + WORD)
        }
        _ => None,
    };
    if let Some(end) = end {
        read_stack(top, end, in_jit.map_or(0, |registers| registers.frame), memory, code, sample);
    }
}

/// Fills `sample` with the stack of a process that no normal scheduler runs. `process` is its structure, and
/// `resumes_at` the address at which it will go on.
pub fn capture_saved(
    process: &[usize],
    resumes_at: usize,
    memory: &impl Memory,
    layout: &Layout,
    code: &CodeMap,
    sample: &mut RawSample,
) {
    let field = |index: usize| process.get(index).copied().unwrap_or(0);
    sample.clear();
    (sample.pid, sample.entry) = (field(0), resumes_at);
    sample.current = memory.words(field(layout.current)).unwrap_or_default();
    let (top, end) = (field(layout.stack_top), field(layout.heap + 1));
    if (field(layout.heap)..end).contains(&top) {
        read_stack(top, end, 0, memory, code, sample);
    }
}

/// The address of the first of so many words from `start` that is the wanted one.
fn find(wanted: usize, start: usize, words: usize, memory: &impl Memory) -> Option<usize> {
    let mut memory = PageCache::new(memory);
    let addresses = (0..words).map(|index| start.wrapping_add(WORD * index));
    let mut readable = addresses.map_while(|address| Some((address, memory.word(address)?)));
    readable.find(|&(_, word)| word == wanted && word != 0).map(|(address, _)| address)
}

/// Notes the native frames, and gives the registers of the JIT's code that called them.
fn unwind(
    interrupted: Registers,
    memory: &impl Memory,
    code: &CodeMap,
    sample: &mut RawSample,
) -> Option<Registers> {
    let (mut registers, mut stack) = (interrupted, PageCache::new(memory));
    for depth in 0..MAX_NATIVE_DEPTH {
        // A return address can be just past the end of its function.
        let place = registers.pc.wrapping_sub(usize::from(depth > 0));
        let Some(library) = &code.region(place)?.library else { return Some(registers) };
        let _ = sample.native.try_push(place);
        registers = match library.table.step(place, registers, &mut stack) {
            Some(caller) => caller,
            // A stub that leads to another library has no frame, and a rule that the table cannot hold.
            None if depth == 0 => cpu::return_at_once(registers, &mut stack)?,
            None => return None,
        };
    }
    None
}

/// A frame pointer points at the one before it, which is followed by a return address.
fn follow_frame_pointers(mut frame: usize, top: usize, stack: &[usize], sample: &mut RawSample) {
    while let Some(place) = frame.checked_sub(top).map(|bytes| bytes / WORD)
        && let Some(&earlier) = stack.get(place)
        && sample.linked.try_push(place as u16 + 1).is_ok()
    {
        frame = earlier;
    }
}

fn read_stack(
    top: usize,
    end: usize,
    frame: usize,
    memory: &impl Memory,
    code: &CodeMap,
    sample: &mut RawSample,
) {
    let (words, mut buffer) = (end.saturating_sub(top) / WORD, [0; INNER_WORDS]);
    let inner =
        memory.read_words(top, buffer.get_mut(..words.min(INNER_WORDS)).unwrap_or_default());
    follow_frame_pointers(frame, top, inner, sample);
    let mut searched = 0;
    for &word in inner {
        if sample.erlang.len() == INNER_FRAMES {
            break;
        }
        // The JIT's own helpers, which are always on top, do not align their return addresses.
        let is_address = (word % 4 == 0 || searched < 4) && code.is_jit(word);
        // Recursion repeats an address. So can a leftover, and then the real one's place is needed.
        let is_repeat = sample.places.is_full() && sample.erlang.last() == Some(&word);
        if is_address && !is_repeat {
            let _ = sample.erlang.try_push(word);
            let _ = sample.places.try_push(searched as u16);
        }
        searched += 1;
    }

    let (left, inner_frames) = (words.saturating_sub(searched), sample.erlang.len());
    let wanted = left.min(OUTER_WORDS);
    let outer = buffer.get_mut(..wanted).unwrap_or_default();
    let outer = if wanted > 0 { memory.read_words(end - WORD * wanted, outer) } else { &[] };
    let mut is_cut = outer.len() < left;
    for &word in outer.iter().rev().filter(|&&word| word % 4 == 0 && code.is_jit(word)) {
        if sample.erlang.last() != Some(&word) {
            is_cut |= sample.erlang.try_push(word).is_err();
        }
    }
    sample.erlang.get_mut(inner_frames..).unwrap_or_default().reverse();
    sample.cut_at = is_cut.then_some(inner_frames);
}
