//! A trace's own thread. It does all the slow work: naming, compressing and writing.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use ferrotrace_format::{Frame, FrameKind, Kind, Totals};

use crate::config::{Config, Detail, OpenError};
use crate::file::FileOutlet;
use crate::lane::{Harvest, Lane, Live};
use crate::limits::{RateLimit, Tickets};
use crate::outlet::{Parcel, end_frame};
use crate::pool::{Block, Pool};
use crate::recorder::{Counted, Reason, Recorder};
use crate::registry::{Slot, Status};
use crate::ring_file::RingFile;
use crate::watch::Watch;
use crate::{Host, Notice, locked};

/// How long an idle thread's events can wait in its lane.
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);
/// Sweeps make small blocks, so those that are asked for come no faster than this.
const SWEEP_PAUSE: Duration = Duration::from_millis(1);
/// A sweep comes after this many bytes at the latest, which bounds what a reader has to hold.
const SWEEP_BYTES: usize = 4 << 20;

/// Sets a recorder up in a slot that the caller has taken, and starts its thread.
pub fn start<H: Host>(
    slot: &'static Slot<H>,
    id: u64,
    config: Config,
    threads: usize,
    host: H,
) -> Result<Arc<Recorder<H>>, OpenError> {
    let (shape, blocks) = config.blocks(threads)?;
    let start = config.clock[0];
    let recorder = Arc::new(Recorder::new(slot, id, &config, host));
    let live = Arc::new(Live {
        recorder: recorder.clone(),
        pool: Pool::new(shape, blocks).or(Err(OpenError::Resources))?,
        detail: config.detail,
        metered: config.metered,
        limited: config.max_events.is_some() || config.max_rate.or(config.end_rate).is_some(),
        max_events: config.max_events.map(Tickets::new),
        max_rate: config.max_rate.map(|rate| RateLimit::new(rate, start)),
        end_rate: config.end_rate.map(|rate| RateLimit::new(rate, start)),
        watch: Watch::new(&config),
    });
    let drain = Drain::new(live.clone(), &config)?;

    // Half of the blocks can be open, which leaves the others to be written meanwhile.
    let writers = slot.lanes().len().min(blocks / 2);
    slot.fill(id, writers, |index| Lane::new(live.clone(), index, index < writers, start));
    drop(live);
    slot.publish(id, flags(&config));

    if thread::Builder::new().name("ferrotrace".into()).spawn(|| drain.run()).is_err() {
        recorder.end(Reason::Crashed);
        slot.empty(drop);
        return Err(OpenError::Resources);
    }
    Ok(recorder)
}

fn flags(config: &Config) -> u64 {
    let flags = [
        (config.held, Status::HELD),
        (config.suspended, Status::SUSPENDED),
        (config.detail == Detail::Null, Status::NULL),
        (config.metered, Status::METERED),
        (config.hidden.is_some(), Status::HIDING),
        (config.metered || config.within || !config.triggers.is_empty(), Status::SEES_ALL),
    ];
    flags.into_iter().filter(|(set, _)| *set).map(|(_, flag)| flag).sum()
}

struct Drain<H: 'static> {
    live: Arc<Live<H>>,
    recorder: Arc<Recorder<H>>,
    file: Option<FileOutlet>,
    ring_file: Option<RingFile>,
    clock: [i64; 2],
    watermark: i64,
    /// The time of the latest event delivered.
    latest: i64,
    /// The bytes of events since the last sweep.
    unmarked: usize,
    sweep_bytes: usize,
    payload: Vec<u8>,
}

impl<H: Host> Drain<H> {
    fn new(live: Arc<Live<H>>, config: &Config) -> Result<Self, OpenError> {
        let (recorder, start) = (live.recorder.clone(), config.clock[0]);
        let file = config.file.clone().map(FileOutlet::new).transpose()?;
        let mirror = config.ring_file.as_ref().zip(config.ring).map(|(path, size)| {
            RingFile::new(path, size as u64, &recorder, start)
                .map_err(|error| OpenError::File(path.clone(), error))
        });
        let ring_file = mirror.transpose().inspect_err(|_| {
            let made = file.iter().flat_map(FileOutlet::paths).filter(|path| path.is_file());
            made.for_each(|path| drop(std::fs::remove_file(path)));
        })?;
        // A ring has to see several watermarks in each round, or its ceiling would stay below its floor.
        let sweep_bytes = SWEEP_BYTES.min(config.ring.map_or(usize::MAX, |ring| ring / 8));
        let drain = Drain {
            live,
            recorder,
            file,
            ring_file,
            clock: config.clock,
            watermark: start - 1,
            latest: start - 1,
            unmarked: 0,
            sweep_bytes,
            payload: Vec::new(),
        };
        drain.publish(|_| {});
        Ok(drain)
    }

    fn run(mut self) {
        let recorder = self.recorder.clone();
        let _ = recorder.thread.set(thread::current());
        if catch_unwind(AssertUnwindSafe(|| self.work())).is_err() {
            recorder.end(Reason::Crashed);
        }
        recorder.slot.empty(drop);
        drop(self);
        recorder.slot.release();
        recorder.finish_sweep(u64::MAX);
        recorder.host.notify(Notice::Finished);
    }

    fn work(&mut self) {
        let recorder = &*self.recorder.clone();
        self.file.iter_mut().for_each(|file| file.begin(recorder));
        for tap in &recorder.taps {
            recorder.opening(&[]).iter().for_each(|frame| tap.push(frame));
        }
        let mut swept = Instant::now();
        while recorder.reason().is_none() {
            self.take_sealed();
            let pause = match (self.unmarked >= self.sweep_bytes, recorder.is_sweep_wanted()) {
                (true, _) => Duration::ZERO,
                (_, true) => SWEEP_PAUSE,
                _ => SWEEP_INTERVAL,
            };
            match pause.checked_sub(swept.elapsed()) {
                Some(left) => thread::park_timeout(left),
                None => {
                    swept = Instant::now();
                    self.sweep(false);
                }
            }
        }
        recorder.host.notify(Notice::Ended);
        self.sweep(true);
        self.finish();
    }

    /// Collects what every lane holds, and writes a watermark after it.
    ///
    /// The watermark is the latest time that any lane had given out before the first was emptied.
    /// An event that is not collected here reads the VM's clock after that, so it is no older.
    fn sweep(&mut self, last: bool) {
        let recorder = &*self.recorder.clone();
        let number = recorder.begin_sweep();
        let (mut watermark, mut harvest) = (self.watermark, Harvest::default());
        recorder.slot.each(|lane| watermark = watermark.max(lane.last_time()));
        if last {
            recorder.slot.empty(|mut lane| {
                lane.sweep(&mut harvest);
                watermark = watermark.max(lane.last_time());
            });
        } else {
            recorder.slot.each(|lane| lane.sweep(&mut harvest));
        }
        harvest.notices.into_iter().for_each(|notice| recorder.host.notify(notice));
        let tags = Kind::ALL
            .into_iter()
            .zip(harvest.tags)
            .filter(|&(kind, count)| count > 0 && kind != Kind::Call);
        self.tally(|| tags.clone().map(|(kind, count)| (Counted::Tag(kind), count)));

        self.update_notes();
        self.take_sealed();
        Parcel::of_gaps(&mut harvest.gaps).inspect(|parcel| self.deliver(parcel));
        if self.latest > self.watermark {
            self.deliver(&Parcel::watermark(watermark));
            self.watermark = watermark;
        } else {
            // A reader that was too slow may have missed the last one.
            let parcel = Parcel::watermark(self.watermark);
            recorder
                .taps
                .iter()
                .filter(|tap| tap.is_behind())
                .for_each(|tap| _ = tap.offer(&parcel));
        }
        self.unmarked = 0;
        recorder.finish_sweep(number);
    }

    fn update_notes(&mut self) {
        let recorder = &*self.recorder.clone();
        let (news, clock) = (locked(&recorder.book).take_news(), *locked(&recorder.clock));
        self.file.iter_mut().for_each(|file| file.update_names(recorder, &news));
        self.mirror(|ring_file| ring_file.update_names(recorder, &news));
        if std::mem::replace(&mut self.clock, clock) != clock {
            let frame = recorder.clock_frame();
            self.file.iter_mut().for_each(|file| file.note(recorder, &frame));
            self.mirror(|ring_file| ring_file.note(&frame));
        }
    }

    fn mirror(&mut self, write: impl FnOnce(&mut RingFile) -> std::io::Result<()>) {
        if let Some(Err(error)) = self.ring_file.as_mut().map(write) {
            self.recorder.fail(&error);
        }
    }

    fn tally<I: Iterator<Item = (Counted, u64)>>(&self, counts: impl Fn() -> I) {
        let tables = [
            (self.live.detail == Detail::Count, &self.recorder.totals),
            (self.live.metered, &self.recorder.heat),
        ];
        for (_, table) in tables.into_iter().filter(|(kept, _)| *kept) {
            let mut table = locked(table);
            counts().for_each(|(counted, count)| *table.entry(counted).or_default() += count);
        }
    }

    fn take_sealed(&mut self) {
        let live = self.live.clone();
        for block in live.pool.sealed() {
            let counting = live.detail == Detail::Count;
            self.tally(|| {
                block
                    .writer
                    .calls()
                    .map(|(function, calls)| (Counted::Function(function), calls.into()))
            });
            let (events, size) = (block.events, block.writer.size());
            let parcel = (size > 0).then(|| self.pack(&block, if counting { 0 } else { events }));
            live.pool.recycle(block);
            parcel.inspect(|parcel| self.deliver(parcel));
            self.unmarked += size;
            self.publish(|stats| {
                stats.raw_bytes += size as u64;
                stats.kept += if counting { events } else { 0 };
            });
        }
    }

    fn pack(&mut self, block: &Block, events: u64) -> Parcel {
        let host = &self.recorder.host;
        self.payload.clear();
        block.writer.encode(host, &mut self.payload);
        let processes: Arc<[_]> =
            block.writer.words().filter(|&word| host.is_process(word)).collect();
        let mut book = locked(&self.recorder.book);
        processes.iter().for_each(|&process| book.meet(process));
        drop(book);
        let frame = Arc::new(Frame::new(FrameKind::Block, &self.payload));
        Parcel {
            frame,
            events,
            gapped: block.gapped,
            span: block.writer.span(),
            rare: block.rare,
            processes,
        }
    }

    fn deliver(&mut self, parcel: &Parcel) {
        let recorder = &*self.recorder.clone();
        self.latest = self.latest.max(parcel.span.1);
        let mut taken = recorder.ring.as_ref().map(|ring| locked(ring).push(parcel)).is_some();
        self.mirror(|ring_file| ring_file.push(recorder, parcel));
        if !parcel.rare {
            recorder.taps.iter().for_each(|tap| taken |= tap.offer(parcel));
            self.file.iter_mut().for_each(|file| taken |= file.offer(recorder, parcel));
        }
        self.publish(|stats| {
            *if taken { &mut stats.kept } else { &mut stats.lost } += parcel.events
        });
    }

    fn publish(&self, change: impl FnOnce(&mut crate::Stats)) {
        let ring = self.recorder.ring.as_ref().map(|ring| {
            let ring = locked(ring);
            (ring.bytes(), ring.overwritten, ring.span())
        });
        let mut stats = locked(&self.recorder.drained);
        change(&mut stats);
        stats.ring_span = ring.map(|(.., span)| span);
        let (ring_bytes, evicted, _) = ring.unwrap_or_default();
        stats.bytes = self.file.as_ref().map_or(ring_bytes, |file| file.bytes);
        stats.overwritten = self.file.as_ref().map_or(evicted, |file| file.overwritten);
        stats.files.clear();
        stats.files.extend(self.file.iter().flat_map(FileOutlet::paths));
        stats.files.extend(self.ring_file.iter().map(|ring_file| ring_file.path.clone()));
    }

    fn finish(&mut self) {
        let recorder = &*self.recorder.clone();
        if let Some(file) = &mut self.file {
            if self.live.detail == Detail::Count {
                file.note(recorder, &totals_frame(recorder));
            }
            file.finish(recorder);
        }
        let overwritten = recorder.ring.as_ref().map_or(0, |ring| locked(ring).overwritten);
        let end = end_frame(recorder.reason().unwrap_or(Reason::Stopped).name(), overwritten);
        self.mirror(|ring_file| ring_file.finish(&end));
        recorder.taps.iter().for_each(|tap| tap.push(&end));
        self.publish(|_| {});
    }
}

fn totals_frame<H: Host>(recorder: &Recorder<H>) -> Frame {
    let named = |(counted, count)| match counted {
        Counted::Function(key) => {
            (Some(recorder.text(key.module)), recorder.text(key.name), key.arity, count)
        }
        Counted::Tag(kind) => (None, kind.name().into(), 0, count),
    };
    Frame::of_value(
        FrameKind::Totals,
        &recorder.totals().into_iter().map(named).collect::<Totals>(),
    )
}
