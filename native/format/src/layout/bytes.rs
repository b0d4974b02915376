//! Bounds-checked reading, and the variable-length integers of a block.

/// Bytes that do not follow the format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("malformed data")]
pub struct Malformed;

pub type Result<T> = std::result::Result<T, Malformed>;

pub fn ensure(holds: bool) -> Result<()> {
    if holds { Ok(()) } else { Err(Malformed) }
}

/// Seven bits in each byte, the lowest first. All but the last byte have their top bit set.
pub fn varint(value: u64) -> impl Iterator<Item = u8> {
    let rests = std::iter::successors(Some(value), |&rest| (rest >= 0x80).then_some(rest >> 7));
    rests.map(|rest| if rest >= 0x80 { rest as u8 | 0x80 } else { rest as u8 })
}

/// A byte, if any, and a varint, as a little-endian word and the count of its bytes. Most fit in one.
#[inline(always)]
pub fn short_tagged(tag: Option<u8>, value: u64) -> Option<(u32, usize)> {
    let (digits, count) = match value {
        ..0x80 => (value, 1),
        0x80..0x4000 => ((value & 0x7f) | 0x80 | (value >> 7) << 8, 2),
        0x4000..0x20_0000 => {
            ((value & 0x7f) | (value << 1 & 0x7f00) | 0x8080 | (value >> 14) << 16, 3)
        }
        _ => return None,
    };
    let digits = digits as u32;
    Some(tag.map_or((digits, count), |tag| (digits << 8 | u32::from(tag), count + 1)))
}

/// The bytes that are still to be read.
#[derive(Clone, Copy)]
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    #[inline]
    pub fn byte(&mut self) -> Result<u8> {
        self.0.split_off_first().copied().ok_or(Malformed)
    }

    /// Takes the next byte only if it is `byte`.
    #[inline]
    pub fn skip(&mut self, byte: u8) -> bool {
        self.0.first() == Some(&byte) && self.byte().is_ok()
    }

    #[inline]
    pub fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or(Malformed)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.try_into().or(Err(Malformed))
    }

    pub fn times<const N: usize>(&mut self) -> Result<[i64; N]> {
        let mut times = [0; N];
        for time in &mut times {
            *time = i64::from_le_bytes(self.array()?);
        }
        Ok(times)
    }

    /// For those that mostly take one byte or two, in no order: it does not branch on which.
    #[inline(always)]
    pub fn short_varint(&mut self) -> Result<u64> {
        if let [first, second, ..] = *self.0
            && first & second < 0x80
        {
            let more = first >> 7;
            self.0 = &self.0[1 + usize::from(more)..];
            return Ok(u64::from(first & 0x7f) | u64::from(second * more) << 7);
        }
        self.varint()
    }

    /// A symbol's number.
    #[inline(always)]
    pub fn symbol(&mut self) -> Result<usize> {
        self.short_varint()?.try_into().or(Err(Malformed))
    }

    #[inline]
    pub fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Malformed)
    }

    #[inline]
    pub fn index(&mut self) -> Result<usize> {
        self.varint()?.try_into().or(Err(Malformed))
    }

    #[inline]
    pub fn sized(&mut self) -> Result<&'a [u8]> {
        let count = self.index()?;
        self.take(count)
    }
}
