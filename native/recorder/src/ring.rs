//! The flight recorder: the latest blocks, and snapshots of them.
//!
//! Threads' blocks overlap in time, so when one is evicted the others still hold older events,
//! with holes between them. A snapshot therefore starts after the newest evicted event, its floor,
//! and stops at the last watermark, its ceiling. Rare events have a second copy in a reserve of
//! their own, which shows below the floor.

use std::collections::{HashSet, VecDeque};
use std::io::{self, Write};
use std::path::Path;

use ferrotrace_format::{Frame, FrameKind, Framer, Kind, Reader, Step};

use crate::outlet::{Parcel, end_frame};
use crate::recorder::Recorder;
use crate::{Host, file, locked};

/// The reserve's part of a ring is one in this many.
pub const RESERVE: usize = 16;
/// What a parcel takes in memory beside its frame and processes.
const OVERHEAD: usize = 128;

#[derive(Clone, Default)]
struct Shelf {
    parcels: VecDeque<Parcel>,
    bytes: usize,
}

fn weight(parcel: &Parcel) -> usize {
    parcel.frame.size() + size_of_val(&*parcel.processes) + OVERHEAD
}

impl Shelf {
    fn push(&mut self, parcel: Parcel) {
        self.bytes += weight(&parcel);
        self.parcels.push_back(parcel);
    }

    fn evict_above(&mut self, bytes: usize) -> Option<Parcel> {
        let oldest = (self.bytes > bytes).then(|| self.parcels.pop_front())??;
        self.bytes -= weight(&oldest);
        Some(oldest)
    }
}

#[derive(Clone)]
pub struct Ring {
    capacity: usize,
    main: Shelf,
    rare: Shelf,
    floor: i64,
    ceiling: i64,
    pub overwritten: u64,
}

impl Ring {
    pub fn new(capacity: usize, start: i64) -> Self {
        let (main, rare) = Default::default();
        Ring { capacity, main, rare, floor: start - 1, ceiling: start - 1, overwritten: 0 }
    }

    pub fn push(&mut self, parcel: &Parcel) {
        if parcel.is_watermark() {
            self.ceiling = parcel.span.1;
        }
        if parcel.rare { &mut self.rare } else { &mut self.main }.push(parcel.clone());
        while self.rare.evict_above(self.capacity / RESERVE).is_some() {}
        self.shrink_to(self.capacity - self.capacity / RESERVE);
    }

    fn shrink_to(&mut self, bytes: usize) {
        while let Some(oldest) = self.main.evict_above(bytes) {
            if !oldest.is_watermark() {
                self.floor = self.floor.max(oldest.span.1);
                self.overwritten += oldest.events;
            }
        }
    }

    pub fn bytes(&self) -> u64 {
        (self.main.bytes + self.rare.bytes) as u64
    }

    pub fn span(&self) -> u64 {
        (self.ceiling - self.floor).max(0) as u64
    }

    pub fn clear(&mut self) {
        (self.main, self.rare) = Default::default();
    }

    fn parcels(&self) -> impl Iterator<Item = &Parcel> {
        self.rare.parcels.iter().chain(&self.main.parcels)
    }
}

/// The ring at one moment, as the bytes of an ordinary trace file, a frame at a time.
pub struct Snapshot {
    frames: VecDeque<std::sync::Arc<Frame>>,
    framer: Framer,
    /// The nanoseconds from its floor to its ceiling.
    pub span: u64,
}

impl<H: Host> Recorder<H> {
    /// What the ring holds up to the last sweep. `None` for a trace without a ring.
    pub fn snapshot(&self) -> Option<Snapshot> {
        let mut ring = locked(self.ring.as_ref()?).clone();
        let processes: HashSet<_> =
            ring.parcels().flat_map(|parcel| &*parcel.processes).copied().collect();
        let mut frames = Vec::from(self.opening(&[]));
        // Whatever else is in the file, events get at least half of it.
        frames.extend(self.names_frame(processes).filter(|names| names.size() < ring.capacity / 2));
        let closing = 256;
        let taken = frames.iter().map(Frame::size).sum::<usize>() + ring.rare.bytes + closing;
        ring.shrink_to(ring.capacity.saturating_sub(taken));
        frames.push(Frame::of_times(FrameKind::Window, &[ring.floor, ring.ceiling]));
        let frames = (frames.into_iter().map(Into::into))
            .chain(ring.parcels().map(|parcel| parcel.frame.clone()))
            .chain([end_frame("snapshot", ring.overwritten).into()]);
        Some(Snapshot { frames: frames.collect(), framer: Framer::default(), span: ring.span() })
    }
}

impl Iterator for Snapshot {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        let (frame, mut bytes) = (self.frames.pop_front()?, Vec::new());
        self.framer.write(&frame, &mut bytes);
        Some(bytes)
    }
}

impl Snapshot {
    /// Writes the file, and gives its events, the events in its gaps, and its bytes.
    pub fn save(mut self, path: &Path, overwrite: bool) -> io::Result<[u64; 3]> {
        let (mut file, mut reader) = (file::create(path, overwrite)?, Reader::default());
        let [mut events, mut dropped, mut bytes] = [0; 3];
        // The window cuts through blocks, so only reading them tells how many events are inside.
        loop {
            match (reader.advance().map_err(io::Error::other)?, reader.event()) {
                (Step::Event, Some(event)) if event.kind != Kind::Record => events += 1,
                (Step::Event, Some(record)) => {
                    dropped += record.gap().map_or(0, |(count, _)| count)
                }
                (Step::NeedInput, _) => match self.next() {
                    Some(chunk) => {
                        file.write_all(&chunk)?;
                        bytes += chunk.len() as u64;
                        reader.feed(&chunk);
                    }
                    None => return Ok([events, dropped, bytes]),
                },
                _ => {}
            }
        }
    }
}
