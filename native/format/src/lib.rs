//! The `.ftr` trace file, which docs/format.md specifies byte by byte.
//!
//! Writing: a [`BlockWriter`] takes events, [`Frame`] packs its bytes, and a [`Framer`] numbers
//! the frames of one file. Reading: a [`Reader`] turns bytes into events in time order, and
//! [`Files`] merges several readers. Any input is safe to read: every length is checked before
//! memory is allocated for it.

#![forbid(unsafe_code)]

pub mod follow;
mod kinds;
mod layout;
mod read;
mod secrets;
mod tally;
mod term;
mod write;

pub use kinds::{Class, CpuState, Kind, KindSet, RecordKind, WAITING_FOR_WORK};
pub use layout::bytes::Malformed;
pub use layout::code::Code;
pub use layout::frame::{Frame, FrameKind, Framer, HEAD_BYTES, VERSION};
pub use layout::keyed::{Keyed, Names, Totals};
pub use layout::ring_layout;
pub use layout::wire::{MAX_DEPTH, MAX_TERM_BYTES, RARE_STREAM};
pub use read::block::decode_fragment;
pub use read::definitions::{Definition, Records};
pub use read::error::{FileError, FileFault, Problem, ReadError};
pub use read::event::{Called, Event, Parts};
pub use read::meta::Meta;
pub use read::reader::{Reader, Step};
pub use read::series::rotation_number;
pub use read::source::Files;
pub use secrets::{CodeWanted, Scrubber, SecretNames};
pub use tally::{Tally, bucket};
pub use term::{Cut, CutKind, Function, Id, IdKind, Term, external};
pub use write::block_writer::{
    BlockWriter, Checkpoint, Cursor, Fields, FunctionKey, Nameless, Namer, Shape, Word,
};
pub use write::rewriter::Rewriter;
pub use write::synthetic;
