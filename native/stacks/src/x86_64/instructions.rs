//! Recognises the few sequences of the JIT's instructions that a sample has to know.

use iced_x86::{Code, Decoder, DecoderOptions};

use crate::memory::{Memory, WORD};

/// The first byte of the instruction that a function's header begins with.
pub const CALL_OPCODE: u8 = 0xe8;
/// The JIT loads a BIF's address within this many bytes of the end of the call.
const BIF_CALL_BYTES: usize = 26;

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

/// Where a jump of the kind that stubs are made of leads.
#[derive(Debug, PartialEq, Eq)]
pub enum FarJump {
    To(usize),
    /// To an address that lies beside the code.
    Indirect,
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
