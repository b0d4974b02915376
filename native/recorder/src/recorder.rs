//! One trace, as its owner sees it: controls and counts. It outlives the recording.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ferrotrace_format::{Definition, Keyed, Scrubber, Word};

use crate::capture::{
    Counters, Detail, Lane, LaneRole, Limits, Meter, Pool, Selection, Shared, Slot,
};
use crate::config::{Config, OpenError};
use crate::cpu::ThreadCpu;
use crate::drain::{Drain, Progress};
use crate::feed::{Feed, FeedBlocks};
use crate::handle::Handle;
use crate::host::Host;
use crate::reason::Reason;
use crate::redaction::{Hint, Hints, Redaction};
use crate::sink::{
    Background, FileCounts, FileError, FileSink, LiveQueue, Metadata, Ring, RingFile, Sink, Sinks,
    Snapshot, Stream,
};
use crate::statistics::{Counting, Muted, Report, Row, Statistics};
use crate::stats::{Counted, MeterReading, Stats};
use crate::status::Status;
use crate::sync::locked;
use crate::triggers::Watch;

/// A trace's recorder.
pub struct Recorder<H: 'static> {
    /// The VM's side of the trace.
    pub host: Arc<H>,
    slot: &'static Slot<H>,
    meter: &'static Meter,
    detail: Detail,
    handle: Arc<Handle>,
    metadata: Arc<Metadata>,
    counters: Box<[Arc<Counters>]>,
    progress: Arc<Progress>,
    ring: Option<Arc<Mutex<Ring>>>,
    file: Option<Arc<Mutex<FileCounts>>>,
    live_queues: Box<[LiveQueue]>,
    stream: Option<LiveQueue>,
    /// `None` if nothing is secret.
    hints: Option<Hints>,
}

impl<H: Host> Recorder<H> {
    /// Sets a recorder up in a slot that the caller has claimed, and starts its drain thread.
    pub(crate) fn start(
        slot: &'static Slot<H>,
        meter: &'static Meter,
        id: u64,
        config: &Config,
        threads: usize,
        host: H,
    ) -> Result<Self, OpenError> {
        let (shape, blocks) = config.blocks(threads)?;
        let (recorder, start) = (Recorder::new(slot, meter, id, config, host), config.clock[0]);
        let shared = Arc::new(Shared {
            handle: recorder.handle.clone(),
            host: recorder.host.clone(),
            pool: Pool::new(shape, blocks).or(Err(OpenError::Resources))?,
            detail: config.detail,
            limits: Limits::new(config.max_events, config.max_rate, config.end_rate, start),
            keeps_rare: config.ring.is_some(),
            watch: Watch::new(&config.triggers, config.within)
                .with_call_tree(config.header.contains_key("call_tree")),
        });
        let statistics = config.statistics.then(|| Arc::new(Statistics::new()));
        let counting =
            |_| statistics.clone().map(|shared| Counting::new(shared).map(Box::new)).transpose();
        let mut countings = slot
            .lanes()
            .iter()
            .map(counting)
            .collect::<Result<Vec<_>, _>>()
            .or(Err(OpenError::Resources))?;
        *locked(&recorder.progress.report) =
            statistics.map(|statistics| Report::new(statistics, start));
        locked(&recorder.progress.report)
            .iter_mut()
            .for_each(|report| report.set_held(config.held, start));
        let sinks = recorder.open_sinks(config)?;

        // Half of the blocks can be open, which leaves the others to be written meanwhile.
        let writers = slot.lanes().len().min(blocks / 2);
        slot.fill(id, writers, |index| {
            let stream = index as u32;
            let role =
                if index < writers { LaneRole::Writer { stream } } else { LaneRole::Overflow };
            Lane::new(
                shared.clone(),
                recorder.counters[index].clone(),
                role,
                countings[index].take(),
                start,
            )
        });
        slot.status.publish(id, config.flags());
        recorder.select(config.selection);

        let (metadata, progress) = (recorder.metadata.clone(), recorder.progress.clone());
        let (ring, fed) = (recorder.ring.clone(), FeedBlocks::new(shape, config.feed_patience()));
        let mut drain = Drain::new(slot, shared, sinks, metadata, ring, fed, progress);
        drain.redaction = Scrubber::new(config.secrets.clone())
            .zip(recorder.hints.clone())
            .map(|(scrubber, hints)| Redaction::new(scrubber, hints, config.budget));
        drain.sweep_interval = config.sweep_interval.unwrap_or(drain.sweep_interval);
        if drain.spawn().is_err() {
            recorder.end(Reason::Crashed);
            slot.empty(drop);
            return Err(OpenError::Resources);
        }
        Ok(recorder)
    }

    fn new(
        slot: &'static Slot<H>,
        meter: &'static Meter,
        id: u64,
        config: &Config,
        host: H,
    ) -> Self {
        let host = Arc::new(host);
        let metadata = Arc::new(Metadata::new(config.header.clone(), config.clock, host.clone()));
        let live_queue = |&bytes: &usize| LiveQueue::new(bytes, metadata.clone());
        Recorder {
            host,
            slot,
            meter,
            detail: config.detail,
            handle: Arc::new(Handle::new(id, &slot.status)),
            counters: slot.lanes().iter().map(|_| Arc::default()).collect(),
            progress: Arc::default(),
            ring: config.ring.map(|bytes| Arc::new(Ring::new(bytes, config.clock[0]).into())),
            file: config.file.as_ref().map(|_| Arc::default()),
            live_queues: config.live_queues.iter().map(live_queue).collect(),
            stream: config.stream.map(|stream| live_queue(&stream.queue_bytes)),
            metadata,
            hints: (!config.secrets.is_empty()).then(Hints::default),
        }
    }

    /// A file can stall. So unless it is the only sink, it gets a thread of its own.
    fn open_sinks(&self, config: &Config) -> Result<Sinks, OpenError> {
        let mut files = self.open_files(config).map_err(OpenError::File)?;
        let mut direct: Vec<Box<dyn Sink>> = Vec::new();
        direct.extend(self.ring.clone().map(|ring| Box::new(ring) as _));
        direct.extend(self.live_queues.iter().map(|queue| Box::new(queue.clone()) as _));
        if let Some((queue, stream)) = self.stream.clone().zip(config.stream) {
            direct.push(Box::new(Stream::new(queue, stream.max_bytes, self.handle.clone())));
        }
        if direct.is_empty() {
            direct.append(&mut files);
        }
        let start = |file| {
            let cpu = ThreadCpu::new(self.progress.cpu.clone(), H::thread_time);
            Background::start(file, config.file_queue(), self.handle.clone(), cpu)
        };
        let background = files.into_iter().map(start).collect::<Result<_, _>>();
        Ok(Sinks {
            direct,
            background: background.or(Err(OpenError::Resources))?,
            handle: self.handle.clone(),
            deliveries: self.progress.deliveries.clone(),
        })
    }

    fn open_files(&self, config: &Config) -> Result<Vec<Box<dyn Sink>>, FileError> {
        let open_file = |(file, counts)| {
            FileSink::new(file, self.handle.clone(), self.metadata.clone(), counts)
        };
        let file = config.file.clone().zip(self.file.clone()).map(open_file).transpose()?;
        let mut files: Vec<Box<dyn Sink>> = Vec::new();
        if let (Some(path), Some(size)) = (&config.ring_file, config.ring) {
            match RingFile::new(path, size as u64, self.metadata.clone(), config.clock[0]) {
                Ok(ring_file) => files.push(Box::new(ring_file)),
                Err(cause) => {
                    file.into_iter().for_each(FileSink::discard);
                    return Err(FileError { path: path.clone(), cause });
                }
            }
        }
        files.extend(file.map(|file| Box::new(file) as _));
        Ok(files)
    }

    /// The tracer state that leads to this recorder.
    pub fn id(&self) -> u64 {
        self.handle.id()
    }

    /// Takes no more events, and has the drain finish. The first reason stands. Never waits.
    pub fn end(&self, reason: Reason) {
        self.handle.end(reason);
    }

    /// Opens or closes the gate.
    pub fn set_suspended(&self, suspended: bool) {
        self.handle.set_suspended(|_| suspended);
    }

    /// While held, a recorder records no event and fires no trigger, whatever its gate says.
    pub fn set_held(&self, held: bool) {
        self.handle.set_flag(Status::HELD, held);
        locked(&self.progress.report)
            .iter_mut()
            .for_each(|report| report.set_held(held, self.host.now()));
    }

    /// Says from when on, or until when, a trace's statistics do not count these calls.
    pub fn set_muted(&self, calls: &[Muted], is_muted: bool) {
        let mut report = locked(&self.progress.report);
        report.iter_mut().for_each(|report| report.set_muted(calls, is_muted, self.host.now()));
    }

    /// Applies a new selection to every lane. It may wait for as long as a callback takes.
    pub fn select(&self, selection: Selection) {
        self.slot.each(self.id(), |lane| lane.select(selection));
        if selection.metered {
            self.meter.prepare(self.slot.lanes().len());
        }
        let has_to_look = selection.metered || selection.frames;
        self.handle.set_flag(Status::METERED, selection.metered);
        self.handle.set_flag(Status::NULL, self.detail == Detail::Null && !has_to_look);
    }

    /// Has the drain fetch records from this feed, until the trace ends.
    pub fn attach(&self, feed: Box<dyn Feed>) {
        self.progress.feed.attach(feed);
        self.handle.end_quiet();
    }

    /// Replaces keys of the header, for the files and snapshots that are begun from now on.
    pub fn amend_header(&self, keys: Keyed) {
        locked(&self.metadata.header).extend(keys);
    }

    /// Waits until the destinations have every event from before this call, and of a trace that has
    /// ended, its end too. False on a timeout.
    pub fn flush(&self, timeout: Duration) -> bool {
        self.progress.await_sweep(&self.handle, timeout)
    }

    /// The counts so far.
    pub fn stats(&self) -> Stats {
        // The drain's counts are read first, so that they never run ahead of the lanes'.
        let deliveries = &self.progress.deliveries;
        let (kept, lost) = (deliveries.kept.load(Acquire), deliveries.lost.load(Acquire));
        let sum = |part: fn(&Counters) -> &AtomicU64| {
            self.counters.iter().map(|counters| part(counters).load(Relaxed)).sum()
        };
        let mut stats = Stats {
            accepted: sum(|counters| &counters.accepted),
            refused: sum(|counters| &counters.refused),
            kept,
            lost,
            untracked: self.handle.untracked(),
            is_held: self.handle.is_held(),
            reason: self.handle.reason(),
            ..Stats::default()
        };
        stats.bytes = self.stream.as_ref().map_or(0, LiveQueue::total_bytes);
        if let Some(ring) = self.ring.as_deref().map(locked) {
            (stats.bytes, stats.overwritten) = (ring.bytes(), ring.overwritten);
            stats.ring_span = Some(ring.span());
        }
        if let Some(file) = self.file.as_deref().map(locked) {
            (stats.bytes, stats.overwritten) = (file.bytes, file.overwritten);
            stats.file_numbers = file.numbers.clone();
        }
        stats
    }

    /// Under [`crate::Detail::Count`], the totals up to the last sweep.
    pub fn totals(&self) -> Vec<(Counted, u64)> {
        locked(&self.progress.totals).iter().map(|(&counted, &total)| (counted, total)).collect()
    }

    /// The statistics up to the last sweep that was waited for, if the trace keeps any.
    pub fn statistics(&self) -> Vec<Row> {
        locked(&self.progress.report).as_ref().map(Report::rows).unwrap_or_default()
    }

    /// Has the drain write the statistics since the last interval, which ends at this time.
    pub fn end_interval(&self, time: i64) {
        locked(&self.progress.report).iter_mut().for_each(|report| report.due = Some(time));
        self.handle.request_sweep();
    }

    /// What a metered trace has cost since this was last asked. The first reading can have what an
    /// earlier trace in the same slot left.
    pub fn take_reading(&self) -> MeterReading {
        // After the end, the meter may be another trace's.
        if self.handle.reason().is_some() {
            return MeterReading::default();
        }
        MeterReading {
            own_threads: self.progress.cpu.swap(0, Relaxed),
            ..self.meter.take_reading()
        }
    }

    /// Says what wall time a monotonic time was, after the VM's offset has changed.
    pub fn set_clock(&self, clock: [i64; 2]) {
        *locked(&self.metadata.clock) = clock;
    }

    /// Up to `most` living processes that have come up in events and are not yet described.
    pub fn take_undescribed(&self, most: usize) -> Vec<Word> {
        locked(&self.metadata.names).take_undescribed(most, |process| self.host.is_alive(process))
    }

    /// Adds to what is known of a process.
    pub fn describe(&self, process: Word, known: Keyed) {
        locked(&self.metadata.names).describe(process, known);
    }

    /// Tells the drain where secrets are, before it takes its next block.
    pub fn hint(&self, hint: Hint) {
        if let Some(hints) = self.hints.as_ref().filter(|_| self.handle.reason().is_none()) {
            locked(hints).push(hint);
        }
    }

    /// The modules whose functions have come up in events since the last call.
    pub fn take_new_modules(&self) -> Vec<Word> {
        locked(&self.metadata.definitions).take_new_modules()
    }

    /// Adds a record's definition, which the files get if an event has the atom `name`.
    pub fn define(&self, name: Word, definition: Definition) {
        locked(&self.metadata.definitions).define(name, definition);
    }

    /// What the ring holds up to the last sweep. `None` for a trace without a ring.
    /// The snapshot can have another clock than the trace's other files.
    pub fn snapshot(&self, clock: Option<[i64; 2]>) -> Option<Snapshot> {
        let ring = locked(self.ring.as_ref()?).clone();
        let clock = clock.unwrap_or(*locked(&self.metadata.clock));
        Some(Snapshot::new(ring, &self.metadata, clock))
    }

    /// The next bytes for a live reader, which together are an ordinary trace.
    pub fn pull(&self, reader: usize) -> Option<Vec<u8>> {
        self.live_queues.get(reader)?.pull()
    }

    /// The same for a controller's stream.
    pub fn pull_stream(&self) -> Option<Vec<u8>> {
        self.stream.as_ref()?.pull()
    }

    /// Frees what an ended trace still holds for its readers. A stream stays until it is pulled.
    pub fn release(&self) {
        self.live_queues.iter().for_each(|queue| while queue.pull().is_some() {});
        if let Some(ring) = &self.ring {
            locked(ring).clear();
        }
        *locked(&self.metadata.names) = Default::default();
        *locked(&self.progress.report) = None;
    }
}
