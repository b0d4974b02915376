//! What depends on the instructions and registers of x86-64, and on how the JIT uses them.

pub mod capture;
pub mod frame;
pub mod instructions;
pub mod unwind;
