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
use std::path::Path;
use std::sync::Arc;

use ferrotrace_format::ring_layout::{Part, RingState, SLOT_BYTES};
use ferrotrace_format::{Frame, Framer, Word};

use super::block::EncodedBlock;
use super::file;
use super::metadata::Metadata;
use super::names::Described;
use super::ring::RESERVE;
use super::traits::{Ending, Sink};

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
    metadata: Arc<Metadata>,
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
    pub fn new(path: &Path, size: u64, metadata: Arc<Metadata>, start: i64) -> io::Result<Self> {
        if path.metadata().is_ok_and(|earlier| !earlier.is_file()) {
            return Err(io::Error::from_raw_os_error(libc::EINVAL));
        }
        if let Ok(Err(fs::TryLockError::WouldBlock)) =
            File::open(path).map(|earlier| earlier.try_lock())
        {
            return Err(io::Error::from_raw_os_error(libc::EBUSY));
        }
        let fresh = path.with_added_extension("new");
        let made = Self::make(&fresh, size, metadata, start).and_then(|ring| {
            match fs::rename(path, path.with_added_extension("prev")) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => fs::rename(&fresh, path)?,
            }
            Ok(ring)
        });
        made.inspect_err(|_| drop(fs::remove_file(&fresh)))
    }

    fn make(path: &Path, size: u64, metadata: Arc<Metadata>, start: i64) -> io::Result<Self> {
        let opening = metadata.opening();
        let from = 3 * SLOT_BYTES + opening.iter().map(|frame| frame.size() as u64).sum::<u64>();
        let (border, end) = (from + size / RESERVE as u64, size.max(from + size / 2));
        let mut file = file::create(path, true)?;
        io::copy(&mut io::repeat(0).take(end), &mut file)?;
        let mut ring = RingFile {
            metadata,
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

    fn write_names(&mut self, block: &EncodedBlock) -> io::Result<()> {
        // Names go round with the blocks, so they are written anew several times a round.
        self.since_described += block.frame.size() as u64;
        if self.since_described > self.circles[1].place.end / 8 {
            (self.described, self.since_described) = Default::default();
        }
        let processes = if block.rare {
            block.processes.to_vec()
        } else {
            self.described.add(&block.processes)
        };
        match self.metadata.names_frame(processes) {
            Some(names) => self.append(&names, block.rare, None),
            None => Ok(()),
        }
    }
}

impl Sink for RingFile {
    fn write_block(&mut self, block: &EncodedBlock) -> io::Result<bool> {
        if block.is_watermark() {
            self.append(&block.frame, false, None)?;
            self.state.ceiling = block.span.1;
            self.write_state()?;
        } else {
            self.write_names(block)?;
            self.append(&block.frame, block.rare, Some(block.span.1))?;
        }
        Ok(true)
    }

    fn write_frame(&mut self, frame: &Frame) -> io::Result<()> {
        self.append(frame, false, None)?;
        self.write_state()
    }

    fn update_names(&mut self, processes: &HashSet<Word>) -> io::Result<()> {
        let names = self.metadata.names_frame(self.described.among(processes));
        names.map_or(Ok(()), |frame| self.write_frame(&frame))
    }

    fn finish(&mut self, ending: Ending) -> io::Result<()> {
        self.write(Part::End.number(0), &ending.frame(), 2 * SLOT_BYTES)
    }
}
