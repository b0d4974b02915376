//! Finds where a function of the JIT's has its return address, from any of its instructions.
//!
//! A new frame is not cleared before its function's first call, so it can hold the return addresses
//! of earlier calls. Only the code tells those from the real one. This follows it to where it pops that
//! address, and adds up what it does to the stack on the way.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::instructions::{BYTES, ERLANG_STACK, Instruction, LINK, decode_all};
use crate::memory::{Memory, WORD};
use crate::registers::ReturnAddress;

/// A function leaves within this many instructions of popping its return address.
const LEAVING_INSTRUCTIONS: usize = 8;

/// The bytes from the top of the stack at which the instruction finds the return address, if it pops that.
fn pops_link(instruction: Instruction) -> Option<i64> {
    match instruction {
        Instruction::Load(load) if load.base == ERLANG_STACK => load.offset_of(LINK),
        _ => None,
    }
}

/// Whether the instruction at `address` is a function's first, or one of its last few.
fn is_in_link(address: usize, memory: &impl Memory) -> bool {
    let pushes_link = matches!(
        Instruction::read(address, memory),
        Instruction::Store(store) if store.base == ERLANG_STACK && store.first == LINK
    );
    let earlier = |steps| Instruction::read(address.wrapping_sub(BYTES * steps), memory);
    let mut straight = (1..=LEAVING_INSTRUCTIONS).map(earlier).take_while(|one| !one.leaves());
    pushes_link || straight.any(|one| pops_link(one).is_some())
}

/// `code` is the function's from `address` on. Gives `None` if no way through it leads out.
pub fn return_address(address: usize, code: &[u8], memory: &impl Memory) -> Option<ReturnAddress> {
    if is_in_link(address, memory) {
        return Some(ReturnAddress::InLink);
    }
    // Each way has the bytes that it has dropped from the stack so far.
    let (mut ways, mut visited) = (vec![(address, 0)], FxHashSet::default());
    while let Some((at, dropped)) = ways.pop() {
        let rest = at.checked_sub(address).and_then(|offset| code.get(offset..));
        let instruction =
            rest.filter(|_| visited.insert(at)).and_then(|rest| decode_all(at, rest).next());
        let Some(instruction) = instruction else { continue };
        if let Some(offset) = pops_link(instruction) {
            return u16::try_from((dropped + offset) / WORD as i64).ok().map(ReturnAddress::After);
        }
        let next = at + BYTES;
        match instruction {
            Instruction::Return | Instruction::Undefined => {}
            Instruction::Jump(target) => ways.push((target, dropped)),
            // The next instruction is tried first, as a test that fails often leads to an exception.
            Instruction::Branch(target) => ways.extend([(target, dropped), (next, dropped)]),
            Instruction::Add(ERLANG_STACK, bytes) => ways.push((next, dropped + bytes)),
            Instruction::Load(transfer) | Instruction::Store(transfer)
                if transfer.base == ERLANG_STACK =>
            {
                ways.push((next, dropped + transfer.moved));
            }
            // A tail call has popped the address before. So a jump to a register is that of a `case` on small
            // integers, which one of the cases follows, after its table if that is short.
            Instruction::JumpToRegister(_) => {
                ways.push((first_case(next..address + code.len(), memory).unwrap_or(next), dropped))
            }
            _ => ways.push((next, dropped)),
        }
    }
    None
}

/// The first entry of a table of addresses in this code, if one lies at its start.
fn first_case(code: Range<usize>, memory: &impl Memory) -> Option<usize> {
    let table = (0..4).map(|index| memory.word(code.start + BYTES * index));
    table.flatten().find(|entry| code.contains(entry))
}

#[cfg(test)]
mod tests {
    use super::ReturnAddress::{After, InLink};
    use super::*;
    use crate::aarch64::instructions::tests::{Program, START};

    const PUSH_LINK: u32 = 0xf81f_8e9e;
    const POP_LINK: u32 = 0xf840_869e;
    const MAKE_FRAME_OF_3: u32 = 0xd100_6294;
    const DROP_3: u32 = 0x9100_6294;
    const CALL: u32 = 0x9400_0100;
    const COUNT_REDUCTION: u32 = 0x7100_06d6;
    const RET: u32 = 0xd65f_03c0;

    /// For each of the instructions.
    fn found(instructions: &[u32]) -> Vec<Option<ReturnAddress>> {
        let code = Program::new(instructions);
        let at = |index| return_address(START + BYTES * index, &code.0[BYTES * index..], &code);
        (0..instructions.len()).map(at).collect()
    }

    #[test]
    fn the_return_address_goes_from_the_register_to_the_stack_and_back() {
        let function = [PUSH_LINK, MAKE_FRAME_OF_3, CALL, DROP_3, POP_LINK, COUNT_REDUCTION, RET];
        let expected = [InLink, After(0), After(3), After(3), After(0), InLink, InLink];
        assert_eq!(found(&function), expected.map(Some));
    }

    #[test]
    fn the_clause_after_a_return_has_its_address_on_the_stack() {
        assert_eq!(found(&[POP_LINK, RET, DROP_3, POP_LINK, RET])[2], Some(After(3)));
    }

    #[test]
    fn a_branch_is_followed_where_the_next_instruction_leads_nowhere() {
        let skip_one_if_equal = 0x5400_0040;
        assert_eq!(found(&[skip_one_if_equal, 0, DROP_3, POP_LINK, RET])[0], Some(After(3)));
    }

    #[test]
    fn code_that_never_leaves_has_no_return_address() {
        let jump_to_itself = 0x1400_0000;
        assert_eq!(found(&[jump_to_itself]), [None]);
    }
}
