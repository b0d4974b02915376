//! Measures in place what a trace's callbacks cost, for its budget.
//!
//! Each thread counts its callbacks, and now and then times one from the VM's `enabled` to the end
//! of `trace`. That spans the match spec, the VM's building of the event, and our own work. A timed
//! callback stands for all since the one before it. The fewer callbacks there are, the more of
//! them are timed, so a few dear ones are seen as well as many cheap ones.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::host::Host;
use crate::stats::{Cost, Counted, MeterReading};
use crate::sync::TryLock;

/// A busy thread times a callback about this often.
const PERIOD: Duration = Duration::from_micros(500);
/// A timed callback stands for at most twice this many. Timing one takes a system call.
const MAX_MEAN_WEIGHT: u64 = 2048;
/// Dear callbacks can follow a burst of cheap ones. So after a reading, one of the next so many is timed.
const MAX_WAIT_AFTER_READING: u64 = 256;
/// In a span this long the OS may have run another thread, so the thread's CPU clock is read too.
const LONG_SPAN: Duration = Duration::from_micros(20);
/// An outlier counts for all that it stands for only if there was another within this time.
const RECURRENCE: Duration = Duration::from_secs(2);
/// How many samples a thread keeps between two readings. Later ones count only in the total.
const MAX_SAMPLES: usize = 256;

/// The callback that is being timed, or was last.
struct Timing {
    /// Its number among the thread's callbacks.
    number: u64,
    /// How many callbacks it stands for, and the time in which those came.
    weight: u64,
    window: Duration,
    /// Whether it was about a call.
    is_call: bool,
    began: Instant,
    thread_time: Option<Duration>,
}

struct Ledger {
    timing: Timing,
    random: u64,
    last_outlier: Option<Instant>,
    /// What has come since the last reading, and the count of callbacks at that reading.
    total: Cost,
    refused_calls: u64,
    samples: Vec<(Counted, Cost)>,
    callbacks_read: u64,
}

/// One thread's part of a meter. Threads that share one can lose a count, which does no harm.
#[repr(align(128))]
pub struct Stopwatch {
    callbacks: AtomicU64,
    /// The numbers of the next callback to time, and of the last that was.
    next: AtomicU64,
    timed: AtomicU64,
    ledger: TryLock<Ledger>,
}

impl Stopwatch {
    fn new() -> Self {
        let timing = Timing {
            number: 0,
            weight: 0,
            window: Duration::ZERO,
            is_call: false,
            began: Instant::now(),
            thread_time: None,
        };
        let ledger = Ledger {
            timing,
            random: 0x9e37_79b9_7f4a_7c15,
            last_outlier: None,
            total: Cost::default(),
            refused_calls: 0,
            samples: Vec::with_capacity(MAX_SAMPLES),
            callbacks_read: 0,
        };
        Stopwatch {
            callbacks: AtomicU64::new(0),
            next: AtomicU64::new(0),
            timed: AtomicU64::new(u64::MAX),
            ledger: TryLock::new(ledger),
        }
    }

    /// Counts a callback with which an event can begin.
    #[inline(always)]
    pub fn count<H: Host>(&self, is_call: impl FnOnce() -> bool) {
        let number = self.callbacks.load(Relaxed) + 1;
        self.callbacks.store(number, Relaxed);
        if number >= self.next.load(Relaxed) {
            self.start(number, is_call(), H::thread_time);
        }
    }

    /// The same for one that is not to be timed. For any other it does nothing, and gives false.
    #[inline(always)]
    pub fn count_untimed(&self) -> bool {
        let number = self.callbacks.load(Relaxed) + 1;
        let is_untimed = number < self.next.load(Relaxed);
        if is_untimed {
            self.callbacks.store(number, Relaxed);
        }
        is_untimed
    }

    #[cold]
    fn start(&self, number: u64, is_call: bool, thread_time: fn() -> Option<Duration>) {
        let Some(mut ledger) = self.ledger.try_lock() else { return };
        if ledger.timing.is_call && self.timed.load(Relaxed) == ledger.timing.number {
            // No event came of the last one.
            ledger.refused_calls += ledger.timing.weight;
        }
        let (entered, weight) = (Instant::now(), number.saturating_sub(ledger.timing.number));
        let window = entered - ledger.timing.began;
        let mean = weight * PERIOD.as_nanos() as u64 / (window.as_nanos() as u64).max(1);
        // At random, so as not to fall in step with a loop.
        let skipped = ledger.next_random() % (2 * mean.clamp(1, MAX_MEAN_WEIGHT) - 1);
        self.next.store(number + 1 + skipped, Relaxed);
        self.timed.store(number, Relaxed);
        let (thread_time, began) = (thread_time(), Instant::now());
        ledger.timing = Timing { number, weight, window, is_call, began, thread_time };
        ledger.total.nanoseconds += (began - entered).min(LONG_SPAN).as_nanos() as u64;
    }

    /// Whether the latest callback is being timed. If so, call [`Self::stop`] after its event.
    #[inline(always)]
    pub fn is_timing(&self) -> bool {
        self.timed.load(Relaxed) == self.callbacks.load(Relaxed)
    }

    /// Ends the timing. `unseen` is work that the VM is known to have done before it called back.
    #[cold]
    pub fn stop<H: Host>(&self, what: Counted, unseen: Duration) {
        let now = Instant::now();
        self.timed.store(u64::MAX, Relaxed);
        let Some(mut ledger) = self.ledger.try_lock() else { return };
        let mut span = now - ledger.timing.began;
        if span > LONG_SPAN
            && let Some((before, after)) = ledger.timing.thread_time.zip(H::thread_time())
        {
            span = span.min(after.saturating_sub(before));
        }
        ledger.add(what, span + unseen, now);
    }
}

impl Ledger {
    fn next_random(&mut self) -> u64 {
        self.random ^= self.random << 13;
        self.random ^= self.random >> 7;
        self.random ^= self.random << 17;
        self.random
    }

    fn add(&mut self, what: Counted, span: Duration, now: Instant) {
        let Timing { weight, window, .. } = self.timing;
        let (mut time, possible) = (span.saturating_mul(weight as u32), window + span);
        // The callbacks that it stands for cannot all have been as slow as this one.
        if time > possible + 10 * PERIOD {
            let earlier = self.last_outlier.replace(now);
            if earlier.is_none_or(|earlier| now - earlier > RECURRENCE) {
                time = possible;
            }
        }
        let cost = Cost { events: weight, nanoseconds: time.as_nanos() as u64 };
        self.total.add(cost);
        if self.samples.len() < MAX_SAMPLES {
            self.samples.push((what, cost));
        }
    }
}

/// The stopwatches of one slot. They are made for its first trace with a budget, and then stay.
pub struct Meter(OnceLock<Box<[Stopwatch]>>);

impl Meter {
    pub const fn new() -> Self {
        Meter(OnceLock::new())
    }

    /// Makes the stopwatches, if there are none yet. `threads` is the same at every call.
    pub fn prepare(&self, threads: usize) {
        self.0.get_or_init(|| (0..threads).map(|_| Stopwatch::new()).collect());
    }

    #[inline(always)]
    pub fn of_thread(&self, thread: usize) -> Option<&Stopwatch> {
        self.own_of_thread(thread).or_else(|| self.0.get()?.last())
    }

    /// `None` for a thread that nobody expected, which has to share one.
    #[inline(always)]
    pub fn own_of_thread(&self, thread: usize) -> Option<&Stopwatch> {
        self.0.get()?.get(thread)
    }

    /// What was measured since the last reading. A thread that is busy with its ledger just now
    /// is left for the next.
    pub fn take_reading(&self) -> MeterReading {
        let (mut reading, mut heat) = (MeterReading::default(), HashMap::<_, Cost>::new());
        for stopwatch in self.0.get().into_iter().flatten() {
            let Some(mut ledger) = stopwatch.ledger.try_lock() else { continue };
            let callbacks = stopwatch.callbacks.load(Relaxed);
            stopwatch.next.fetch_min(callbacks + MAX_WAIT_AFTER_READING, Relaxed);
            let earlier = std::mem::replace(&mut ledger.callbacks_read, callbacks);
            reading.callbacks += callbacks.saturating_sub(earlier);
            reading.refused_calls += std::mem::take(&mut ledger.refused_calls);
            reading.total.add(std::mem::take(&mut ledger.total));
            ledger
                .samples
                .drain(..)
                .for_each(|(what, cost)| heat.entry(what).or_default().add(cost));
        }
        MeterReading { heat: heat.into_iter().collect(), ..reading }
    }
}

#[cfg(test)]
mod tests {
    use ferrotrace_format::Kind;

    use super::*;

    const SEND: Counted = Counted::Tag(Kind::Send);

    /// The nanoseconds charged for callbacks that each stand for a hundred in 500 µs.
    fn charged(spans: &[(Duration, Duration)]) -> u64 {
        let (stopwatch, start) = (Stopwatch::new(), Instant::now());
        let mut ledger = stopwatch.ledger.try_lock().unwrap();
        (ledger.timing.weight, ledger.timing.window) = (100, PERIOD);
        spans.iter().for_each(|&(at, span)| ledger.add(SEND, span, start + at));
        ledger.total.nanoseconds
    }

    #[test]
    fn a_timed_callback_stands_for_those_that_were_skipped() {
        assert_eq!(charged(&[(Duration::ZERO, Duration::from_nanos(300))]), 30_000);
    }

    #[test]
    fn an_outlier_counts_in_full_only_if_it_recurs() {
        let (slow, after) = (Duration::from_millis(4), Duration::from_secs);
        assert_eq!(charged(&[(after(0), slow), (after(3), slow)]), 2 * 4_500_000);
        assert_eq!(charged(&[(after(0), slow), (after(1), slow)]), 4_500_000 + 400_000_000);
    }

    #[test]
    fn a_callback_is_timed_soon_after_a_reading_however_many_were_to_be_skipped() {
        let meter = Meter::new();
        meter.prepare(1);
        let stopwatch = meter.of_thread(0).unwrap();
        stopwatch.next.store(2 * MAX_MEAN_WEIGHT, Relaxed);
        assert!((0..1000).all(|_| stopwatch.count_untimed()));
        assert_eq!(meter.take_reading().callbacks, 1000);
        let skipped = (0..).take_while(|_| stopwatch.count_untimed()).count() as u64;
        assert_eq!(skipped, MAX_WAIT_AFTER_READING - 1);
        assert_eq!(meter.take_reading().callbacks, skipped);
    }

    #[test]
    fn the_weights_add_up_to_the_callbacks() {
        let (stopwatch, mut weights) = (Stopwatch::new(), 0);
        for number in 1..=100_000 {
            if number >= stopwatch.next.load(Relaxed) {
                stopwatch.start(number, false, || None);
                weights += stopwatch.ledger.try_lock().unwrap().timing.weight;
            }
        }
        assert!((100_000 - 2 * MAX_MEAN_WEIGHT..=100_000).contains(&weights), "{weights}");
    }
}
