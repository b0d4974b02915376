//! Takes one sample of the calling thread, as addresses.
//!
//! This runs in a signal handler, at any instruction of the VM. So it allocates nothing, locks
//! nothing and cannot panic, and it reads the VM's memory only through `memory`, which cannot fault.

use arrayvec::ArrayVec;

use super::code::CodeMap;
use super::layout::{Layout, PROCESS_WORDS};
use super::memory::{self, WORD, Window};
use super::unwind::Registers;

/// A deeper Erlang stack keeps this many of its innermost frames, and of its outermost.
const INNER_FRAMES: usize = 96;
const OUTER_FRAMES: usize = 32;
/// How many words are searched for them, at each end.
const INNER_WORDS: usize = 2048;
const OUTER_WORDS: usize = 512;
const NATIVE_FRAMES: usize = 32;
/// Unwinding gives up after this many native frames, and a search after this many words.
const MAX_NATIVE_DEPTH: usize = 256;
const MAX_NATIVE_WORDS: usize = 8192;
/// The low half of the pid that the VM gives to what is no process.
const INVALID_PID: u32 = 0xffff_fff3;

#[derive(Default, Clone)]
pub struct RawSample {
    /// The first word of the running process, or zero if the scheduler runs none.
    pub pid: usize,
    /// Words that should name the process's first function, and the NIF or BIF that it last called.
    pub initial: [usize; 3],
    pub current: [usize; 3],
    /// The innermost of the native frames.
    pub native: ArrayVec<usize, NATIVE_FRAMES>,
    /// Where the thread is in the JIT's code, or will be when the native frames return. Zero if
    /// that is not known, and on a dirty scheduler.
    pub entry: usize,
    /// The return addresses on the Erlang stack, innermost first.
    pub erlang: ArrayVec<usize, { INNER_FRAMES + OUTER_FRAMES }>,
    /// For the first of them: how many words from the top of the stack each is.
    pub places: ArrayVec<u16, 16>,
    /// Likewise, where the first return addresses are by the chain of frame pointers, if there is one.
    pub linked: ArrayVec<u16, 3>,
    /// How many of the return addresses come before a stretch that is left out.
    pub cut_at: Option<usize>,
    /// Whether the thread was in code that the map does not have.
    pub is_off_the_map: bool,
}

/// Samples the caller, as a signal at this very place would.
#[inline(never)]
pub fn capture_here(layout: &Layout, code: &CodeMap, sample: &mut RawSample) {
    let (pc, rsp, rbp);
    // SAFETY: it only copies three registers.
    unsafe {
        std::arch::asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp",
            out("rax") pc, out("rcx") rsp, out("rdx") rbp, options(nomem, nostack));
    }
    capture(Registers { pc, rsp, rbp, r13: 0 }, false, layout, code, sample);
    // This frame has to stay until then, which it would not with a tail call.
    std::hint::black_box(sample);
}

pub fn capture(
    interrupted: Registers,
    is_dirty: bool,
    layout: &Layout,
    code: &CodeMap,
    sample: &mut RawSample,
) {
    sample.native.clear();
    sample.erlang.clear();
    sample.places.clear();
    sample.linked.clear();
    (sample.pid, sample.entry, sample.cut_at) = (0, 0, None);
    sample.is_off_the_map = code.region(interrupted.pc).is_none();
    let in_jit = unwind(interrupted, code, sample);
    let Some(mut process) = layout.running_process().and_then(memory::words::<PROCESS_WORDS>)
    else {
        return;
    };
    // The VM runs a match spec as a stand-in process. The JIT still has the real one in `r13`.
    if process[0] as u32 == INVALID_PID {
        let real = in_jit.and_then(|registers| memory::words(registers.r13));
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
        sample.current = memory::words(field(layout.current)).unwrap_or_default();
    }

    let (heap, end) = (field(layout.heap), field(layout.heap + 1));
    let saved_top = field(layout.stack_top);
    let top = match in_jit {
        _ if is_dirty => saved_top,
        Some(Registers { pc, rsp, rbp, .. }) => {
            sample.entry = pc;
            match rsp {
                _ if (heap..end).contains(&rsp) => rsp,
                _ if resumes_from_rbp(pc) => rbp,
                _ => saved_top,
            }
        }
        // Hand-written assembly, as in `crypto`, often cannot be unwound. But a NIF's return address
        // is always in one place on its thread's stack, and any other call from the JIT overwrites it.
        None if find(layout.nif_return, interrupted.rsp, MAX_NATIVE_WORDS).is_some() => {
            sample.entry = layout.nif_return;
            saved_top
        }
        None => return,
    };
    let end = match top {
        _ if (heap..end).contains(&top) => Some(end),
        // A collection has moved the stack, and has yet to note the new heap.
        _ if top == saved_top => find(layout.root, top, INNER_WORDS).map(|root| root + WORD),
        _ => None,
    };
    if let Some(end) = end {
        read_stack(top, end, in_jit.map_or(0, |registers| registers.rbp), code, sample);
    }
}

/// The address of the first of so many words from `start` that is the wanted one.
fn find(wanted: usize, start: usize, words: usize) -> Option<usize> {
    let mut memory = Window::new();
    let addresses = (0..words).map(|index| start.wrapping_add(WORD * index));
    let mut readable = addresses.map_while(|address| Some((address, memory.word(address)?)));
    readable.find(|&(_, word)| word == wanted && word != 0).map(|(address, _)| address)
}

/// Notes the native frames, and gives the registers of the JIT's code that called them.
fn unwind(interrupted: Registers, code: &CodeMap, sample: &mut RawSample) -> Option<Registers> {
    let (mut registers, mut stack) = (interrupted, Window::new());
    for depth in 0..MAX_NATIVE_DEPTH {
        // A return address can be just past the end of its function.
        let place = registers.pc.wrapping_sub(usize::from(depth > 0));
        let Some(library) = &code.region(place)?.library else { return Some(registers) };
        let _ = sample.native.try_push(place);
        registers = match library.table.step(place, registers, &mut stack) {
            Some(caller) => caller,
            // A stub that leads to another library has no frame, and a rule that the table cannot hold.
            None if depth == 0 => {
                let pc = stack.word(registers.rsp)?;
                Registers { pc, rsp: registers.rsp.wrapping_add(WORD), ..registers }
            }
            None => return None,
        };
    }
    None
}

/// Around a native call, the JIT keeps the Erlang stack's top either in `rbp` or in the process,
/// and the other is stale. The instruction that next restores `rsp` tells which.
fn resumes_from_rbp(pc: usize) -> bool {
    let mut code = [0; 160];
    memory::read_some(pc, &mut code);
    let restores = code.windows(3).find_map(|instruction| match instruction {
        // mov rsp, rbp
        [0x48, 0x89, 0xec] | [0x48, 0x8b, 0xe5] => Some(true),
        // mov rsp, [r13 + offset]
        [0x49, 0x8b, 0x65 | 0xa5] => Some(false),
        _ => None,
    });
    restores == Some(true)
}

/// A frame pointer points at the one before it, which is followed by a return address.
fn follow_frame_pointers(mut rbp: usize, top: usize, stack: &[usize], sample: &mut RawSample) {
    while let Some(place) = rbp.checked_sub(top).map(|bytes| bytes / WORD)
        && let Some(&earlier) = stack.get(place)
        && sample.linked.try_push(place as u16 + 1).is_ok()
    {
        rbp = earlier;
    }
}

fn read_stack(top: usize, end: usize, rbp: usize, code: &CodeMap, sample: &mut RawSample) {
    let (words, mut buffer) = (end.saturating_sub(top) / WORD, [0; INNER_WORDS]);
    let inner =
        memory::read_words(top, buffer.get_mut(..words.min(INNER_WORDS)).unwrap_or_default());
    follow_frame_pointers(rbp, top, inner, sample);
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
    let outer = if wanted > 0 { memory::read_words(end - WORD * wanted, outer) } else { &[] };
    let mut is_cut = outer.len() < left;
    for &word in outer.iter().rev().filter(|&&word| word % 4 == 0 && code.is_jit(word)) {
        if sample.erlang.last() != Some(&word) {
            is_cut |= sample.erlang.try_push(word).is_err();
        }
    }
    sample.erlang.get_mut(inner_frames..).unwrap_or_default().reverse();
    sample.cut_at = is_cut.then_some(inner_frames);
}
