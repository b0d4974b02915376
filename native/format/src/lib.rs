//! The `.ftr` trace file, which docs/format.md specifies byte by byte.
//!
//! Writing: a [`BlockWriter`] takes events, [`Frame`] packs its bytes, and a [`Framer`] numbers
//! the frames of one file. Reading: a [`Reader`] turns bytes into events in time order, and
//! a [`Source`] merges several readers. Ferrotrace's own [`records`] are structs.
//! Any input is safe to read: every length is checked before
//! memory is allocated for it.

#![forbid(unsafe_code)]

pub mod follow;
mod histogram;
mod kinds;
mod layout;
mod named;
mod read;
pub mod records;
mod secrets;
mod term;
mod write;

pub use histogram::Histogram;
pub use kinds::{Class, Kind, KindSet};
pub use layout::bytes::Malformed;
pub use layout::code::Code;
pub use layout::frame::{Frame, FrameKind, Framer, HEAD_BYTES, VERSION};
pub use layout::keyed::{Keyed, Names, Totals};
pub use layout::ring_layout;
pub use layout::wire::{MAX_DEPTH, MAX_TERM_BYTES, RARE_STREAM};
pub use named::Named;
pub use read::block::decode_fragment;
pub use read::definitions::{Definition, RecordDefinitions};
pub use read::error::{FileError, FileFault, Problem, ReadError};
pub use read::event::{Called, Event, Events, FunctionSymbol, Parts};
pub use read::meta::Meta;
pub use read::reader::{EventRun, Reader, Step};
pub use read::series::{Stream, rotation_number};
pub use read::source::Source;
pub use read::window::Window;
pub use records::{Record, RecordKind};
pub use secrets::{CodeWanted, Scrubber, SecretNames};
pub use term::from_term::{Change, FromTerm};
pub use term::{Cut, CutKind, Function, Id, IdKind, Term, external};
pub use write::block_writer::{
    BlockWriter, Checkpoint, Cursor, Fields, FunctionKey, Nameless, Namer, Shape, Word,
};
pub use write::rewriter::Rewriter;
pub use write::synthetic;
pub use write::trace_writer::TraceWriter;
