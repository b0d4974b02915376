//! Decodes the few kinds of instruction that a sample has to know, and recognises some sequences of them.
//!
//! Nothing here allocates or panics, except `operands_before`.

use crate::memory::Memory;
use crate::registers::FarJump;

pub const BYTES: usize = 4;
pub const ERLANG_STACK: u8 = 20;
pub const LINK: u8 = 30;
const PROCESS: u8 = 21;
/// The JIT's stubs jump through this register.
const SCRATCH: u8 = 14;
/// A stub loads an address in at most four instructions, and jumps with the next.
const STUB_INSTRUCTIONS: usize = 5;
/// The JIT loads a BIF's address within this many instructions of the end of the call.
const BIF_CALL_INSTRUCTIONS: usize = 7;
/// After a native call, it restores its registers within this many.
const RESTORING_INSTRUCTIONS: usize = 16;
/// The way from a NIF's entry to its call has fewer.
const MAX_STEPS: usize = 100;

/// Registers are given by number, and all have 64 bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Instruction {
    Jump(usize),
    /// It jumps there, or goes on.
    Branch(usize),
    JumpToRegister(u8),
    Call {
        is_direct: bool,
    },
    Return,
    Undefined,
    /// It adds a constant to a register, in place.
    Add(u8, i64),
    Load(Transfer),
    Store(Transfer),
    /// It loads the word at an address beside the code.
    LoadLiteral(u8, usize),
    /// It puts some bits into a register, which keeps those of the mask.
    Set {
        register: u8,
        bits: usize,
        kept: usize,
    },
    Other,
}

/// A load or a store of one register or two, at a constant distance from a base.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Transfer {
    pub first: u8,
    pub second: Option<u8>,
    pub base: u8,
    /// The bytes from the base, as it was before.
    pub offset: i64,
    /// What it adds to the base.
    pub moved: i64,
}

impl Transfer {
    /// The bytes from the base at which the register is loaded or stored, if it is.
    pub fn offset_of(&self, register: u8) -> Option<i64> {
        let place =
            [Some(self.first), self.second].iter().position(|&one| one == Some(register))?;
        Some(self.offset + 8 * place as i64)
    }
}

impl Instruction {
    /// `code` is the instruction that lies at `address`.
    pub fn decode(code: u32, address: usize) -> Self {
        let field = |from: u32, width: u32| code >> from & ((1 << width) - 1);
        let signed =
            |from: u32, width: u32| i64::from((code << (32 - from - width)) as i32 >> (32 - width));
        let relative = |from, width| address.wrapping_add_signed(4 * signed(from, width) as isize);
        let (first, base) = (field(0, 5) as u8, field(5, 5) as u8);
        // In both forms, 1 adds the distance to the base afterwards, and 3 beforehand.
        let transfer = |second, distance, indexing| {
            let offset = if indexing == 1 { 0 } else { distance };
            let moved = if indexing & 1 == 1 { distance } else { 0 };
            let transfer = Transfer { first, second, base, offset, moved };
            if field(22, 1) == 1 { Self::Load(transfer) } else { Self::Store(transfer) }
        };
        let is = |mask: u32, pattern: u32| code & mask == pattern;
        match () {
            _ if is(0xfc00_0000, 0x1400_0000) => Self::Jump(relative(0, 26)),
            _ if is(0xfc00_0000, 0x9400_0000) => Self::Call { is_direct: true },
            // b.cond, and then cbz and cbnz
            _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
                Self::Branch(relative(5, 19))
            }
            // tbz and tbnz
            _ if is(0x7e00_0000, 0x3600_0000) => Self::Branch(relative(5, 14)),
            _ if is(0xffff_fc1f, 0xd61f_0000) => Self::JumpToRegister(base),
            _ if is(0xffff_fc1f, 0xd63f_0000) => Self::Call { is_direct: false },
            _ if is(0xffff_fc1f, 0xd65f_0000) => Self::Return,
            _ if is(0xffff_0000, 0) => Self::Undefined,
            // add and sub
            _ if is(0xbf80_0000, 0x9100_0000) && first == base => {
                let amount = i64::from(field(10, 12)) << (12 * field(22, 1));
                Self::Add(first, if field(30, 1) == 1 { -amount } else { amount })
            }
            // ldp and stp
            _ if is(0xfe00_0000, 0xa800_0000) => {
                transfer(Some(field(10, 5) as u8), 8 * signed(15, 7), field(23, 2))
            }
            // ldr and str, with a signed distance and then with an unsigned one
            _ if is(0xffa0_0000, 0xf800_0000) => transfer(None, signed(12, 9), field(10, 2)),
            _ if is(0xff80_0000, 0xf900_0000) => transfer(None, 8 * i64::from(field(10, 12)), 0),
            _ if is(0xff00_0000, 0x5800_0000) => Self::LoadLiteral(first, relative(5, 19)),
            // movz and movk, of 32 bits too
            _ if is(0x5f80_0000, 0x5280_0000) => {
                let shift = 16 * field(21, 2);
                let kept = if field(29, 1) == 1 { !(0xffff << shift) } else { 0 };
                Self::Set { register: first, bits: (field(5, 16) as usize) << shift, kept }
            }
            _ => Self::Other,
        }
    }

    /// The one that lies at `address`.
    pub fn read(address: usize, memory: &impl Memory) -> Self {
        let mut code = [0; BYTES];
        memory.read(address, &mut code);
        Self::decode(u32::from_le_bytes(code), address)
    }

    /// Whether the next instruction is not reached from this one, or only after other code.
    pub fn leaves(self) -> bool {
        matches!(
            self,
            Self::Jump(_)
                | Self::JumpToRegister(_)
                | Self::Call { .. }
                | Self::Return
                | Self::Undefined
        )
    }
}

/// The instructions of `code`, which lies at `address`.
pub fn decode_all(address: usize, code: &[u8]) -> impl DoubleEndedIterator<Item = Instruction> {
    let decode = move |(index, &code): (usize, &[u8; BYTES])| {
        Instruction::decode(u32::from_le_bytes(code), address.wrapping_add(BYTES * index))
    };
    code.as_chunks().0.iter().enumerate().map(decode)
}

/// What some instructions in a row have put into the registers.
#[derive(Default)]
struct Constants([usize; 32]);

impl Constants {
    fn take(&mut self, instruction: Instruction, memory: &impl Memory) {
        match instruction {
            Instruction::LoadLiteral(register, address) => {
                self.0[usize::from(register)] = memory.word(address).unwrap_or(0);
            }
            Instruction::Set { register, bits, kept } => {
                let value = &mut self.0[usize::from(register)];
                *value = *value & kept | bits;
            }
            _ => {}
        }
    }
}

/// Around a native call that can move the Erlang stack, the JIT keeps its top in the process, and the register
/// is stale until it is loaded from there.
pub fn reloads_erlang_stack(pc: usize, memory: &impl Memory) -> bool {
    let mut code = [0; BYTES * RESTORING_INSTRUCTIONS];
    memory.read(pc, &mut code);
    let is_straight =
        |next: &Instruction| !next.leaves() && !matches!(next, Instruction::Branch(_));
    decode_all(pc, &code).take_while(is_straight).any(|next| {
        matches!(next, Instruction::Load(load) if load.base == PROCESS && load.offset_of(ERLANG_STACK).is_some())
    })
}

/// `code` is what lies at `address`.
pub fn far_jump(address: usize, code: &[u8]) -> Option<FarJump> {
    let loads_target = |instruction: &Instruction| {
        matches!(
            instruction,
            Instruction::Set { register: SCRATCH, .. } | Instruction::LoadLiteral(SCRATCH, _)
        )
    };
    match decode_all(address, code).take(STUB_INSTRUCTIONS).find(|one| !loads_target(one))? {
        Instruction::Jump(target) => Some(FarJump::To(target)),
        Instruction::JumpToRegister(SCRATCH) => Some(FarJump::Indirect),
        _ => None,
    }
}

/// The addresses that the call which returns to `address` may have loaded.
pub fn operands_before(address: usize, memory: &impl Memory) -> Vec<usize> {
    let start = address.wrapping_sub(BYTES * BIF_CALL_INSTRUCTIONS);
    let code = memory.bytes(start, BYTES * BIF_CALL_INSTRUCTIONS).unwrap_or_default();
    let mut backwards = decode_all(start, &code).rev();
    if !matches!(backwards.next(), Some(Instruction::Call { .. })) {
        return Vec::new();
    }
    let mut constants = Constants::default();
    for instruction in Vec::from_iter(backwards.take_while(|one| !one.leaves())).into_iter().rev() {
        constants.take(instruction, memory);
    }
    constants.0.into()
}

/// The address that the first call on the way from `address` returns to. The way takes no conditional jump.
pub fn return_from_first_call(mut address: usize, memory: &impl Memory) -> Option<usize> {
    let mut constants = Constants::default();
    for _ in 0..MAX_STEPS {
        let (instruction, next) = (Instruction::read(address, memory), address.wrapping_add(BYTES));
        constants.take(instruction, memory);
        address = match instruction {
            Instruction::Call { .. } => return Some(next),
            Instruction::Return | Instruction::Undefined => return None,
            Instruction::Jump(target) => target,
            Instruction::JumpToRegister(register) => constants.0[usize::from(register)],
            _ => next,
        };
    }
    None
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub const START: usize = 0x1000;

    /// Instructions that lie at `START`.
    pub struct Program(pub Vec<u8>);

    impl Program {
        pub fn new(instructions: &[u32]) -> Self {
            Program(instructions.iter().flat_map(|code| code.to_le_bytes()).collect())
        }
    }

    impl Memory for Program {
        fn read(&self, address: usize, into: &mut [u8]) -> usize {
            let rest = self.0.get(address.wrapping_sub(START)..).unwrap_or_default();
            let count = rest.len().min(into.len());
            into[..count].copy_from_slice(&rest[..count]);
            count
        }
    }

    fn decode(code: u32) -> Instruction {
        Instruction::decode(code, START)
    }

    #[test]
    fn jumps_have_their_targets_before_and_after_them() {
        // b .-8; b.ne .+8; cbz x0, .+12; tbnz w1, #0, .-4
        assert_eq!(decode(0x17ff_fffe), Instruction::Jump(START - 8));
        assert_eq!(decode(0x5400_0041), Instruction::Branch(START + 8));
        assert_eq!(decode(0xb400_0060), Instruction::Branch(START + 12));
        assert_eq!(decode(0x3707_ffe1), Instruction::Branch(START - 4));
    }

    #[test]
    fn a_load_or_store_says_how_it_moves_its_base() {
        let at_stack =
            Transfer { first: LINK, second: None, base: ERLANG_STACK, offset: 0, moved: 0 };
        // str x30, [x20, #-8]!; ldr x30, [x20], #8; ldr x30, [x20, #16]; ldp x25, x30, [x20], #16
        assert_eq!(
            decode(0xf81f_8e9e),
            Instruction::Store(Transfer { offset: -8, moved: -8, ..at_stack })
        );
        assert_eq!(decode(0xf840_869e), Instruction::Load(Transfer { moved: 8, ..at_stack }));
        assert_eq!(decode(0xf940_0a9e), Instruction::Load(Transfer { offset: 16, ..at_stack }));
        let pair = Transfer { first: 25, second: Some(LINK), moved: 16, ..at_stack };
        assert_eq!(decode(0xa8c1_7a99), Instruction::Load(pair));
    }

    #[test]
    fn the_way_to_a_call_leads_through_a_stub() {
        // mov x14, #0x1010; movk x14, #0, lsl 16; br x14; udf; b.le .+8; blr x8
        let code =
            Program::new(&[0xd282_020e, 0xf2a0_000e, 0xd61f_01c0, 0, 0x5400_004d, 0xd63f_0100]);
        assert_eq!(return_from_first_call(START, &code), Some(START + 24));
        assert_eq!(far_jump(START, &code.0), Some(FarJump::Indirect));
        assert_eq!(far_jump(START + 16, &code.0[16..]), None);
    }

    #[test]
    fn the_stack_is_stale_only_before_it_is_loaded_from_the_process() {
        // ldp x23, x20, [x21, #80]; ret; ldp x23, x20, [x21, #80]
        let code = Program::new(&[0xa945_52b7, 0xd65f_03c0, 0xa945_52b7]);
        assert!(reloads_erlang_stack(START, &code));
        assert!(!reloads_erlang_stack(START + 4, &code));
    }
}
