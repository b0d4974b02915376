//! Cuts a trace of any length into a bounded number of equal slices of time.

/// The most slices. A trace that outgrows them has every two merged.
const MAX_SLICES: u32 = 128;
const FIRST_WIDTH: i64 = 1_000_000;

/// The slices so far.
pub struct Slices {
    /// The wall time at which the first begins.
    pub start: i64,
    /// In nanoseconds.
    pub width: i64,
    /// The number of the one that is being filled.
    pub current: u32,
}

impl Slices {
    pub(super) fn new(start: i64) -> Self {
        Slices { start, width: FIRST_WIDTH, current: 0 }
    }

    /// Whether the wall time is past the current slice.
    #[inline]
    pub(super) fn is_over(&self, time: i64) -> bool {
        time.saturating_sub(self.start) >= self.width.saturating_mul(i64::from(self.current) + 1)
    }

    /// Moves on to the wall time, and gives how often every two slices had to be merged for that.
    pub(super) fn advance(&mut self, time: i64) -> u32 {
        let (offset, mut merges) = (time.saturating_sub(self.start).max(0), 0);
        while offset / self.width >= i64::from(MAX_SLICES) {
            (self.width, merges) = (2 * self.width, merges + 1);
        }
        self.current = (offset / self.width) as u32;
        merges
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_time_falls_in_a_slice() {
        let mut slices = Slices::new(-5);
        for time in [0, 127_000_000, 128_000_000, 3_600_000_000_000, i64::MAX / 2] {
            slices.advance(time);
            assert!(slices.current < MAX_SLICES && !slices.is_over(time), "{time}");
            assert!(slices.width * i64::from(slices.current) <= time + 5, "{time}");
        }
    }
}
