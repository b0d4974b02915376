//! The ring's mirror on disk, which outlives the VM.
//!
//! The writer can be killed between any two writes, and in the middle of one. So a state that
//! gives up the oldest frames is written before their bytes are, and new frames count only once a
//! later state says so.

use std::collections::{HashSet, VecDeque};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ferrotrace_format::ring_layout::{Part, RingState, SLOT_BYTES};
use ferrotrace_format::{Frame, Framer, Word};

use crate::names::Described;
use crate::outlet::Parcel;
use crate::recorder::Recorder;
use crate::ring::RESERVE;
use crate::{Host, file};

/// A stretch of the file that is written round and round.
struct Circle {
    part: Part,
    place: Range<u64>,
    next: u64,
    /// The live frames' offsets, and for blocks their last time. Oldest first.
    live: VecDeque<(u64, Option<i64>)>,
    indexes: Range<u64>,
}

impl Circle {
    fn new(part: Part, place: Range<u64>) -> Self {
        Circle { part, next: place.start, place, live: VecDeque::new(), indexes: 0..0 }
    }

    /// Finds the place for a frame. Also gives the newest time in what has to go to make room.
    fn allot(&mut self, size: u64) -> (u64, Option<i64>) {
        let wraps = self.next + size > self.place.end;
        let at = if wraps { self.place.start } else { self.next };
        let mut newest = None;
        while let Some(&(offset, time)) = self.live.front() {
            if !((at..at + size).contains(&offset) || (wraps && offset >= self.next)) {
                break;
            }
            self.live.pop_front();
            (self.indexes.start, newest) = (self.indexes.start + 1, newest.max(time));
        }
        self.next = at + size;
        (at, newest)
    }
}

pub struct RingFile {
    pub path: PathBuf,
    file: File,
    framer: Framer,
    /// The reserve, then the main part.
    circles: [Circle; 2],
    /// As last written.
    state: RingState,
    states: u64,
    described: Described,
    /// The bytes since the processes were last described afresh.
    since_described: u64,
}

impl RingFile {
    /// Takes all of the file's space now. An earlier file becomes `.prev` only once that worked.
    pub fn new<H: Host>(
        path: &Path,
        size: u64,
        recorder: &Recorder<H>,
        start: i64,
    ) -> io::Result<Self> {
        if path.metadata().is_ok_and(|earlier| !earlier.is_file()) {
            return Err(io::Error::from_raw_os_error(libc::EINVAL));
        }
        if let Ok(Err(fs::TryLockError::WouldBlock)) =
            File::open(path).map(|earlier| earlier.try_lock())
        {
            return Err(io::Error::from_raw_os_error(libc::EBUSY));
        }
        let fresh = path.with_added_extension("new");
        let made = Self::make(&fresh, size, recorder, start).and_then(|ring| {
            match fs::rename(path, path.with_added_extension("prev")) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => fs::rename(&fresh, path)?,
            }
            Ok(RingFile { path: path.into(), ..ring })
        });
        made.inspect_err(|_| drop(fs::remove_file(&fresh)))
    }

    fn make<H: Host>(
        path: &Path,
        size: u64,
        recorder: &Recorder<H>,
        start: i64,
    ) -> io::Result<Self> {
        let opening = recorder.opening(&[]);
        let from = 3 * SLOT_BYTES + opening.iter().map(|frame| frame.size() as u64).sum::<u64>();
        let (border, end) = (from + size / RESERVE as u64, size.max(from + size / 2));
        let mut file = file::create(path, true)?;
        io::copy(&mut io::repeat(0).take(end), &mut file)?;
        let mut ring = RingFile {
            path: path.into(),
            file,
            framer: Framer::default(),
            circles: [
                Circle::new(Part::Reserve, from..border),
                Circle::new(Part::Main, border..end),
            ],
            state: RingState { floor: start - 1, ceiling: start - 1, ..RingState::default() },
            states: 0,
            described: Described::default(),
            since_described: 0,
        };
        let mut at = 3 * SLOT_BYTES;
        for (index, frame) in (0..).zip(&opening) {
            ring.write(Part::Opening.number(index), frame, at)?;
            at += frame.size() as u64;
        }
        ring.write_state().map(|()| ring)
    }

    fn write(&mut self, number: u64, frame: &Frame, at: u64) -> io::Result<()> {
        let mut bytes = Vec::new();
        self.framer.write_as(number, frame, &mut bytes);
        self.file.write_all_at(&bytes, at)
    }

    fn write_state(&mut self) -> io::Result<()> {
        [self.state.reserve, self.state.main] =
            self.circles.each_ref().map(|circle| circle.indexes.clone());
        self.write(
            Part::State.number(self.states),
            &self.state.frame(),
            self.states % 2 * SLOT_BYTES,
        )?;
        self.states += 1;
        Ok(())
    }

    fn append(&mut self, frame: &Frame, rare: bool, last_time: Option<i64>) -> io::Result<()> {
        let (size, circle) = (frame.size() as u64, &mut self.circles[usize::from(!rare)]);
        let oldest = circle.indexes.start;
        let fits = size <= circle.place.end - circle.place.start;
        let (at, newest_lost) = if fits { circle.allot(size) } else { (0, last_time) };
        let (number, gave_up) =
            (circle.part.number(circle.indexes.end), circle.indexes.start != oldest);
        self.state.floor = self.state.floor.max(newest_lost.filter(|_| !rare).unwrap_or(i64::MIN));
        if gave_up {
            self.write_state()?;
        }
        if fits {
            self.write(number, frame, at)?;
            let circle = &mut self.circles[usize::from(!rare)];
            circle.live.push_back((at, last_time));
            circle.indexes.end += 1;
        }
        Ok(())
    }

    pub fn push<H: Host>(&mut self, recorder: &Recorder<H>, parcel: &Parcel) -> io::Result<()> {
        if parcel.is_watermark() {
            self.append(&parcel.frame, false, None)?;
            self.state.ceiling = parcel.span.1;
            return self.write_state();
        }
        // Names go round with the blocks, so they are written anew several times a round.
        self.since_described += parcel.frame.size() as u64;
        if self.since_described > self.circles[1].place.end / 8 {
            (self.described, self.since_described) = Default::default();
        }
        let strangers = if parcel.rare {
            parcel.processes.to_vec()
        } else {
            self.described.add(&parcel.processes)
        };
        if let Some(names) = recorder.names_frame(strangers) {
            self.append(&names, parcel.rare, None)?;
        }
        self.append(&parcel.frame, parcel.rare, Some(parcel.span.1))
    }

    pub fn update_names<H: Host>(
        &mut self,
        recorder: &Recorder<H>,
        news: &HashSet<Word>,
    ) -> io::Result<()> {
        recorder.names_frame(self.described.among(news)).map_or(Ok(()), |frame| self.note(&frame))
    }

    pub fn note(&mut self, frame: &Frame) -> io::Result<()> {
        self.append(frame, false, None).and_then(|()| self.write_state())
    }

    pub fn finish(&mut self, end: &Frame) -> io::Result<()> {
        self.write(Part::End.number(0), end, 2 * SLOT_BYTES)
    }
}
