//! Finds the frames in a stream of bytes, and finds its place again after damage.

use memchr::memmem;

use crate::layout::frame::{HEAD_BYTES, Head, SYNC, VERSION};
use crate::read::error::{Problem, ReadError};

/// A file with no frame this near its start is not a trace. No header is as big.
const SEARCH_LIMIT: u64 = 2 << 20;

pub enum Piece {
    Frame(Head, Vec<u8>),
    Problem(Problem),
    /// Everything that was fed is used up.
    Nothing,
}

#[derive(Default)]
pub struct Deframer {
    buffer: Vec<u8>,
    /// How much of the buffer is used up.
    used: usize,
    /// The file offset of the first unused byte.
    offset: u64,
    /// Where the present run of unreadable bytes began.
    lost_from: Option<u64>,
    /// The series and number of the last frame.
    last: Option<(u64, u64)>,
    /// Damage was reported since that frame, so a jump in the numbers is no news.
    excused: bool,
    /// This file has shown a frame.
    recognised: bool,
}

impl Deframer {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.buffer.drain(..self.used);
        self.used = 0;
        self.buffer.extend_from_slice(bytes);
    }

    pub fn unused(&self) -> &[u8] {
        &self.buffer[self.used..]
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn consume(&mut self, count: usize) {
        self.used += count;
        self.offset += count as u64;
    }

    pub fn next(&mut self) -> Result<Piece, ReadError> {
        let Some(head) = self.find_head()? else { return Ok(Piece::Nothing) };
        self.recognised = true;
        if let Some(offset) = self.lost_from.take() {
            return Ok(self.damage(offset));
        }
        let missing = self.last.map_or(0, |(_, number)| head.number - number - 1);
        if missing > 0 && !self.excused {
            self.excused = true;
            return Ok(Piece::Problem(Problem::MissingFrames { count: missing }));
        }
        let Some(stored) = self.unused()[HEAD_BYTES..].get(..head.stored) else {
            return Ok(Piece::Nothing);
        };
        let (offset, payload) = (self.offset, head.unpack(stored));
        self.consume(HEAD_BYTES + head.stored);
        (self.last, self.excused) = (Some((head.series, head.number)), false);
        Ok(payload.map_or_else(|_| self.damage(offset), |payload| Piece::Frame(head, payload)))
    }

    fn damage(&mut self, offset: u64) -> Piece {
        self.excused = true;
        Piece::Problem(Problem::Damaged { offset, bytes: self.offset - offset })
    }

    /// Moves to the next head that belongs to this file, if the buffer holds one.
    fn find_head(&mut self) -> Result<Option<Head>, ReadError> {
        while self.unused().len() >= HEAD_BYTES {
            let follows = |head: &Head| {
                self.last
                    .is_none_or(|(series, number)| head.series == series && head.number > number)
            };
            match Head::parse(self.unused()).ok().filter(follows) {
                Some(head) if head.version > VERSION => {
                    return Err(ReadError::NewerVersion(head.version));
                }
                Some(head) => return Ok(Some(head)),
                None => {}
            }
            self.lost_from.get_or_insert(self.offset);
            let rest = &self.unused()[1..];
            self.consume(1 + memmem::find(rest, &SYNC).unwrap_or(rest.len() + 1 - SYNC.len()));
            if !self.recognised && self.offset > SEARCH_LIMIT {
                return Err(ReadError::NotATrace);
            }
        }
        Ok(None)
    }

    /// At the end of a file that has no end frame: says what is wrong with it.
    pub fn cut_off(&mut self) -> Result<Problem, ReadError> {
        let begins_well = self.offset == 0 && self.unused().iter().zip(SYNC).all(|(&a, b)| a == b);
        if !self.recognised && !begins_well {
            return Err(ReadError::NotATrace);
        }
        self.excused = true;
        Ok(Problem::CutOff { offset: self.lost_from.unwrap_or(self.offset) })
    }

    /// Goes on to the next file of the series.
    pub fn next_file(&mut self) {
        *self = Deframer { last: self.last, excused: self.excused, ..Deframer::default() };
    }
}
