//! What the sampler does in its own way on 64-bit Arm.

use ferrotrace_stacks::Registers;

/// The registers that a signal has interrupted, and the one that has a system call's result.
pub fn interrupted(context: &libc::ucontext_t) -> (Registers, isize) {
    let saved = &context.uc_mcontext;
    let [result, erlang_stack, process, frame, link] =
        [0, 20, 21, 29, 30].map(|number| saved.regs[number] as usize);
    let (pc, sp) = (saved.pc as usize, saved.sp as usize);
    (Registers { pc, sp, frame, process, erlang_stack, link }, result as isize)
}

/// Those that unwinding needs, at this very place in the caller.
#[inline(always)]
pub fn here() -> Registers {
    let (pc, sp, frame, erlang_stack, link);
    // SAFETY: it only copies five registers.
    unsafe {
        std::arch::asm!("adr x0, .", "mov x1, sp", "mov x2, x29", "mov x3, x20", "mov x4, x30",
            out("x0") pc, out("x1") sp, out("x2") frame, out("x3") erlang_stack, out("x4") link,
            options(nomem, nostack));
    }
    Registers { pc, sp, frame, erlang_stack, link, process: 0 }
}

/// Calls `function` with the argument, on another stack.
///
/// # Safety
/// `top` is the end of a stack that is big enough, aligned to 16 bytes, and used by nothing else.
pub unsafe fn call_on_stack<T>(top: usize, function: extern "C" fn(&mut T), argument: &mut T) {
    // SAFETY: the caller's promise. A C function preserves x20, and cannot unwind, so `sp` is restored.
    unsafe {
        std::arch::asm!("mov x20, sp", "mov sp, x1", "blr x2", "mov sp, x20",
            in("x0") argument, in("x1") top, in("x2") function, out("x20") _, clobber_abi("C"));
    }
}
