//! The file destination, with its size limit or rotation.

use std::collections::{HashSet, VecDeque};
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use ferrotrace_format::{Frame, Framer, Keyed, Word, rotation_number};

use super::block::EncodedBlock;
use super::metadata::Metadata;
use super::names::Described;
use super::traits::{Ending, Sink, end_frame};
use crate::gap::{Gap, GapCause};
use crate::handle::Handle;
use crate::reason::Reason;
use crate::sync::locked;

/// Kept free for the last gap record and the end.
const CLOSING_BYTES: u64 = 300;
/// How long a pipe that takes nothing may hold up a trace that has ended.
const PATIENCE: Duration = Duration::from_secs(2);

/// Makes a file that only its owner can read, and that no other trace is writing.
pub fn create(path: &Path, overwrite: bool) -> io::Result<File> {
    // Not blocking, so that a pipe can hold up neither the start nor the end of a trace.
    let mut options = File::options();
    options
        .write(true)
        .create(true)
        .create_new(!overwrite)
        .mode(0o600)
        .custom_flags(libc::O_NONBLOCK);
    let file = options.open(path)?;
    if file.metadata()?.is_file() {
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(io::Error::from_raw_os_error(libc::EBUSY));
        }
        file.set_permissions(Permissions::from_mode(0o600))?;
        file.set_len(0)?;
    }
    Ok(file)
}

/// Deletes a file that is of no use. A pipe or a device stays.
pub fn remove(path: &Path) {
    if path.is_file() {
        let _ = fs::remove_file(path);
    }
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

/// A destination that cannot be made.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct FileError {
    pub path: PathBuf,
    pub cause: io::Error,
}

/// What a [`FileSink`] has written so far.
#[derive(Default, Clone)]
pub struct FileCounts {
    pub bytes: u64,
    /// The events in the files that the rotation has deleted.
    pub overwritten: u64,
    /// The sequence numbers of the files that exist.
    pub numbers: Range<u64>,
}

pub struct FileSink {
    config: FileConfig,
    handle: Arc<Handle>,
    metadata: Arc<Metadata>,
    counts: Arc<Mutex<FileCounts>>,
    framer: Framer,
    /// The current file, with its number and its size.
    file: File,
    sequence: u64,
    size: u64,
    has_blocks: bool,
    described: Described,
    /// The events in each file that exists, oldest first.
    events: VecDeque<u64>,
    /// Why the file takes no more events, and those that it has missed since.
    closed: Option<GapCause>,
    gap: Option<Gap>,
    give_up_at: Option<Instant>,
}

impl FileConfig {
    fn path(&self, sequence: u64) -> PathBuf {
        match &self.rotation {
            Some(rotation) => {
                self.path.join(format!("{}{sequence}{}", rotation.before, rotation.after))
            }
            None => self.path.clone(),
        }
    }

    /// Files left by an earlier rotation would be read as part of this one.
    fn clear_earlier_rotation(&self) -> Result<(), FileError> {
        let Some(rotation) = &self.rotation else { return Ok(()) };
        let entries =
            self.path.read_dir().map_err(|cause| FileError { path: self.path(0), cause })?;
        for name in entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()) {
            if rotation_number((&rotation.before, &rotation.after), &name).is_some() {
                let path = self.path.join(name);
                let removed = create(&path, self.overwrite).and_then(|_| fs::remove_file(&path));
                removed.map_err(|cause| FileError { path, cause })?;
            }
        }
        Ok(())
    }
}

impl FileSink {
    /// Makes the first file, which is still empty.
    pub fn new(
        config: FileConfig,
        handle: Arc<Handle>,
        metadata: Arc<Metadata>,
        counts: Arc<Mutex<FileCounts>>,
    ) -> Result<Self, FileError> {
        config.clear_earlier_rotation()?;
        let path = config.path(0);
        let file = create(&path, config.overwrite).map_err(|cause| FileError { path, cause })?;
        locked(&counts).numbers = 0..1;
        Ok(FileSink {
            config,
            handle,
            metadata,
            counts,
            framer: Framer::default(),
            file,
            sequence: 0,
            size: 0,
            has_blocks: false,
            described: Described::default(),
            events: VecDeque::from([0]),
            closed: None,
            gap: None,
            give_up_at: None,
        })
    }

    /// Deletes the file of a trace that did not start after all.
    pub fn discard(self) {
        remove(&self.config.path(0));
    }

    fn write_opening(&mut self) -> io::Result<()> {
        let more = match self.config.rotation.clone() {
            Some(rotation) => Keyed::from([
                ("sequence".into(), self.sequence.to_string()),
                ("name_before".into(), rotation.before),
                ("name_after".into(), rotation.after),
            ]),
            None => Keyed::new(),
        };
        let records = self.metadata.records_frame(self.config.max_bytes);
        let frames = [self.metadata.header_frame(more), self.metadata.clock_frame()];
        self.write(frames.iter().chain(&records))
    }

    /// Runs `write` unless the file is closed, and closes the file if it fails.
    fn while_open(&mut self, write: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        if self.closed.is_some() {
            return Ok(());
        }
        let written = self.begin_again_if_emptied().and_then(|()| write(self));
        written.inspect_err(|_| self.closed = Some(GapCause::WriteError))
    }

    /// logrotate's `copytruncate` empties a file while it is written. What follows is then made a
    /// whole file, with a header and a clock.
    fn begin_again_if_emptied(&mut self) -> io::Result<()> {
        let now = self.file.metadata()?;
        if !now.is_file() || now.len() >= self.size {
            return Ok(());
        }
        self.file.set_len(0)?;
        self.file.rewind()?;
        (self.size, self.has_blocks, self.described) = (0, false, Described::default());
        self.write_opening()
    }

    /// Writes a frame after the names of its processes. A file that is full is rotated or closed.
    fn append(&mut self, frame: &Frame, processes: &[Word]) -> io::Result<()> {
        let mut names = self.metadata.names_frame(self.described.add(processes));
        let size = (frame.size() + names.as_ref().map_or(0, Frame::size)) as u64;
        if self.size + size + CLOSING_BYTES > self.config.max_bytes {
            if self.config.rotation.is_none() {
                self.closed = Some(GapCause::MaxBytes);
                self.handle.end(Reason::MaxBytes);
                return Ok(());
            }
            // A block that is bigger than a whole file gets one to itself.
            if self.has_blocks {
                self.rotate()?;
                names = self.metadata.names_frame(self.described.add(processes));
            }
        }
        self.has_blocks = true;
        self.write(names.iter().chain([frame]))
    }

    fn rotate(&mut self) -> io::Result<()> {
        let keep = self.config.rotation.as_ref().map_or(1, |rotation| rotation.keep);
        if self.events.len() >= keep {
            let oldest = self.sequence + 1 - self.events.len() as u64;
            // Someone may have moved it away to keep it.
            let _ = fs::remove_file(self.config.path(oldest));
            let mut counts = locked(&self.counts);
            counts.overwritten += self.events.pop_front().unwrap_or(0);
            counts.numbers.start += 1;
        }
        let next = create(&self.config.path(self.sequence + 1), self.config.overwrite)?;
        self.events.push_back(0);
        locked(&self.counts).numbers.end += 1;
        let ended = self.write([&self.end_frame("continued")]);
        (self.file, self.size, self.has_blocks) = (next, 0, false);
        (self.sequence, self.described) = (self.sequence + 1, Described::default());
        ended.and_then(|()| self.write_opening())
    }

    fn end_frame(&self, reason: &str) -> Frame {
        end_frame(reason, locked(&self.counts).overwritten)
    }

    /// Writes all of the frames, or as far as possible none.
    fn write<'a>(&mut self, frames: impl IntoIterator<Item = &'a Frame>) -> io::Result<()> {
        let (mut bytes, mut framer) = (Vec::new(), self.framer.clone());
        frames.into_iter().for_each(|frame| framer.write(frame, &mut bytes));
        if let Err(error) = self.write_patiently(&bytes) {
            // On a full disk, this is what makes room for the end.
            let _ = self
                .file
                .set_len(self.size)
                .and_then(|()| self.file.seek(SeekFrom::Start(self.size)));
            return Err(error);
        }
        self.framer = framer;
        self.size += bytes.len() as u64;
        locked(&self.counts).bytes += bytes.len() as u64;
        Ok(())
    }

    /// Waits for a pipe that is full, but not for long once the trace has ended.
    fn write_patiently(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.file.write(bytes) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => bytes = &bytes[count..],
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    let now = Instant::now();
                    if self.handle.reason().is_some()
                        && now > *self.give_up_at.get_or_insert(now + PATIENCE)
                    {
                        return Err(io::Error::from_raw_os_error(libc::ETIMEDOUT));
                    }
                    sleep(Duration::from_millis(1));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl Sink for FileSink {
    fn begin(&mut self) -> io::Result<()> {
        self.while_open(Self::write_opening)
    }

    fn write_block(&mut self, block: &EncodedBlock) -> io::Result<bool> {
        if block.rare {
            return Ok(false);
        }
        let written = self.while_open(|sink| sink.append(&block.frame, &block.processes));
        if let Some(cause) = self.closed {
            block.lose(&mut self.gap, cause);
        } else if let Some(events) = self.events.back_mut() {
            *events += block.events;
        }
        written.map(|()| self.closed.is_none())
    }

    fn write_frame(&mut self, frame: &Frame) -> io::Result<()> {
        self.while_open(|sink| sink.append(frame, &[]))
    }

    fn update_names(&mut self, processes: &HashSet<Word>) -> io::Result<()> {
        let names = self.metadata.names_frame(self.described.among(processes));
        names.map_or(Ok(()), |frame| self.write_frame(&frame))
    }

    fn finish(&mut self, ending: Ending) -> io::Result<()> {
        self.begin_again_if_emptied()?;
        let gap = self.gap.and_then(|gap| EncodedBlock::of_gaps(&mut [gap]));
        let end = self.end_frame(ending.reason.name());
        self.write(gap.iter().map(|block| &*block.frame).chain([&end]))
    }
}
