//! Counts durations in buckets whose width grows with them.

use std::ops::Range;

/// Each doubling of the nanoseconds has `2^BITS` buckets.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Histogram<const BITS: u32> {
    /// The lowest bucket that has a count. `counts` goes from there to the highest.
    first: usize,
    counts: Vec<u64>,
}

impl<const BITS: u32> Histogram<BITS> {
    /// The bucket that a duration is in.
    #[inline]
    pub const fn bucket(nanoseconds: u64) -> usize {
        let shift = (nanoseconds | 1).ilog2().saturating_sub(BITS);
        ((shift as usize) << BITS) + (nanoseconds >> shift) as usize
    }

    /// The durations in a bucket.
    pub fn range(bucket: usize) -> Range<u64> {
        let shift = (bucket >> BITS).saturating_sub(1);
        let start = ((bucket - (shift << BITS)) as u64) << shift;
        start..start.saturating_add(1 << shift)
    }

    /// Counts so many calls that took this long.
    #[inline]
    pub fn add(&mut self, nanoseconds: u64, calls: u64) {
        let bucket = Self::bucket(nanoseconds);
        match self.counts.get_mut(bucket.wrapping_sub(self.first)) {
            Some(count) => *count = count.saturating_add(calls),
            None => self.widen(bucket, calls),
        }
    }

    #[cold]
    fn widen(&mut self, bucket: usize, calls: u64) {
        if calls == 0 {
            return;
        } else if self.counts.is_empty() {
            self.first = bucket;
        } else if bucket < self.first {
            self.counts.splice(..0, std::iter::repeat_n(0, self.first - bucket));
            self.first = bucket;
        }
        self.counts.resize(self.counts.len().max(bucket - self.first + 1), 0);
        self.counts[bucket - self.first] = calls;
    }

    /// Whether it has no call.
    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    /// The buckets that have any calls, the quickest first.
    pub fn iter(&self) -> impl Iterator<Item = (Range<u64>, u64)> {
        let counts = (self.first..).zip(self.counts.iter().copied());
        counts.filter(|&(_, calls)| calls > 0).map(|(bucket, calls)| (Self::range(bucket), calls))
    }

    /// The bucket of the duration that this fraction of the calls kept within.
    pub fn percentile(&self, fraction: f64) -> Option<Range<u64>> {
        let all: f64 = self.counts.iter().map(|&calls| calls as f64).sum();
        let mut left = (all * fraction).ceil();
        let place = self.counts.iter().position(|&calls| {
            left -= calls as f64;
            left <= 0.0
        })?;
        Some(Self::range(self.first + place))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_in_its_bucket_which_is_narrow() {
        for nanoseconds in (0..3000).chain((0..450).map(|step| 1.1f64.powi(step) as u64)) {
            let range = Histogram::<3>::range(Histogram::<3>::bucket(nanoseconds));
            assert!(range.contains(&nanoseconds));
            assert!(range.end - range.start <= (nanoseconds / 8).max(1));
        }
    }

    #[test]
    fn durations_can_come_in_any_order() {
        let mut histogram = Histogram::<4>::default();
        for (nanoseconds, calls) in [(1000, 8), (5, 1), (70_000, 1), (9, 0)] {
            histogram.add(nanoseconds, calls);
        }
        let percentiles = [0.1, 0.5, 1.0].map(|fraction| histogram.percentile(fraction).unwrap());
        assert_eq!(percentiles, [5..6, 992..1024, 69_632..73_728]);
        assert_eq!(histogram.iter().count(), 3);
    }
}
