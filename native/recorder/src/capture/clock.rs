//! The time of an event, at a fraction of the cost of the VM's clock.
//!
//! The VM's clock takes a lock and divides; on OTP 25 that is a third of a traced call. So within
//! a burst, times are counted in CPU ticks from the last reading of the VM's clock. A burst is
//! one tracee on one lane for at most [`BURST`]; every other event reads the VM's clock.
//!
//! An estimate errs toward the past, by less than two readings take. So an exact time is never
//! below an earlier estimate, and a process that moves to another thread keeps its order.

use ferrotrace_format::Word;

use crate::host::Host;

/// In nanoseconds, as are the others.
const BURST: u64 = 20_000;
/// The tick's length is measured over at least this long.
const BASELINE: i64 = 1_000_000;
/// The length of a tick is fixed-point, with this many fraction bits.
const FRACTION: u32 = 24;

#[derive(Default, Clone, Copy)]
struct Reading {
    ticks: u64,
    time: i64,
}

pub struct Clock {
    tracee: Word,
    anchor: Reading,
    /// For how many ticks the anchor holds. Zero when there is none.
    span: u64,
    baseline: Option<Reading>,
    tick: u64,
    /// `BURST` in ticks. Zero until two measurements of the tick agree.
    burst: u64,
    /// The fewest ticks that a reading has lately taken.
    quickest: u64,
    /// The latest time given.
    pub last: i64,
}

impl Clock {
    pub fn new(start: i64) -> Self {
        let (anchor, quickest) = (Reading::default(), u64::MAX / 4);
        Clock {
            tracee: 0,
            anchor,
            span: 0,
            baseline: None,
            tick: 0,
            burst: 0,
            quickest,
            last: start,
        }
    }

    /// Makes the next time exact.
    pub fn end_burst(&mut self) {
        self.span = 0;
    }

    #[inline(always)]
    pub fn read(&mut self, host: &impl Host, tracee: Word) -> i64 {
        let time = match (tracee == self.tracee).then(|| host.ticks()).flatten() {
            Some(ticks) => match ticks.wrapping_sub(self.anchor.ticks) {
                elapsed if elapsed < self.span => {
                    self.anchor.time + ((elapsed * self.tick) >> FRACTION) as i64
                }
                _ => self.start_burst(host, ticks),
            },
            None => {
                (self.tracee, self.span) = (tracee, 0);
                host.now()
            }
        };
        self.last = self.last.max(time);
        self.last
    }

    #[inline(never)]
    fn start_burst(&mut self, host: &impl Host, before: u64) -> i64 {
        let time = host.now();
        let reading = Reading { ticks: host.ticks().unwrap_or(before), time };
        let took = reading.ticks.wrapping_sub(before);
        self.quickest = took.min(self.quickest + 1);
        // A reading that was interrupted pairs the time with the wrong tick.
        self.span = if took <= 2 * self.quickest { self.measure(reading) } else { 0 };
        self.anchor = reading;
        time
    }

    fn measure(&mut self, reading: Reading) -> u64 {
        let baseline = *self.baseline.get_or_insert(reading);
        if reading.time - baseline.time >= BASELINE {
            let nanoseconds = u128::from(reading.time.abs_diff(baseline.time));
            let ticks = reading.ticks.wrapping_sub(baseline.ticks).max(1);
            let tick = ((nanoseconds << FRACTION) / u128::from(ticks)) as u64;
            let steady = tick.abs_diff(self.tick) < tick / 100;
            // A thousandth short, to stay on the side of the past.
            self.tick = tick - tick / 1000;
            self.burst = if steady { (BURST << FRACTION) / tick } else { 0 };
            self.baseline = Some(reading);
        }
        self.burst
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;
    use std::sync::atomic::{AtomicI64, AtomicU64};

    use ferrotrace_format::Namer;

    use super::*;

    /// Three ticks to the nanosecond, and a VM clock that takes 60 ns to read.
    #[derive(Default)]
    struct Machine {
        time: AtomicI64,
        skew: AtomicU64,
        /// How far the VM's clock is off.
        error: AtomicI64,
        readings: AtomicU64,
    }

    impl Namer for Machine {
        fn name(&self, _: Word, _: &mut Vec<u8>) {}
    }

    impl Host for Machine {
        fn now(&self) -> i64 {
            self.readings.fetch_add(1, Relaxed);
            self.time.fetch_add(60, Relaxed) + 30 + self.error.load(Relaxed)
        }

        fn ticks(&self) -> Option<u64> {
            Some((3 * self.time.load(Relaxed) as u64).wrapping_add(self.skew.load(Relaxed)))
        }

        fn is_process(&self, _: Word) -> bool {
            true
        }

        fn is_alive(&self, _: Word) -> bool {
            true
        }

        fn notify(&self, _: crate::host::Notice) {}
    }

    /// Reads the clock every 300 ns, and gives how often the VM's was needed.
    fn check(events: u64, tracee: impl Fn(u64) -> Word, meddle: impl Fn(u64, &Machine)) -> u64 {
        let (machine, mut clock) = (Machine::default(), Clock::new(0));
        for event in 0..events {
            meddle(event, &machine);
            machine.time.fetch_add(300, Relaxed);
            let time = clock.read(&machine, tracee(event));
            let early = machine.time.load(Relaxed) - time;
            assert!((0..=120).contains(&early), "event {event} is {early} ns early");
        }
        machine.readings.into_inner()
    }

    #[test]
    fn a_burst_seldom_reads_the_vms_clock_and_is_never_ahead_of_it() {
        assert!(check(200_000, |_| 1, |_, _| {}) < 10_000);
    }

    #[test]
    fn times_keep_their_order_when_the_vms_clock_steps_back() {
        let (machine, mut clock) = (Machine::default(), Clock::new(0));
        let mut last = 0;
        for event in 0..100_000 {
            machine.error.store(if event < 50_000 { 0 } else { -5_000_000 }, Relaxed);
            machine.time.fetch_add(300, Relaxed);
            let time = clock.read(&machine, 1);
            assert!(time >= last, "event {event} is before the one before it");
            last = time;
        }
        let early = machine.time.load(Relaxed) - 5_000_000 - last;
        assert!((0..=120).contains(&early), "the last event is {early} ns early");
    }

    #[test]
    fn each_change_of_tracee_reads_it() {
        assert_eq!(check(50_000, |event| 1 + event % 2, |_, _| {}), 50_000);
    }

    #[test]
    fn ticks_that_jump_as_on_another_core_do_no_harm() {
        check(
            200_000,
            |_| 1,
            |event, machine| {
                machine.skew.store(
                    [0, 900_000, 0u64.wrapping_sub(7_000_000)][(event / 17_001 % 3) as usize],
                    Relaxed,
                );
            },
        );
    }
}
