//! The `.ftr` trace file, which docs/format.md specifies byte by byte.
//!
//! Writing: a [`BlockWriter`] takes events, [`Frame`] packs its bytes, and a [`Framer`] numbers
//! the frames of one file. Reading: a [`Reader`] turns bytes into events in time order, and
//! [`Files`] merges several readers. Any input is safe to read: every length is checked before
//! memory is allocated for it.

#![forbid(unsafe_code)]

mod block;
mod block_writer;
mod bytes;
mod code;
mod deframer;
mod event;
pub mod external;
mod files;
pub mod follow;
mod frame;
mod kinds;
mod meta;
mod reader;
mod records;
mod rewriter;
pub mod ring_layout;
mod secrets;
mod series;
pub mod synthetic;
mod tally;
mod term;
mod term_decoder;
mod term_writer;
mod timeline;
mod wire;

pub use block::decode_fragment;
pub use block_writer::{
    BlockWriter, Checkpoint, Fields, FunctionKey, Nameless, Namer, Pen, Shape, Word,
};
pub use bytes::Malformed;
pub use code::Code;
pub use event::{Called, Event, Parts};
pub use files::{Cause, FileError, Files};
pub use frame::{Frame, FrameKind, Framer, HEAD_BYTES, VERSION};
pub use kinds::{Class, CpuState, Kind, KindSet, RecordKind, WAITING_FOR_WORK};
pub use meta::{Keyed, Meta, Names, Totals};
pub use reader::{Problem, ReadError, Reader, Step};
pub use records::{Definition, Records};
pub use rewriter::Rewriter;
pub use secrets::{CodeWanted, Scrubber, SecretNames};
pub use series::rotation_number;
pub use tally::{Tally, bucket};
pub use term::{Cut, CutKind, Function, Id, IdKind, Term};
pub use wire::{MAX_DEPTH, MAX_TERM_BYTES, RARE_STREAM};
