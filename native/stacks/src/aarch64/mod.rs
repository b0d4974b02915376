//! What depends on the instructions and registers of 64-bit Arm, and on how the JIT uses them.
//!
//! The Erlang stack has a register of its own. A call leaves its return address in the link register. A function
//! pushes that on the Erlang stack with its first instruction, and pops it before it leaves. One of the JIT's
//! helpers saves it in a frame on the thread's stack, if at all.

mod frame;
mod instructions;

use std::ops::Range;

pub use self::frame::return_address;
use self::instructions::{Instruction, reloads_erlang_stack};
pub use self::instructions::{far_jump, operands_before, return_from_first_call};
use crate::code::CodeMap;
use crate::memory::{Memory, PageCache};
use crate::raw_sample::RawSample;
use crate::registers::Registers;

/// The instruction that makes a system call.
pub const SYSTEM_CALL: [u8; 4] = 0xd400_0001_u32.to_le_bytes();

const MAX_HELPER_FRAME: usize = 64;

/// Whether a function's header could begin with this word.
pub fn begins_header(word: usize) -> bool {
    matches!(Instruction::decode(word as u32, 0), Instruction::Call { is_direct: true })
}

/// The caller's registers, for native code that has done nothing yet.
pub fn return_at_once(now: Registers, _: &mut PageCache<impl Memory>) -> Option<Registers> {
    Some(Registers { pc: now.link, link: 0, ..now })
}

/// `None` where the process's structure has it.
pub fn erlang_stack_top(jit: Registers, heap: Range<usize>, memory: &impl Memory) -> Option<usize> {
    Some(jit.erlang_stack).filter(|top| heap.contains(top) && !reloads_erlang_stack(jit.pc, memory))
}

/// A helper's frame points at the one right beside it. The last points at the scheduler's scratch words, which are no
/// frame, but can hold an old address in the JIT's code.
pub fn note_links(jit: Registers, memory: &impl Memory, code: &CodeMap, sample: &mut RawSample) {
    let mut frame = jit.frame;
    while let Some([earlier, link]) = memory.words(frame)
        && (1..=MAX_HELPER_FRAME).contains(&earlier.wrapping_sub(frame))
        && code.is_jit(link)
        && sample.links.try_push(link).is_ok()
    {
        frame = earlier;
    }
    if sample.links.is_empty() && code.is_jit(jit.link) {
        let _ = sample.links.try_push(jit.link);
    }
}
