//! Recognises the few sequences of the JIT's instructions that a sample has to know.

use iced_x86::{Code, Decoder, DecoderOptions, Mnemonic, OpKind};

use crate::memory::{Memory, WORD};
use crate::registers::FarJump;

/// The first byte of the instruction that a function's header begins with.
pub const CALL_OPCODE: u8 = 0xe8;
/// The JIT loads a BIF's address within this many bytes of the end of the call.
const BIF_CALL_BYTES: usize = 26;
const LONGEST_INSTRUCTION: usize = 15;
/// The way from a NIF's entry to its call has fewer instructions.
const MAX_STEPS: usize = 100;

/// Around a native call, the JIT keeps the Erlang stack's top either in `rbp` or in the process,
/// and the other is stale. The instruction that next restores `rsp` tells which. This runs in
/// the signal handler, and so does without the decoder, which allocates on first use.
pub fn resumes_from_rbp(pc: usize, memory: &impl Memory) -> bool {
    let mut code = [0; 160];
    memory.read(pc, &mut code);
    let restores = code.windows(3).find_map(|instruction| match instruction {
        // mov rsp, rbp
        [0x48, 0x89, 0xec] | [0x48, 0x8b, 0xe5] => Some(true),
        // mov rsp, [r13 + offset]
        [0x49, 0x8b, 0x65 | 0xa5] => Some(false),
        _ => None,
    });
    restores == Some(true)
}

/// `code` is what lies at `address`.
pub fn far_jump(address: usize, code: &[u8]) -> Option<FarJump> {
    let jump = Decoder::with_ip(64, code, address as u64, DecoderOptions::NONE).decode();
    match jump.code() {
        Code::Jmp_rel32_64 => Some(FarJump::To(jump.near_branch_target() as usize)),
        Code::Jmp_rm64 if jump.is_ip_rel_memory_operand() => Some(FarJump::Indirect),
        _ => None,
    }
}

/// The addresses that the call which returns to `address` may have loaded, the nearest first. One has
/// eight bytes in the code, or four where the VM is loaded low.
pub fn operands_before(address: usize, memory: &impl Memory) -> Vec<usize> {
    let bytes =
        memory.bytes(address.wrapping_sub(BIF_CALL_BYTES), BIF_CALL_BYTES).unwrap_or_default();
    let operands = bytes.windows(WORD).rev().map(bytemuck::pod_read_unaligned::<usize>);
    operands.flat_map(|operand| [operand, operand as u32 as usize]).collect()
}

/// The address that the first call on the way from `address` returns to. The way takes no conditional jump.
pub fn return_from_first_call(mut address: usize, memory: &impl Memory) -> Option<usize> {
    let mut last_constant = None;
    for _ in 0..MAX_STEPS {
        let bytes = memory.bytes(address, LONGEST_INSTRUCTION)?;
        let instruction =
            Decoder::with_ip(64, &bytes, address as u64, DecoderOptions::NONE).decode();
        address = match (instruction.mnemonic(), instruction.op0_kind()) {
            (Mnemonic::Call, _) => return Some(instruction.next_ip() as usize),
            (Mnemonic::INVALID | Mnemonic::Ret, _) => return None,
            (Mnemonic::Jmp, OpKind::NearBranch64) => instruction.near_branch_target(),
            (Mnemonic::Jmp, _) => last_constant?,
            _ => instruction.next_ip(),
        } as usize;
        last_constant = instruction.try_immediate(1).ok();
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_far_jump_is_known_with_and_without_its_padding() {
        assert_eq!(far_jump(0x100, &[0xe9, 0x10, 0, 0, 0]), Some(FarJump::To(0x115)));
        assert_eq!(far_jump(0x100, &[0x40, 0xe9, 0xf0, 0xff, 0xff, 0xff]), Some(FarJump::To(0xf6)));
        assert_eq!(far_jump(0x100, &[0xff, 0x25, 0, 0, 0, 0]), Some(FarJump::Indirect));
    }

    #[test]
    fn a_short_jump_and_a_jump_to_a_register_are_no_far_jumps() {
        assert_eq!(far_jump(0x100, &[0xeb, 0x10]), None);
        assert_eq!(far_jump(0x100, &[0xff, 0xe0]), None);
    }
}
