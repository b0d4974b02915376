//! A copy of the ring, as an ordinary trace file.

use std::collections::{HashSet, VecDeque};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use ferrotrace_format::{Frame, FrameKind, Framer, Keyed, Kind, Reader, Record, Step};

use super::file;
use super::metadata::Metadata;
use super::ring::Ring;
use super::traits::end_frame;

/// Room for the frames that say where a snapshot begins and ends.
const CLOSING_BYTES: usize = 256;

/// The ring at one moment. It gives the bytes of a trace file, a frame at a time.
pub struct Snapshot {
    frames: VecDeque<Arc<Frame>>,
    framer: Framer,
    /// The nanoseconds from its floor to its ceiling.
    pub span: u64,
}

/// What a saved snapshot holds.
#[derive(Debug, Default, Clone, Copy)]
pub struct Saved {
    /// Its events.
    pub events: u64,
    /// The events that its gaps stand for.
    pub dropped: u64,
    /// The file's size.
    pub bytes: u64,
}

impl Snapshot {
    /// The file is never bigger than the ring's capacity.
    pub(crate) fn new(mut ring: Ring, metadata: &Metadata, clock: [i64; 2]) -> Self {
        let processes: HashSet<_> =
            ring.blocks().flat_map(|block| &*block.processes).copied().collect();
        let mut frames =
            vec![metadata.header_frame(Keyed::new()), Frame::of_times(FrameKind::Clock, &clock)];
        frames.extend(metadata.records_frame(ring.capacity as u64));
        // Whatever else is in the file, events get a good part of it.
        frames.extend(
            metadata.names_frame(processes).filter(|names| names.size() < ring.capacity / 2),
        );
        ring.make_room(frames.iter().map(Frame::size).sum::<usize>() + CLOSING_BYTES);
        frames.push(Frame::of_times(FrameKind::Window, &[ring.floor, ring.ceiling]));
        let frames = (frames.into_iter().map(Arc::new))
            .chain(ring.blocks().map(|block| block.frame.clone()))
            .chain([end_frame("snapshot", ring.overwritten).into()]);
        Snapshot { frames: frames.collect(), framer: Framer::default(), span: ring.span() }
    }

    /// Writes the file. If that fails halfway, as on a full disk, no file is left.
    pub fn save(self, path: &Path, overwrite: bool) -> io::Result<Saved> {
        self.write(file::create(path, overwrite)?).inspect_err(|_| file::remove(path))
    }

    fn write(mut self, mut file: impl Write) -> io::Result<Saved> {
        let (mut reader, mut saved) = (Reader::default(), Saved::default());
        // The window cuts through blocks, so only reading them tells how many events are inside.
        loop {
            match (reader.advance().map_err(io::Error::other)?, reader.event()) {
                (Step::Event, Some(event)) if event.kind != Kind::Record => saved.events += 1,
                (Step::Event, Some(event)) => {
                    if let Some(Record::Gap(gap)) = event.record() {
                        saved.dropped += gap.count as u64;
                    }
                }
                (Step::NeedInput, _) => {
                    let Some(chunk) = self.next() else { return Ok(saved) };
                    file.write_all(&chunk)?;
                    saved.bytes += chunk.len() as u64;
                    reader.feed(&chunk);
                }
                _ => {}
            }
        }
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
