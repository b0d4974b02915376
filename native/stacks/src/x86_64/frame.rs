//! Finds where a function of the JIT's has its return address, from any of its instructions.
//!
//! A new frame is not cleared before its function's first call, so it can hold the return addresses
//! of earlier calls. Only the code tells those from the real one. This follows it to a return or a
//! tail call, and adds up what it does to the stack on the way.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashSet;

use crate::memory::{Memory, WORD};
use crate::registers::ReturnAddress;
use crate::tags::function;

/// In bytes, from the top of the stack as it was at the first instruction.
#[derive(Clone, Copy, Default)]
struct Pointers {
    rsp: i64,
    /// `None` until it is set on the way.
    rbp: Option<i64>,
}

enum Outcome {
    Found(ReturnAddress),
    Next(Pointers),
    /// The way goes on at this address.
    Jump(u64),
    /// It goes on at the next instruction, or at this address.
    Branch(u64),
    DeadEnd,
}

/// `code` is the function's from `address` on. Gives `None` if no way through it leads out.
pub fn return_address(address: usize, code: &[u8], memory: &impl Memory) -> Option<ReturnAddress> {
    // A function's code begins right after its name.
    let name_before = |address: usize| memory.words(address.wrapping_sub(3 * WORD));
    follow(address, code, |target| name_before(target).and_then(function).is_some())
}

fn follow(
    address: usize,
    code: &[u8],
    is_function_start: impl Fn(usize) -> bool,
) -> Option<ReturnAddress> {
    let start = address as u64;
    let (mut ways, mut visited) = (vec![(start, Pointers::default())], FxHashSet::default());
    while let Some((at, pointers)) = ways.pop() {
        let rest = at.checked_sub(start).and_then(|offset| code.get(offset as usize..));
        let Some(rest) = rest.filter(|_| visited.insert(at)) else { continue };
        let instruction = Decoder::with_ip(64, rest, at, DecoderOptions::NONE).decode();
        match outcome(&instruction, pointers, &is_function_start) {
            Outcome::Found(found) => return Some(found),
            Outcome::Next(changed) => ways.push((instruction.next_ip(), changed)),
            Outcome::Jump(target) => ways.push((target, pointers)),
            // The next instruction is tried first, as a test that fails often leads to an exception.
            Outcome::Branch(target) => {
                ways.extend([(target, pointers), (instruction.next_ip(), pointers)]);
            }
            Outcome::DeadEnd => {}
        }
    }
    None
}

fn outcome(
    instruction: &Instruction,
    pointers: Pointers,
    is_function_start: impl Fn(usize) -> bool,
) -> Outcome {
    let moved = |bytes: i64| Outcome::Next(Pointers { rsp: pointers.rsp + bytes, ..pointers });
    let leaves = || match u16::try_from(pointers.rsp / WORD as i64) {
        Ok(words) => Outcome::Found(ReturnAddress::After(words)),
        Err(_) => Outcome::DeadEnd,
    };
    let is_direct = instruction.op0_kind() == OpKind::NearBranch64;
    let target = instruction.near_branch_target();
    let constant = instruction.try_immediate(1).map_or(0, |bytes| i64::from(bytes as i32));
    match (instruction.mnemonic(), instruction.op0_register()) {
        (Mnemonic::INVALID | Mnemonic::Ud2 | Mnemonic::Int3, _) => Outcome::DeadEnd,
        (Mnemonic::Ret, _) => leaves(),
        (Mnemonic::Call, _) => Outcome::Next(pointers),
        (Mnemonic::Jmp, _) if is_direct && is_function_start(target as usize) => leaves(),
        (Mnemonic::Jmp, _) if is_direct => Outcome::Jump(target),
        (Mnemonic::Jmp, _) if is_through_a_table(instruction) => Outcome::Next(pointers),
        (Mnemonic::Jmp, _) if is_tail_call(instruction) => leaves(),
        (Mnemonic::Jmp, _) => Outcome::DeadEnd,
        _ if is_direct => Outcome::Branch(target),
        (Mnemonic::Add, Register::RSP) => moved(constant),
        (Mnemonic::Sub, Register::RSP) => moved(-constant),
        // Any other change of `rsp` goes over to the thread's stack for a native call, or comes back.
        (Mnemonic::Lea, Register::RSP) if instruction.memory_base() == Register::RSP => {
            moved(i64::from(instruction.memory_displacement32() as i32))
        }
        (Mnemonic::Push | Mnemonic::Pushfq, _) => moved(-(WORD as i64)),
        (Mnemonic::Pop | Mnemonic::Popfq, _) => moved(WORD as i64),
        (Mnemonic::Mov, Register::RBP) if instruction.op1_register() == Register::RSP => {
            Outcome::Next(Pointers { rbp: Some(pointers.rsp), ..pointers })
        }
        (Mnemonic::Leave, _) => match pointers.rbp {
            Some(rbp) => Outcome::Next(Pointers { rsp: rbp + WORD as i64, rbp: None }),
            None => Outcome::Found(ReturnAddress::AtFramePointer),
        },
        _ => Outcome::Next(pointers),
    }
}

/// The jump of a `case` on small integers, which one of the cases follows.
fn is_through_a_table(jump: &Instruction) -> bool {
    !matches!(jump.memory_index(), Register::None | Register::R12)
}

/// A fun's address is in a register. An exported function has several, of which `r12` picks one.
fn is_tail_call(jump: &Instruction) -> bool {
    jump.op0_kind() == OpKind::Register || jump.memory_index() == Register::R12
}

#[cfg(test)]
mod tests {
    use super::ReturnAddress::{After, AtFramePointer};
    use super::*;

    const RET: &[u8] = &[0xc3];
    const UD2: &[u8] = &[0x0f, 0x0b];
    const ADD_RSP_24: &[u8] = &[0x48, 0x83, 0xc4, 24];
    const LEA_RSP_MINUS_24: &[u8] = &[0x48, 0x8d, 0x64, 0x24, 0xe8];
    const CALL: &[u8] = &[0xe8, 0, 0x10, 0, 0];
    const LEAVE: &[u8] = &[0xc9];
    const START: usize = 0x1000;
    /// The start of another function.
    const OTHER: usize = 0x1105;

    fn found(instructions: &[&[u8]]) -> Option<ReturnAddress> {
        follow(START, &instructions.concat(), |address| address == OTHER)
    }

    #[test]
    fn a_frame_that_is_dropped_before_the_return_lies_above_the_return_address() {
        assert_eq!(found(&[CALL, ADD_RSP_24, RET]), Some(After(3)));
    }

    #[test]
    fn a_frame_that_is_not_made_yet_takes_no_room() {
        assert_eq!(found(&[LEA_RSP_MINUS_24, CALL, ADD_RSP_24, RET]), Some(After(0)));
    }

    #[test]
    fn a_tail_call_leaves_the_function() {
        let (to_other, to_fun) = (&[0xe9, 0xfc, 0, 0, 0], &[0xff, 0xe0]);
        assert_eq!(found(&[ADD_RSP_24, to_other]), Some(After(3)));
        assert_eq!(found(&[ADD_RSP_24, to_fun]), Some(After(3)));
    }

    #[test]
    fn a_branch_is_followed_where_the_next_instruction_leads_nowhere() {
        let skip_two_if_zero = &[0x74, 2];
        assert_eq!(found(&[skip_two_if_zero, UD2, ADD_RSP_24, RET]), Some(After(3)));
    }

    #[test]
    fn a_frame_pointer_is_used_only_once_the_function_has_set_it() {
        let enter = &[0x55, 0x48, 0x89, 0xe5];
        assert_eq!(found(&[LEAVE, RET]), Some(AtFramePointer));
        assert_eq!(found(&[enter, LEA_RSP_MINUS_24, LEAVE, RET]), Some(After(0)));
    }

    #[test]
    fn code_that_never_leaves_has_no_return_address() {
        let jump_to_itself = &[0xeb, 0xfe];
        assert_eq!(found(&[jump_to_itself]), None);
        assert_eq!(found(&[CALL]), None);
    }
}
