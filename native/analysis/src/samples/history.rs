//! Readings of something over a trace of any length, and whether they keep rising.

/// Past this many readings, the older one that has the nearest neighbours makes way.
const MOST: usize = 128;
/// What has not risen throughout may have in so many of the last readings.
const RECENT: usize = 10;
const SECOND: f64 = 1e9;

/// Adds two counts. No real one is near the bound, within which small multiples do not overflow.
pub(super) fn add(one: i64, other: i64) -> i64 {
    one.saturating_add(other).min(1 << 56)
}

/// Each reading with its monotonic time.
#[derive(Debug, Clone)]
pub struct History<T>(Vec<(i64, T)>);

/// A stretch over which a figure has kept rising, up to the last reading.
#[allow(missing_docs)]
pub struct Rise<'a, T> {
    pub first: &'a T,
    pub last: &'a T,
    pub growth: i64,
    pub nanoseconds: i64,
}

impl<T> Default for History<T> {
    fn default() -> Self {
        History(Vec::new())
    }
}

impl<T> Rise<'_, T> {
    /// The growth in a second.
    pub fn rate(&self) -> f64 {
        self.growth as f64 * SECOND / self.nanoseconds.max(1) as f64
    }
}

impl<T> History<T> {
    /// Times have to come in order.
    pub fn push(&mut self, time: i64, reading: T) {
        if self.0.len() == MOST {
            let gap = |&place: &usize| self.0[place + 1].0 - self.0[place - 1].0;
            self.0.remove((1..MOST - RECENT).min_by_key(gap).unwrap_or(1));
        }
        self.0.push((time, reading));
    }

    /// The latest reading.
    pub fn last(&self) -> Option<&T> {
        self.0.last().map(|(_, reading)| reading)
    }

    /// When that was taken.
    pub fn last_time(&self) -> Option<i64> {
        self.0.last().map(|&(time, _)| time)
    }

    /// The readings that it has kept, the oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> + Clone {
        self.0.iter().map(|(_, reading)| reading)
    }

    /// The longest stretch in which the figure has risen steadily, if that is the whole trace or its end. One
    /// step up is no such rise, and nor is one that levels off. Readings without the figure are passed over.
    pub fn rise(&self, figure: impl Fn(&T) -> Option<i64>) -> Option<Rise<'_, T>> {
        let known = self.0.iter().filter_map(|(time, one)| Some((*time, figure(one)?, one)));
        let all = Vec::from_iter(known);
        [0, all.len().saturating_sub(RECENT)].into_iter().find_map(|start| rise(&all[start..]))
    }
}

fn rise<'a, T>(points: &[(i64, i64, &'a T)]) -> Option<Rise<'a, T>> {
    let &[(start, from, first), _, .., (end, to, last)] = points else { return None };
    let (growth, nanoseconds) = (to - from, end - start);
    let inner = points[1..points.len() - 1].iter();
    let &(middle_time, middle, _) =
        inner.min_by_key(|point| (point.0 - start - nanoseconds / 2).abs())?;
    let speed = |change: i64, time: i64| change as f64 / time.max(1) as f64;
    let (early, late) =
        (speed(middle - from, middle_time - start), speed(to - middle, end - middle_time));
    let mut steps = points.windows(2).map(|pair| pair[1].1 - pair[0].1);
    let is_steady = growth > 0 && late >= 0.5 * early && early >= 0.25 * late;
    let is_one_step = points.len() > 3 && steps.clone().any(|step| 5 * step > 4 * growth);
    (is_steady && !is_one_step && steps.all(|step| -4 * step < growth)).then_some(Rise {
        first,
        last,
        growth,
        nanoseconds,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn growth(values: impl IntoIterator<Item = i64>) -> Option<i64> {
        let mut history = History::default();
        (0..).zip(values).for_each(|(time, value)| history.push(time, value));
        history.rise(|&value| Some(value)).map(|rise| rise.growth)
    }

    #[test]
    fn only_a_steady_rise_counts() {
        assert_eq!(growth([10, 20, 30, 41, 50]), Some(40));
        assert_eq!(growth(0..100_000), Some(99_999));
        assert_eq!(growth([0; 500].into_iter().chain(0..12)), Some(9));
        assert_eq!(growth([10, 20]), None);
        assert_eq!(growth([0, 0, 0, 50, 50, 50]), None);
        assert_eq!(growth([0, 40, 60, 68, 71, 72]), None);
        assert_eq!(growth([0, 30, 60, 10, 40, 70]), None);
    }
}
