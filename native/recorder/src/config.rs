//! What a recorder is asked to do, and how its memory is divided.

use std::path::PathBuf;
use std::time::Duration;

use ferrotrace_format::{Keyed, MAX_TERM_BYTES, SecretNames, Shape, Word};

use crate::capture::{Detail, Rate, Selection};
use crate::sink::{FileConfig, FileError, StreamConfig};
use crate::status::Status;
use crate::triggers::Trigger;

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
    pub secrets: SecretNames,
    /// In CPUs. It paces the drain's reading of code.
    pub budget: Option<f64>,
    /// How long an idle thread's events can wait in its lane, if not the usual time.
    pub sweep_interval: Option<Duration>,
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
    pub live_queues: Vec<usize>,
    pub stream: Option<StreamConfig>,
    /// Processes and ports that are never traced, beside Ferrotrace's own. `None` hides nothing.
    pub hidden: Option<Vec<Word>>,
    pub within: bool,
    /// Whether calls are counted by their shown values too. It goes with [`Detail::Count`].
    pub statistics: bool,
    pub triggers: Vec<Trigger>,
    pub selection: Selection,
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
    File(FileError),
}

const FEED_PATIENCE: Duration = Duration::from_secs(5);
const SMALLEST_BLOCK: usize = 512;
const LARGEST_BLOCK: usize = 64 << 10;

impl Config {
    /// The flags that the recorder starts with.
    pub(crate) fn flags(&self) -> u64 {
        let flags = [
            (self.held, Status::HELD),
            (self.suspended, Status::SUSPENDED),
            (self.detail == Detail::Null, Status::DISCARDING),
            (self.hidden.is_some(), Status::HIDING),
            (self.within || !self.triggers.is_empty(), Status::HAS_TRIGGERS),
        ];
        flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag).sum()
    }

    /// The bytes that may wait for a file that has a thread of its own.
    pub(crate) fn file_queue(&self) -> usize {
        (self.buffer / 8).min(1 << 20)
    }

    /// The bytes that may wait for each live reader, and for a controller.
    fn queues(&self) -> impl Iterator<Item = usize> {
        self.live_queues.iter().copied().chain(self.stream.map(|stream| stream.queue_bytes))
    }

    /// How long the records of a feed may wait. Live readers want them soon, and a ring file is
    /// there for the last moments before a crash.
    pub(crate) fn feed_patience(&self) -> Duration {
        let is_awaited = self.queues().next().is_some() || self.ring_file.is_some();
        if is_awaited { Duration::ZERO } else { FEED_PATIENCE }
    }

    /// The shape and number of the blocks. They are small enough for each thread to have several
    /// and for a small file or ring to hold many.
    pub(crate) fn blocks(&self, threads: usize) -> Result<(Shape, usize), OpenError> {
        let queued: usize = self.queues().sum();
        let memory = self.buffer.saturating_sub(queued);
        let limits = [
            Some(memory / (8 * threads)),
            self.file.as_ref().map(|file| (file.max_bytes / 8) as usize),
            self.ring.map(|ring| ring / 64),
            self.stream.map(|stream| (stream.max_bytes / 8) as usize),
            self.queues().min().map(|bytes| bytes / 4),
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
