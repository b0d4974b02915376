//! The constants of a block's encoding, shared by its writer and its reader.

/// The deepest nesting of a term. It keeps recursion within a dirty scheduler's smallest stack.
pub const MAX_DEPTH: usize = 200;
/// The most that the terms of one event may take.
pub const MAX_TERM_BYTES: usize = 1 << 20;
/// The stream that holds a ring's second copy of its rare events.
pub const RARE_STREAM: u32 = u32::MAX;
pub const MAX_SYMBOLS: usize = 1 << 16;

/// An event's first byte.
pub mod head {
    pub const NEW_TRACEE: u8 = 0x80;
    pub const SHORT: u8 = 0x40;
    pub const KIND: u8 = 0x3f;
}

/// The first byte of a long event's body.
pub mod field {
    pub const EXTRA: u8 = 0x01;
    pub const MATCH_RESULT: u8 = 0x02;
    pub const SCHEDULER: u8 = 0x04;
    pub const RETURNS: u8 = 0x08;
    pub const CALLER: u8 = 0x10;
    pub const DIRTY_IO: u8 = 0x80;
}

/// A definition's first byte.
pub mod symbol {
    pub const TERM: u8 = 0;
    pub const FUNCTION: u8 = 1;
}

/// A term's first byte. Those below `SMALL_SYMBOL` are the integers 0 to 127.
pub mod tag {
    pub const SMALL_SYMBOL: u8 = 0x80;
    pub const SMALL_TUPLE: u8 = 0xc0;
    pub const SMALL_TUPLE_END: u8 = 0xd0;
    pub const INTEGER: u8 = 0xe0;
    pub const SYMBOL: u8 = 0xe1;
    pub const TUPLE: u8 = 0xe2;
    pub const LIST: u8 = 0xe3;
    pub const END: u8 = 0xe4;
    pub const TAIL: u8 = 0xe5;
    pub const REST: u8 = 0xe6;
    pub const NIL: u8 = 0xe7;
    pub const MAP: u8 = 0xe8;
    pub const FLOAT: u8 = 0xe9;
    pub const BINARY: u8 = 0xea;
    pub const BINARY_PREFIX: u8 = 0xeb;
    pub const EXTERNAL: u8 = 0xec;
    pub const ATOM: u8 = 0xed;
    pub const CUT: u8 = 0xee;
    pub const CALL: u8 = 0xef;
}
