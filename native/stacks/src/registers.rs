//! What the code for each CPU is given, and what it finds out.

/// The registers that a sample needs.
#[derive(Debug, Default, Clone, Copy)]
pub struct Registers {
    /// The next instruction.
    pub pc: usize,
    /// The stack pointer.
    pub sp: usize,
    /// The frame pointer: `rbp`, or `x29`.
    pub frame: usize,
    /// Where the JIT keeps the running process: `r13`, or `x21`.
    pub process: usize,
    /// On Arm, where the JIT keeps the top of the Erlang stack: `x20`.
    pub erlang_stack: usize,
    /// On Arm, the return address of the last call: `x30`. Zero once that call has been unwound.
    pub link: usize,
}

/// How a CPU's tables for unwinding number the registers.
pub struct RegisterNumbers {
    pub sp: gimli::Register,
    pub frame: gimli::Register,
    pub process: gimli::Register,
    pub erlang_stack: Option<gimli::Register>,
    pub return_address: gimli::Register,
    pub vendor: gimli::Vendor,
}

#[cfg(target_arch = "aarch64")]
pub const NUMBERS: RegisterNumbers = RegisterNumbers {
    sp: gimli::AArch64::SP,
    frame: gimli::AArch64::X29,
    process: gimli::AArch64::X21,
    erlang_stack: Some(gimli::AArch64::X20),
    return_address: gimli::AArch64::X30,
    vendor: gimli::Vendor::AArch64,
};

#[cfg(not(target_arch = "aarch64"))]
pub const NUMBERS: RegisterNumbers = RegisterNumbers {
    sp: gimli::X86_64::RSP,
    frame: gimli::X86_64::RBP,
    process: gimli::X86_64::R13,
    erlang_stack: None,
    return_address: gimli::X86_64::RA,
    vendor: gimli::Vendor::Default,
};

/// Where a function of the JIT's has its return address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(dead_code, reason = "each CPU has only two of these")]
pub enum ReturnAddress {
    /// After so many words of the function's own.
    After(u16),
    /// Next to where the frame pointer points, which the JIT keeps under `+JPperf` on x86-64.
    AtFramePointer,
    /// In Arm's link register, as it is until the function has pushed it, and after it has popped it.
    InLink,
}

/// Where a jump of the kind that stubs are made of leads.
#[derive(Debug, PartialEq, Eq)]
pub enum FarJump {
    To(usize),
    /// To an address that lies beside the code.
    Indirect,
}
