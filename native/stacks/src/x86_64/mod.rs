//! What depends on the instructions and registers of x86-64, and on how the JIT uses them.
//!
//! The Erlang stack is the CPU's own. The JIT goes over to the thread's stack for each native call.

mod frame;
mod instructions;

use std::ops::Range;

pub use self::frame::return_address;
pub use self::instructions::{
    CALL_OPCODE, far_jump, operands_before, resumes_from_rbp, return_from_first_call,
};
use crate::code::CodeMap;
use crate::memory::{Memory, PageCache, WORD};
use crate::raw_sample::RawSample;
use crate::registers::Registers;

/// The instruction that makes a system call.
pub const SYSTEM_CALL: [u8; 2] = [0x0f, 0x05];

/// Whether a function's header could begin with this word.
pub fn begins_header(word: usize) -> bool {
    word as u8 == CALL_OPCODE
}

/// The caller's registers, for native code that has done nothing yet.
pub fn return_at_once(now: Registers, stack: &mut PageCache<impl Memory>) -> Option<Registers> {
    Some(Registers { pc: stack.word(now.sp)?, sp: now.sp.wrapping_add(WORD), ..now })
}

/// `None` where the process's structure has it.
pub fn erlang_stack_top(jit: Registers, heap: Range<usize>, memory: &impl Memory) -> Option<usize> {
    match heap.contains(&jit.sp) {
        true => Some(jit.sp),
        false => resumes_from_rbp(jit.pc, memory).then_some(jit.frame),
    }
}

/// Every return address is on the Erlang stack.
pub fn note_links(_: Registers, _: &impl Memory, _: &CodeMap, _: &mut RawSample) {}
