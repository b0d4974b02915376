//! Frames: the checksummed pieces that a file is made of.

use crate::layout::bytes::{Input, Malformed, Result, ensure};

/// The version of the format that this crate writes, and the newest that it reads.
pub const VERSION: u8 = 1;
/// The size of a frame's head, in every version.
pub const HEAD_BYTES: usize = 40;
pub const SYNC: [u8; 4] = *b"\x89FTR";
const MAX_PAYLOAD: usize = 16 << 20;
const STORED: u8 = 0;
const LZ4: u8 = 1;

/// What a frame holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FrameKind {
    /// Keyed text about the trace.
    Header = 1,
    /// Events.
    Block = 2,
    /// A time: nothing older follows.
    Watermark = 3,
    /// A monotonic time, and the wall time that it was.
    Clock = 4,
    /// What is known of some processes.
    Names = 5,
    /// Counts by function and by tag.
    Totals = 6,
    /// Keyed text on how the file ends.
    End = 7,
    /// Two times, a floor and a ceiling. Up to the floor only the rare stream counts; from there
    /// to the ceiling only the others; after that nothing.
    Window = 8,
    /// Where the parts of a ring file stand.
    Ring = 9,
    /// Definitions of Erlang records.
    Records = 10,
}

impl FrameKind {
    fn from_code(code: u8) -> Option<Self> {
        use FrameKind::*;
        [Header, Block, Watermark, Clock, Names, Totals, End, Window, Ring, Records]
            .into_iter()
            .find(|&kind| kind as u8 == code)
    }
}

/// A compressed and checksummed payload, ready for any number of files.
#[derive(Debug, Clone)]
pub struct Frame {
    kind: FrameKind,
    codec: u8,
    size: u32,
    checksum: u32,
    stored: Box<[u8]>,
}

impl Frame {
    /// Packs a payload.
    pub fn new(kind: FrameKind, payload: &[u8]) -> Self {
        let compressed = lz4_flex::block::compress(payload);
        let (codec, stored) = if compressed.len() < payload.len() {
            (LZ4, &compressed[..])
        } else {
            (STORED, payload)
        };
        let (size, checksum) = (payload.len() as u32, crc32fast::hash(stored));
        Frame { kind, codec, size, checksum, stored: stored.into() }
    }

    /// A watermark, clock, window or ring.
    pub fn of_times(kind: FrameKind, times: &[i64]) -> Self {
        Frame::new(kind, &times.iter().flat_map(|time| time.to_le_bytes()).collect::<Vec<_>>())
    }

    /// What the frame holds.
    pub fn kind(&self) -> FrameKind {
        self.kind
    }

    /// The bytes that it takes in a file.
    pub fn size(&self) -> usize {
        HEAD_BYTES + self.stored.len()
    }
}

/// Numbers the frames of one series: a file, or the files of a rotation.
///
/// The series and the rising number keep a reader that has lost its place from mistaking a
/// traced binary that holds trace frames for the file's own.
#[derive(Debug, Clone)]
pub struct Framer {
    series: u64,
    number: u64,
}

impl Default for Framer {
    fn default() -> Self {
        use std::hash::{BuildHasher, RandomState};
        Framer { series: RandomState::new().hash_one(std::time::SystemTime::now()), number: 0 }
    }
}

impl Framer {
    /// Appends the next frame.
    pub fn write(&mut self, frame: &Frame, out: &mut Vec<u8>) {
        self.write_as(self.number, frame, out);
    }

    /// The next frame's number.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Appends a frame under the given number.
    pub fn write_as(&mut self, number: u64, frame: &Frame, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&SYNC);
        out.extend_from_slice(&[VERSION, frame.kind as u8, frame.codec, 0]);
        out.extend_from_slice(&self.series.to_le_bytes());
        out.extend_from_slice(&number.to_le_bytes());
        for word in [frame.stored.len() as u32, frame.size, frame.checksum] {
            out.extend_from_slice(&word.to_le_bytes());
        }
        let checksum = crc32fast::hash(&out[start..]);
        out.extend_from_slice(&checksum.to_le_bytes());
        out.extend_from_slice(&frame.stored);
        self.number = number + 1;
    }
}

/// A frame's head, whose own checksum holds.
#[derive(Debug, Clone, Copy)]
pub struct Head {
    pub version: u8,
    /// `None` for a kind from a later release.
    pub kind: Option<FrameKind>,
    codec: u8,
    pub series: u64,
    pub number: u64,
    pub stored: usize,
    size: usize,
    checksum: u32,
}

impl Head {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let input = &mut Input(bytes);
        ensure(input.array()? == SYNC)?;
        let [version, kind, codec, _] = input.array()?;
        let series = u64::from_le_bytes(input.array()?);
        let number = u64::from_le_bytes(input.array()?);
        let mut word = || input.array().map(u32::from_le_bytes);
        let (stored, size, checksum) = (word()? as usize, word()? as usize, word()?);
        verify(&bytes[..HEAD_BYTES - 4], word()?)?;
        ensure(version > VERSION || stored.max(size) <= MAX_PAYLOAD)?;
        let kind = FrameKind::from_code(kind);
        Ok(Head { version, kind, codec, series, number, stored, size, checksum })
    }

    /// The frame as it was packed. One of an unknown kind becomes a ring state, which readers skip.
    pub fn frame(&self, stored: &[u8]) -> Frame {
        let (kind, size) = (self.kind.unwrap_or(FrameKind::Ring), self.size as u32);
        Frame { kind, codec: self.codec, size, checksum: self.checksum, stored: stored.into() }
    }

    pub fn unpack(&self, stored: &[u8]) -> Result<Vec<u8>> {
        verify(stored, self.checksum)?;
        let payload = match self.codec {
            STORED => stored.to_vec(),
            // LZ4 cannot expand by more than this.
            LZ4 if self.size <= 255 * stored.len() => {
                lz4_flex::block::decompress(stored, self.size).or(Err(Malformed))?
            }
            _ => return Err(Malformed),
        };
        ensure(payload.len() == self.size).map(|()| payload)
    }
}

/// A fuzzer would get no further than this.
fn verify(bytes: &[u8], checksum: u32) -> Result<()> {
    ensure(cfg!(fuzzing) || crc32fast::hash(bytes) == checksum)
}
