//! What can be wrong with a file.

use std::io;
use std::path::PathBuf;

use crate::layout::frame::VERSION;

/// A fault that costs part of a trace. Offsets count from the start of the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Problem {
    #[error("skipped {bytes} damaged bytes at offset {offset}")]
    Damaged { offset: u64, bytes: u64 },
    #[error("skipped events that do not follow the format")]
    Malformed,
    #[error("{count} frames are missing; is a file of the rotation left out?")]
    MissingFrames { count: u64 },
    #[error("no end after offset {offset}: the trace is still running, or the file was cut off")]
    CutOff { offset: u64 },
    #[error("ignored data after the end of the trace, at offset {offset}")]
    Garbage { offset: u64 },
}

/// A fault that stops reading.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum ReadError {
    #[error("not a Ferrotrace trace file")]
    NotATrace,
    #[error(
        "written in format version {0}, and this release reads up to {VERSION}; upgrade Ferrotrace"
    )]
    NewerVersion(u8),
}

/// A file that cannot be read at all.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
#[allow(missing_docs)]
pub struct FileError {
    pub path: PathBuf,
    pub cause: FileFault,
}

/// Why a file cannot be read.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum FileFault {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Read(#[from] ReadError),
}
