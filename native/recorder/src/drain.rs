//! A trace's own thread. It does all the slow work: naming, redacting, compressing and writing.

use std::collections::HashMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use ferrotrace_format::{BlockWriter, Frame, FrameKind, Kind, Totals, Word, external};

use crate::capture::{Block, Detail, RecordCopy, Shared, Slot, SweepResult};
use crate::cpu::ThreadCpu;
use crate::feed::{FeedBlocks, FeedSocket};
use crate::handle::Handle;
use crate::host::{Host, Notice};
use crate::reason::Reason;
use crate::redaction::Redaction;
use crate::sink::{Deliveries, EncodedBlock, Ending, Metadata, Ring, Sinks};
use crate::statistics::Report;
use crate::stats::Counted;
use crate::sync::locked;

/// How long an idle thread's events can wait in its lane, as a rule.
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);
/// The same while no event comes. The first one wakes the drain.
const QUIET_INTERVAL: Duration = Duration::from_secs(1);
/// The first pass over a batch asks for the code, the second learns by its names, and the third uses that.
const MAX_PASSES: usize = 3;
/// Sweeps make small blocks, so those that are asked for come no faster than this.
const SWEEP_PAUSE: Duration = Duration::from_millis(1);
/// A sweep comes after this many bytes at the latest, which bounds what a reader has to hold.
const SWEEP_BYTES: usize = 4 << 20;
/// So many blocks are scrubbed together, so that a secret which one of them shows is hidden in all.
const BATCH_BLOCKS: usize = 32;
/// The number of the sweep that ends a trace.
const LAST_SWEEP: u64 = u64::MAX;

/// How far the drain has come. Other threads read it.
#[derive(Default)]
pub struct Progress {
    pub deliveries: Arc<Deliveries>,
    /// The CPU time of the trace's threads that the budget has not read yet, in nanoseconds.
    pub cpu: Arc<AtomicU64>,
    pub feed: FeedSocket,
    pub report: Mutex<Option<Report>>,
    pub totals: Mutex<HashMap<Counted, u64>>,
    sweeps: Mutex<Sweeps>,
    swept: Condvar,
}

/// The numbers of the latest sweep that has begun, and of the latest that is done.
#[derive(Default)]
struct Sweeps {
    begun: u64,
    done: u64,
    /// How many threads wait for one.
    waiters: usize,
}

impl Progress {
    /// Waits for a sweep that begins after this call, or for the last. False on a timeout.
    pub fn await_sweep(&self, handle: &Handle, timeout: Duration) -> bool {
        let mut sweeps = locked(&self.sweeps);
        sweeps.waiters += 1;
        let wanted = if handle.reason().is_some() { LAST_SWEEP } else { sweeps.begun + 1 };
        handle.request_sweep();
        let waited = self.swept.wait_timeout_while(sweeps, timeout, |sweeps| sweeps.done < wanted);
        waited.is_ok_and(|(mut sweeps, result)| {
            sweeps.waiters -= 1;
            !result.timed_out()
        })
    }

    fn is_awaited(&self) -> bool {
        locked(&self.sweeps).waiters > 0
    }

    /// Gives the sweep's number, and whether somebody waits for it.
    fn begin_sweep(&self, handle: &Handle) -> (u64, bool) {
        let mut sweeps = locked(&self.sweeps);
        sweeps.begun += 1;
        (sweeps.begun, handle.take_sweep_request())
    }

    fn finish_sweep(&self, number: u64) {
        locked(&self.sweeps).done = number;
        self.swept.notify_all();
    }
}

/// What a sweep does with the lanes once it has collected from them.
#[derive(Clone, Copy)]
enum Lanes {
    Keep,
    Remove,
}

pub struct Drain<H: 'static> {
    slot: &'static Slot<H>,
    shared: Arc<Shared<H>>,
    sinks: Sinks,
    metadata: Arc<Metadata>,
    ring: Option<Arc<Mutex<Ring>>>,
    fed: FeedBlocks,
    progress: Arc<Progress>,
    /// The clock that the sinks know.
    clock: [i64; 2],
    watermark: i64,
    /// The time of the latest event delivered.
    latest: i64,
    bytes_since_sweep: usize,
    /// A feed can hold the watermark back, so these two differ.
    bytes_since_watermark: usize,
    /// A watermark is due after this many bytes.
    sweep_bytes: usize,
    /// Whether the last two sweeps found no event.
    was_quiet: bool,
    /// Buffers for payloads, which are used again.
    payloads: Vec<Vec<u8>>,
    cpu: ThreadCpu,
    /// `None` if nothing is secret.
    pub redaction: Option<Redaction>,
    pub sweep_interval: Duration,
}

/// A block with its names, which is not yet compressed.
struct Named {
    payload: Vec<u8>,
    span: (i64, i64),
    processes: Arc<[Word]>,
    events: u64,
    gapped: u64,
    rare: bool,
    is_essential: bool,
}

impl<H: Host> Drain<H> {
    pub fn new(
        slot: &'static Slot<H>,
        shared: Arc<Shared<H>>,
        sinks: Sinks,
        metadata: Arc<Metadata>,
        ring: Option<Arc<Mutex<Ring>>>,
        fed: FeedBlocks,
        progress: Arc<Progress>,
    ) -> Self {
        // A ring has to see several watermarks in each round, or its ceiling would stay below its floor.
        let ring_bytes = ring.as_ref().map_or(usize::MAX, |ring| locked(ring).capacity);
        let clock = *locked(&metadata.clock);
        Drain {
            slot,
            shared,
            sinks,
            metadata,
            ring,
            fed,
            cpu: ThreadCpu::new(progress.cpu.clone(), H::thread_time),
            progress,
            clock,
            watermark: clock[0] - 1,
            latest: clock[0] - 1,
            bytes_since_sweep: 0,
            bytes_since_watermark: 0,
            sweep_bytes: SWEEP_BYTES.min(ring_bytes / 8),
            was_quiet: false,
            payloads: Vec::new(),
            redaction: None,
            sweep_interval: SWEEP_INTERVAL,
        }
    }

    pub fn spawn(self) -> io::Result<()> {
        thread::Builder::new().name("ferrotrace".into()).spawn(|| self.run()).map(drop)
    }

    fn run(mut self) {
        let (slot, progress, host) = (self.slot, self.progress.clone(), self.shared.host.clone());
        self.shared.handle.become_drain();
        if catch_unwind(AssertUnwindSafe(|| self.work())).is_err() {
            self.shared.handle.end(Reason::Crashed);
        }
        progress.feed.close();
        slot.empty(drop);
        drop(self);
        slot.release();
        progress.finish_sweep(LAST_SWEEP);
        host.notify(Notice::Finished);
    }

    fn work(&mut self) {
        self.sinks.begin();
        let mut swept = Instant::now();
        while self.shared.handle.reason().is_none() {
            self.take_sealed();
            let pause = if self.bytes_since_watermark >= self.sweep_bytes {
                Duration::ZERO
            } else if self.shared.handle.is_sweep_wanted() {
                SWEEP_PAUSE
            } else if self.shared.handle.is_quiet() && self.was_quiet {
                QUIET_INTERVAL
            } else {
                self.sweep_interval
            };
            match pause.checked_sub(swept.elapsed()) {
                Some(left) => thread::park_timeout(left),
                None => {
                    swept = Instant::now();
                    self.sweep(Lanes::Keep);
                }
            }
        }
        self.shared.host.notify(Notice::Ended);
        self.sweep(Lanes::Remove);
        // Finishing a file can take any time, and the sampler must not go on meanwhile.
        self.progress.feed.close();
        self.finish();
    }

    /// Collects what every lane holds, and writes a watermark after it.
    ///
    /// The watermark is the latest time that any lane had given out before the first was emptied.
    /// An event that is not collected here reads the VM's clock after that, so it is no older.
    fn sweep(&mut self, lanes: Lanes) {
        let id = self.shared.handle.id();
        let (number, is_awaited) = self.progress.begin_sweep(&self.shared.handle);
        let is_urgent = is_awaited
            || matches!(lanes, Lanes::Remove)
            || self.bytes_since_watermark >= self.sweep_bytes;
        let feed_limit = self.take_fed(is_urgent);
        let interval_end =
            locked(&self.progress.report).as_mut().and_then(|report| report.due.take());
        let (mut watermark, mut result) = (self.watermark.max(self.latest), SweepResult::default());
        self.slot.each(id, |lane| watermark = watermark.max(lane.last_time()));
        match lanes {
            Lanes::Keep => self.slot.each(id, |lane| lane.sweep(&mut result)),
            Lanes::Remove => self.slot.empty(|mut lane| {
                lane.sweep(&mut result);
                watermark = watermark.max(lane.last_time());
            }),
        }
        result.notices.into_iter().for_each(|notice| self.shared.host.notify(notice));
        let tags = Kind::ALL
            .into_iter()
            .zip(result.tags)
            .filter(|&(kind, count)| count > 0 && kind != Kind::Call);
        self.tally(tags.map(|(kind, count)| (Counted::Tag(kind), count)));

        self.update_metadata();
        self.take_sealed();
        let records = locked(&self.metadata.definitions).take_new();
        records.into_iter().for_each(|frame| self.sinks.write_frame(frame));
        if let Some(gaps) = EncodedBlock::of_gaps(&mut result.gaps) {
            self.deliver(gaps);
        }
        let spares = Vec::from_iter(result.spares.iter().map(|(copy, block)| Named {
            rare: *copy == RecordCopy::Rare,
            is_essential: true,
            ..self.name(block)
        }));
        self.scrub_and_deliver(spares);
        if is_urgent || interval_end.is_some() {
            // A trace that ends by itself has counted calls since its last interval.
            let last_end = Some(watermark).filter(|_| matches!(lanes, Lanes::Remove));
            watermark = watermark.max(self.take_statistics(interval_end, last_end));
        }
        let watermark = watermark.min(feed_limit.unwrap_or(i64::MAX));
        if self.latest.min(watermark) > self.watermark {
            self.bytes_since_watermark = 0;
            self.deliver(EncodedBlock::watermark(watermark));
            self.watermark = watermark;
        } else {
            self.sinks.repeat_watermark(EncodedBlock::watermark(self.watermark));
        }
        if is_urgent {
            self.bytes_since_watermark = 0;
        }
        // A block that is begun just as this is set is collected by the next sweep, which is on time.
        self.was_quiet = feed_limit.is_none()
            && self.bytes_since_sweep == 0
            && self.shared.handle.expect_quiet();
        self.bytes_since_sweep = 0;
        self.sinks.settle();
        self.cpu.charge();
        self.progress.finish_sweep(number);
    }

    /// Delivers the feed's finished blocks, and gives the latest time that a watermark may have.
    /// `None` if there is no feed.
    fn take_fed(&mut self, is_urgent: bool) -> Option<i64> {
        let (blocks, limit) = self.progress.feed.with(|feed| {
            self.progress.cpu.fetch_add(feed.take_cost(), Relaxed);
            self.fed.sweep(feed, self.watermark, is_urgent)
        })?;
        // A process may be gone by the time that its block is finished, so it is asked its name now.
        let words = self.fed.take_new_words();
        self.meet(words.into_iter());
        for block in blocks {
            // Its records have nothing of the program's data.
            let named = self.name(&block);
            self.compress_and_deliver(named);
            self.bytes_since_watermark += block.size();
        }
        Some(limit)
    }

    /// Adds the counters up, and writes the record of an interval that has ended. At `last_end` there
    /// is one only if it has calls. Gives the time of the record.
    fn take_statistics(&mut self, end: Option<i64>, last_end: Option<i64>) -> i64 {
        // Others wait for the report's lock, so the code is read before that is taken.
        if locked(&self.progress.report).as_ref().is_some_and(Report::has_shown_values) {
            self.read_code(true);
        }
        let block = locked(&self.progress.report).as_mut().and_then(|report| {
            let scrubber = self.redaction.as_mut().map(|redaction| &mut redaction.scrubber);
            report.collect(&*self.shared.host, scrubber);
            let end = end.or(last_end.filter(|_| report.has_unwritten()))?;
            report.end_interval(end.max(self.watermark + 1), &*self.shared.host)
        });
        let Some(block) = block else { return i64::MIN };
        let named = self.name(&block);
        self.compress_and_deliver(named);
        block.span().1
    }

    fn update_metadata(&mut self) {
        self.redaction.iter_mut().for_each(Redaction::take_hints);
        let described = locked(&self.metadata.names).take_changed(|label| {
            self.redaction.iter_mut().for_each(|redaction| redaction.scrubber.scrub_text(label));
        });
        if !described.is_empty() {
            self.sinks.update_names(described);
        }
        let clock = *locked(&self.metadata.clock);
        if std::mem::replace(&mut self.clock, clock) != clock {
            self.sinks.write_frame(self.metadata.clock_frame());
        }
    }

    fn tally(&self, counts: impl Iterator<Item = (Counted, u64)>) {
        if self.shared.detail == Detail::Count {
            let mut totals = locked(&self.progress.totals);
            counts.for_each(|(counted, count)| *totals.entry(counted).or_default() += count);
        }
    }

    fn take_sealed(&mut self) {
        let (shared, mut batch) = (self.shared.clone(), Vec::new());
        for mut block in shared.pool.sealed() {
            let calls = block.writer.calls();
            self.tally(calls.map(|(function, calls)| (Counted::Function(function), calls.into())));
            // An event that is only counted has reached its destination with that.
            if shared.detail == Detail::Count {
                let counted = std::mem::take(&mut block.events);
                self.progress.deliveries.kept.fetch_add(counted, Release);
            }
            let size = block.writer.size();
            if shared.detail == Detail::Full {
                let is_atom = |word| !shared.host.is_process(word);
                locked(&self.metadata.definitions).meet(&block.writer, is_atom);
            }
            let Block { events, gapped, rare, .. } = *block;
            if size > 0 {
                batch.push(Named { events, gapped, rare, ..self.name(&block.writer) });
            }
            shared.pool.recycle(block);
            self.bytes_since_sweep += size;
            self.bytes_since_watermark += size;
            if batch.len() == BATCH_BLOCKS {
                self.scrub_and_deliver(std::mem::take(&mut batch));
            }
        }
        self.scrub_and_deliver(batch);
    }

    /// As a block that has only records.
    fn name(&mut self, block: &BlockWriter) -> Named {
        let mut payload = self.payloads.pop().unwrap_or_default();
        payload.clear();
        block.encode(&*self.shared.host, &mut payload);
        let (span, processes) = (block.span(), self.meet(block.words()));
        Named { payload, span, processes, events: 0, gapped: 0, rare: false, is_essential: false }
    }

    /// A block is scrubbed a second time if the batch, or the code that it needed, has shown new secrets.
    fn scrub_and_deliver(&mut self, mut batch: Vec<Named>) {
        if batch.is_empty() {
            return;
        }
        self.redaction.iter_mut().for_each(Redaction::take_hints);
        // What a pass learns, or the code that it asks for, can tell more of the events before.
        let mut revisions = vec![None; batch.len()];
        for _ in 0..MAX_PASSES {
            let Some(Redaction { scrubber, .. }) = &mut self.redaction else { break };
            for (block, revision) in batch.iter_mut().zip(&mut revisions) {
                if revision.replace(scrubber.revision()) != Some(scrubber.revision()) {
                    scrubber.scrub_once(&mut block.payload);
                }
            }
            self.read_code(false);
        }
        batch.into_iter().for_each(|block| self.compress_and_deliver(block));
        self.cpu.charge();
    }

    /// Reads the code that scrubbing needs. Events wait meanwhile, but the feed does not. There are no
    /// pauses once the trace has ended, or somebody waits for it.
    fn read_code(&mut self, wants_records: bool) {
        self.redaction.iter_mut().for_each(|redaction| redaction.plan(wants_records));
        while let Some(pause) = self.redaction.as_ref().and_then(Redaction::pause) {
            let handle = &self.shared.handle;
            if pause.is_zero() || handle.reason().is_some() || self.progress.is_awaited() {
                self.redaction.iter_mut().for_each(|redaction| redaction.read_next(H::thread_time));
            } else {
                self.take_fed(false);
                self.cpu.charge();
                thread::park_timeout(SWEEP_INTERVAL);
            }
        }
    }

    fn compress_and_deliver(&mut self, block: Named) {
        let Named { payload, span, processes, events, gapped, rare, is_essential } = block;
        let frame = Arc::new(Frame::new(FrameKind::Block, &payload));
        self.payloads.push(payload);
        self.deliver(EncodedBlock { frame, events, gapped, span, rare, is_essential, processes });
    }

    /// Gives the processes among the words, and has those described that are not yet.
    fn meet(&self, words: impl Iterator<Item = Word>) -> Arc<[Word]> {
        let processes: Arc<[_]> = words.filter(|&word| self.shared.host.is_process(word)).collect();
        let mut names = locked(&self.metadata.names);
        processes.iter().for_each(|&process| names.meet(process));
        processes
    }

    fn deliver(&mut self, block: EncodedBlock) {
        self.latest = self.latest.max(block.span.1);
        self.sinks.write_block(block);
    }

    fn finish(&mut self) {
        if self.shared.detail == Detail::Count {
            self.sinks.write_frame(self.totals_frame());
        }
        self.sinks.finish(Ending {
            reason: self.shared.handle.reason().unwrap_or(Reason::Stopped),
            overwritten: self.ring.as_ref().map_or(0, |ring| locked(ring).overwritten),
        });
    }

    fn totals_frame(&self) -> Frame {
        let named = |(&counted, &count): (&Counted, &u64)| match counted {
            Counted::Function(key) => {
                (Some(self.atom_text(key.module)), self.atom_text(key.name), key.arity, count)
            }
            Counted::Tag(kind) => (None, kind.name().into(), 0, count),
        };
        let totals: Totals = locked(&self.progress.totals).iter().map(named).collect();
        Frame::of_value(FrameKind::Totals, &totals)
    }

    fn atom_text(&self, word: Word) -> String {
        let mut bytes = Vec::new();
        self.shared.host.name(word, &mut bytes);
        let term = external::parse(&bytes);
        term.ok().and_then(|term| term.as_atom().map(String::from)).unwrap_or_default()
    }
}
