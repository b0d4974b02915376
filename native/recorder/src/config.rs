//! What a recorder is asked to do, and how its memory is divided.

use std::io;
use std::path::PathBuf;

use ferrotrace_format::{Keyed, MAX_TERM_BYTES, Shape, Word};

use crate::triggers::Trigger;

/// How much of an event is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Detail {
    /// With its terms.
    #[default]
    Full,
    /// Without terms.
    Minimal,
    /// Totals only.
    Count,
    /// Nothing, not even a count.
    Null,
}

/// At most `count` events in each `window` nanoseconds.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs)]
pub struct Rate {
    pub count: u64,
    pub window: u64,
}

/// A file destination.
#[derive(Debug, Clone)]
pub struct FileConfig {
    /// The file, or the folder of a rotation.
    pub path: PathBuf,
    /// Whether what is there may be replaced.
    pub overwrite: bool,
    /// The most that one file may take. Without a rotation, reaching it ends the trace.
    pub max_bytes: u64,
    /// Whether to go on in further files.
    pub rotation: Option<Rotation>,
}

/// Files named `before`, a sequence number, `after`.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub struct Rotation {
    pub before: String,
    pub after: String,
    pub keep: usize,
}

/// Everything about one recorder. The options of `ferrotrace:start/2` explain the plain fields.
#[derive(Debug, Clone, Default)]
#[allow(missing_docs)]
pub struct Config {
    pub header: Keyed,
    /// The monotonic and the wall time at the start.
    pub clock: [i64; 2],
    pub detail: Detail,
    pub buffer: usize,
    pub max_term_bytes: usize,
    /// Whether it sees nothing until [`crate::Recorder::set_held`] says so.
    pub held: bool,
    pub suspended: bool,
    pub max_events: Option<u64>,
    /// Above this rate events are dropped.
    pub max_rate: Option<Rate>,
    /// Above this rate the trace ends.
    pub end_rate: Option<Rate>,
    pub file: Option<FileConfig>,
    pub ring: Option<usize>,
    pub ring_file: Option<PathBuf>,
    /// For each live reader, the bytes that may wait for it. They come out of `buffer`.
    pub taps: Vec<usize>,
    /// Whether callbacks and each function's calls are counted, for the budget.
    pub metered: bool,
    /// Processes and ports that are never traced, beside Ferrotrace's own. `None` hides nothing.
    pub hidden: Option<Vec<Word>>,
    /// Whether calls come with [`crate::bits`] that ask for return frames to be followed.
    pub frames: bool,
    pub within: bool,
    pub triggers: Vec<Trigger>,
    /// The kinds of event, as bits, that come only for the triggers to see.
    pub unselected: u64,
}

/// Why a recorder did not start.
#[derive(Debug)]
pub enum OpenError {
    /// Every slot is taken.
    TooMany,
    /// `buffer` has to be at least this, for the `max_term_bytes` asked.
    BufferTooSmall(usize),
    /// The OS has no memory or no thread to give.
    Resources,
    /// A destination cannot be made.
    File(PathBuf, io::Error),
}

const SMALLEST_BLOCK: usize = 512;
const LARGEST_BLOCK: usize = 64 << 10;

impl Config {
    /// The shape and number of the blocks. They are small enough for each thread to have several
    /// and for a small file or ring to hold many.
    pub(crate) fn blocks(&self, threads: usize) -> Result<(Shape, usize), OpenError> {
        let taps: usize = self.taps.iter().sum();
        let memory = self.buffer.saturating_sub(taps);
        let limits = [
            Some(memory / (8 * threads)),
            self.file.as_ref().map(|file| (file.max_bytes / 8) as usize),
            self.ring.map(|ring| ring / 64),
            self.taps.iter().min().map(|tap| tap / 4),
        ];
        let bytes = limits.into_iter().flatten().fold(LARGEST_BLOCK, usize::min);
        let term_bytes = self.max_term_bytes.min(MAX_TERM_BYTES);
        // Never fewer than the VM's own parts of an event, and Ferrotrace's records, can need.
        let event_symbols = (term_bytes / Shape::SYMBOL_COST).min(memory / 256).clamp(256, 8192);
        let shape = Shape { bytes: bytes.max(SMALLEST_BLOCK), term_bytes, event_symbols };
        match memory / shape.memory() {
            0 | 1 => Err(OpenError::BufferTooSmall(8 * shape.memory())),
            count => Ok((shape, count)),
        }
    }
}
