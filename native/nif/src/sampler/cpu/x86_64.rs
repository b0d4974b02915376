//! What the sampler does in its own way on x86-64.

use ferrotrace_stacks::Registers;

/// The registers that a signal has interrupted, and the one that has a system call's result.
pub fn interrupted(context: &libc::ucontext_t) -> (Registers, isize) {
    let [pc, sp, frame, process, result] =
        [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP, libc::REG_R13, libc::REG_RAX]
            .map(|name| context.uc_mcontext.gregs[name as usize] as usize);
    (Registers { pc, sp, frame, process, ..Registers::default() }, result as isize)
}

/// Those that unwinding needs, at this very place in the caller.
#[inline(always)]
pub fn here() -> Registers {
    let (pc, sp, frame);
    // SAFETY: it only copies three registers.
    unsafe {
        std::arch::asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp",
            out("rax") pc, out("rcx") sp, out("rdx") frame, options(nomem, nostack));
    }
    Registers { pc, sp, frame, ..Registers::default() }
}

/// Calls `function` with the argument, on another stack.
///
/// # Safety
/// `top` is the end of a stack that is big enough, aligned to 16 bytes, and used by nothing else.
pub unsafe fn call_on_stack<T>(top: usize, function: extern "C" fn(&mut T), argument: &mut T) {
    // SAFETY: the caller's promise. A C function preserves r12, and cannot unwind, so `rsp` is restored.
    unsafe {
        std::arch::asm!("mov r12, rsp", "mov rsp, rsi", "call rdx", "mov rsp, r12",
            in("rdi") argument, in("rsi") top, in("rdx") function, out("r12") _, clobber_abi("C"));
    }
}
