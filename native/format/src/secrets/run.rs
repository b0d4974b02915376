//! The text that a list spreads over several terms: the characters of a string, and the binaries and
//! strings of iodata. It is searched as one, and the changes go back to the terms that they fall in.

use std::ops::Range;

use super::edits::Edits;
use super::values::{Hidden, SecretValues, overlapping, write_part};
use crate::layout::bytes::varint;
use crate::layout::wire::tag;
use crate::term::CutKind;

/// A term that is cut whole, as redacted.
pub const REDACTED: [u8; 3] = [tag::CUT, CutKind::Redacted as u8, 0];

/// How some text stands in the block.
#[derive(Clone, Copy)]
pub enum Encoding {
    /// With the size of the whole, if it is cut.
    Binary(Option<u64>),
    /// Elements of a list.
    Characters,
}

/// How much of a run is itself a secret, to be remembered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Learning {
    Nothing,
    /// It is somewhere inside a hidden term, where there can be harmless values too.
    Tokens,
    All,
}

struct Part {
    /// Its place in the block, and in the joined text.
    encoded: Range<usize>,
    text: Range<usize>,
    encoding: Encoding,
}

#[derive(Default)]
pub struct Run {
    parts: Vec<Part>,
    text: Vec<u8>,
    ends: Vec<usize>,
    hidden: Hidden,
}

impl Run {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub fn clear(&mut self) {
        self.parts.clear();
        self.text.clear();
    }

    /// Characters that follow each other in one list make one part, in UTF-8.
    pub fn push(&mut self, encoded: Range<usize>, text: &[u8], encoding: Encoding) {
        let start = self.text.len();
        self.text.extend_from_slice(text);
        match (self.parts.last_mut(), encoding) {
            (Some(last @ Part { encoding: Encoding::Characters, .. }), Encoding::Characters)
                if last.encoded.end == encoded.start =>
            {
                (last.encoded.end, last.text.end) = (encoded.end, self.text.len());
            }
            _ => self.parts.push(Part { encoded, text: start..self.text.len(), encoding }),
        }
    }

    /// Hides the secrets in the run, and empties it. Gives [`Hidden::arguments`].
    pub fn finish(
        &mut self,
        learning: Learning,
        values: &mut SecretValues,
        edits: &mut Edits,
    ) -> u64 {
        let Run { parts, text, ends, hidden } = self;
        ends.clear();
        if parts.len() > 1 {
            ends.extend(parts.iter().map(|part| part.text.end));
        }
        values.find(text, ends, hidden);
        match learning {
            Learning::All => values.learn(text),
            Learning::Tokens => values.learn_if_token(text),
            Learning::Nothing if hidden.ranges.is_empty() => {}
            Learning::Nothing => {
                for part in parts.iter() {
                    if !overlapping(&hidden.ranges, &part.text).is_empty() {
                        let is_alone = parts.len() == 1;
                        let write = |out: &mut _| write(text, part, &hidden.ranges, is_alone, out);
                        edits.replace(part.encoded.clone(), write);
                    }
                }
            }
        }
        let arguments = hidden.arguments;
        self.clear();
        arguments
    }
}

fn write(text: &[u8], part: &Part, hidden: &[Range<usize>], is_alone: bool, out: &mut Vec<u8>) {
    let mut kept = Vec::new();
    write_part(text, part.text.clone(), hidden, &mut kept);
    match part.encoding {
        Encoding::Binary(_) if is_alone && hidden[0] == part.text => out.extend(REDACTED),
        Encoding::Binary(size) => {
            match size {
                Some(size) => {
                    out.push(tag::BINARY_PREFIX);
                    out.extend(varint(size.max(kept.len() as u64 + 1)));
                }
                None => out.push(tag::BINARY),
            }
            out.extend(varint(kept.len() as u64));
            out.extend(kept);
        }
        // A list may not be left empty before its tail, so its part of a secret gets a space.
        Encoding::Characters if kept.is_empty() => out.push(b' '),
        Encoding::Characters => {
            for character in String::from_utf8_lossy(&kept).chars() {
                if character.is_ascii() {
                    out.push(character as u8);
                } else {
                    out.push(tag::INTEGER);
                    out.extend(varint(u64::from(character) << 1));
                }
            }
        }
    }
}
