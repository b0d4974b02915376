//! The file destination, with its size limit or rotation.

use std::collections::{HashSet, VecDeque};
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use ferrotrace_format::{Frame, Framer, Word, rotation_number};

use crate::Host;
use crate::config::{FileConfig, OpenError};
use crate::lane::Gap;
use crate::names::Described;
use crate::outlet::{Parcel, end_frame};
use crate::recorder::{Reason, Recorder};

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

pub struct FileOutlet {
    config: FileConfig,
    file: File,
    framer: Framer,
    sequence: u64,
    /// Of the current file.
    size: u64,
    has_blocks: bool,
    described: Described,
    /// The files that exist and their events, oldest first.
    kept: VecDeque<(PathBuf, u64)>,
    /// Why the file takes no more events.
    closed: Option<&'static str>,
    gap: Option<Gap>,
    give_up_at: Option<Instant>,
    pub bytes: u64,
    pub overwritten: u64,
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
    fn clear_earlier_rotation(&self) -> Result<(), OpenError> {
        let Some(rotation) = &self.rotation else { return Ok(()) };
        let entries = self.path.read_dir().map_err(|error| OpenError::File(self.path(0), error))?;
        for name in entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()) {
            if rotation_number((&rotation.before, &rotation.after), &name).is_some() {
                let path = self.path.join(name);
                let removed = create(&path, self.overwrite).and_then(|_| fs::remove_file(&path));
                removed.map_err(|error| OpenError::File(path, error))?;
            }
        }
        Ok(())
    }
}

impl FileOutlet {
    pub fn new(config: FileConfig) -> Result<Self, OpenError> {
        config.clear_earlier_rotation()?;
        let path = config.path(0);
        let file = create(&path, config.overwrite)
            .map_err(|error| OpenError::File(path.clone(), error))?;
        Ok(FileOutlet {
            config,
            file,
            framer: Framer::default(),
            sequence: 0,
            size: 0,
            has_blocks: false,
            described: Described::default(),
            kept: VecDeque::from([(path, 0)]),
            closed: None,
            gap: None,
            give_up_at: None,
            bytes: 0,
            overwritten: 0,
        })
    }

    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.kept.iter().map(|(path, _)| path.clone())
    }

    pub fn begin<H: Host>(&mut self, recorder: &Recorder<H>) {
        let begun = self.write_opening(recorder);
        self.check(recorder, begun);
    }

    fn write_opening<H: Host>(&mut self, recorder: &Recorder<H>) -> io::Result<()> {
        let more = self.config.rotation.clone().map(|rotation| {
            let sequence = self.sequence.to_string();
            [
                ("sequence", sequence),
                ("name_before", rotation.before),
                ("name_after", rotation.after),
            ]
        });
        self.write(recorder, &recorder.opening(more.as_ref().map_or(&[], |more| more)))
    }

    /// Whether the parcel is in the file now.
    pub fn offer<H: Host>(&mut self, recorder: &Recorder<H>, parcel: &Parcel) -> bool {
        let written =
            self.closed.is_none() && self.append(recorder, &parcel.frame, &parcel.processes);
        match self.closed {
            Some(cause) if !written => parcel.lose(&mut self.gap, cause),
            _ => self.kept.back_mut().into_iter().for_each(|(_, events)| *events += parcel.events),
        }
        written
    }

    /// Writes what has been learnt about processes that the file uses.
    pub fn update_names<H: Host>(&mut self, recorder: &Recorder<H>, news: &HashSet<Word>) {
        if let Some(frame) = recorder.names_frame(self.described.among(news)) {
            self.note(recorder, &frame);
        }
    }

    pub fn note<H: Host>(&mut self, recorder: &Recorder<H>, frame: &Frame) {
        if self.closed.is_none() {
            self.append(recorder, frame, &[]);
        }
    }

    fn append<H: Host>(
        &mut self,
        recorder: &Recorder<H>,
        frame: &Frame,
        processes: &[Word],
    ) -> bool {
        let mut names = recorder.names_frame(self.described.add(processes));
        let size = (frame.size() + names.as_ref().map_or(0, Frame::size)) as u64;
        if self.size + size + CLOSING_BYTES > self.config.max_bytes {
            if self.config.rotation.is_none() {
                self.closed = Some("max_bytes");
                recorder.end(Reason::MaxBytes);
                return false;
            }
            // A block that is bigger than a whole file gets one to itself.
            if self.has_blocks {
                let rotated = self.rotate(recorder);
                if !self.check(recorder, rotated) {
                    return false;
                }
                names = recorder.names_frame(self.described.add(processes));
            }
        }
        self.has_blocks = true;
        let written = self.write(recorder, names.iter().chain([frame]));
        self.check(recorder, written)
    }

    fn check<H>(&mut self, recorder: &Recorder<H>, result: io::Result<()>) -> bool {
        if let Err(error) = &result {
            self.closed = Some("write_error");
            recorder.fail(error);
        }
        result.is_ok()
    }

    fn rotate<H: Host>(&mut self, recorder: &Recorder<H>) -> io::Result<()> {
        let path = self.config.path(self.sequence + 1);
        let keep = self.config.rotation.as_ref().map_or(1, |rotation| rotation.keep);
        if self.kept.len() >= keep
            && let Some((oldest, events)) = self.kept.pop_front()
        {
            // Someone may have moved it away to keep it.
            let _ = fs::remove_file(oldest);
            self.overwritten += events;
        }
        let next = create(&path, self.config.overwrite)?;
        self.kept.push_back((path, 0));
        let ended = self.write(recorder, [&end_frame("continued", self.overwritten)]);
        (self.file, self.size, self.has_blocks) = (next, 0, false);
        (self.sequence, self.described) = (self.sequence + 1, Described::default());
        ended.and_then(|()| self.write_opening(recorder))
    }

    /// Writes all of the frames, or as far as possible none.
    fn write<'a, H>(
        &mut self,
        recorder: &Recorder<H>,
        frames: impl IntoIterator<Item = &'a Frame>,
    ) -> io::Result<()> {
        let (mut bytes, mut framer) = (Vec::new(), self.framer.clone());
        frames.into_iter().for_each(|frame| framer.write(frame, &mut bytes));
        if let Err(error) = self.write_patiently(recorder, &bytes) {
            // On a full disk, this is what makes room for the end.
            let _ = self
                .file
                .set_len(self.size)
                .and_then(|()| self.file.seek(SeekFrom::Start(self.size)));
            return Err(error);
        }
        self.framer = framer;
        self.size += bytes.len() as u64;
        self.bytes += bytes.len() as u64;
        Ok(())
    }

    fn write_patiently<H>(&mut self, recorder: &Recorder<H>, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.file.write(bytes) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => bytes = &bytes[count..],
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    let now = Instant::now();
                    if recorder.reason().is_some()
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

    pub fn finish<H: Host>(&mut self, recorder: &Recorder<H>) {
        let gap = self.gap.and_then(|gap| Parcel::of_gaps(&mut [gap]));
        let end = end_frame(recorder.reason().unwrap_or(Reason::Stopped).name(), self.overwritten);
        let written = self.write(recorder, gap.iter().map(|parcel| &*parcel.frame).chain([&end]));
        self.check(recorder, written);
    }
}
