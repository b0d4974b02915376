//! What the writer and the reader agree on: frames, a block's tags, and the parts of a ring file.

pub mod bytes;
pub mod code;
pub mod frame;
pub mod keyed;
pub mod ring_layout;
pub mod wire;
