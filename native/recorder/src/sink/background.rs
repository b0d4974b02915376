//! Runs a sink that can stall, such as a file, on a thread of its own, so that it holds up no other.
//!
//! The drain waits a short time for it, as it would for the sink itself. After that the sink counts
//! as stalled, and gets gaps until it has caught up.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ferrotrace_format::{Frame, Word};

use super::block::EncodedBlock;
use super::receipt::Receipt;
use super::traits::{Ending, Sink};
use crate::cpu::ThreadCpu;
use crate::gap::{Gap, GapCause};
use crate::handle::Handle;
use crate::reason::Reason;
use crate::sync::locked;

/// How long the drain waits before it takes the sink for stalled.
const PATIENCE: Duration = Duration::from_millis(100);
/// What a job costs beside its frame.
const OVERHEAD: usize = 128;

enum Job {
    Block(EncodedBlock, Option<Arc<Receipt>>),
    Frame(Frame),
    Names(HashSet<Word>),
    Finish(Ending),
}

impl Job {
    fn size(&self) -> usize {
        OVERHEAD
            + match self {
                Job::Block(block, _) => block.frame.size(),
                Job::Frame(frame) => frame.size(),
                Job::Names(processes) => processes.len() * size_of::<Word>(),
                Job::Finish(_) => 0,
            }
    }

    fn run(self, sink: &mut dyn Sink) -> io::Result<()> {
        match self {
            Job::Block(block, receipt) => {
                if sink.write_block(&block)? {
                    receipt.inspect(|receipt| receipt.keep());
                }
                Ok(())
            }
            Job::Frame(frame) => sink.write_frame(&frame),
            Job::Names(processes) => sink.update_names(&processes),
            Job::Finish(ending) => sink.finish(ending),
        }
    }
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    /// The size of the jobs that wait, and of the one that is being done.
    bytes: usize,
    /// Whether no more jobs will come.
    is_closed: bool,
}

#[derive(Default)]
struct Channel {
    queue: Mutex<Queue>,
    changed: Condvar,
}

impl Channel {
    fn next_job(&self) -> Option<Job> {
        let is_idle = |queue: &mut Queue| queue.jobs.is_empty() && !queue.is_closed;
        let waited = self.changed.wait_while(locked(&self.queue), is_idle);
        waited.unwrap_or_else(PoisonError::into_inner).jobs.pop_front()
    }

    /// The sink's thread.
    fn serve(&self, mut sink: Box<dyn Sink>, handle: &Handle, mut cpu: ThreadCpu) {
        let report = |result: io::Result<()>| result.unwrap_or_else(|error| handle.fail(&error));
        report(sink.begin());
        while let Some(job) = self.next_job() {
            let size = job.size();
            report(job.run(&mut *sink));
            cpu.charge();
            locked(&self.queue).bytes -= size;
            self.changed.notify_all();
        }
    }
}

/// The drain's end of the sink. Dropping it waits until the sink has done all its jobs.
pub struct Background {
    channel: Arc<Channel>,
    thread: Option<JoinHandle<()>>,
    capacity: usize,
    is_stalled: bool,
    gap: Option<Gap>,
}

impl Background {
    /// Starts the thread, which begins the sink. `capacity` is the bytes that may wait for it.
    pub fn start(
        sink: Box<dyn Sink>,
        capacity: usize,
        handle: Arc<Handle>,
        cpu: ThreadCpu,
    ) -> io::Result<Self> {
        let channel = Arc::<Channel>::default();
        let theirs = channel.clone();
        let thread = thread::Builder::new().name("ferrotrace-sink".into()).spawn(move || {
            if catch_unwind(AssertUnwindSafe(|| theirs.serve(sink, &handle, cpu))).is_err() {
                handle.end(Reason::Crashed);
            }
        })?;
        Ok(Background { channel, thread: Some(thread), capacity, is_stalled: false, gap: None })
    }

    /// Whether at most `bytes` are left to write, after a short wait if the sink is not stalled.
    fn drains_to(&mut self, bytes: usize) -> bool {
        let queue = locked(&self.channel.queue);
        self.is_stalled &= queue.bytes > 0;
        let patience = if self.is_stalled { Duration::ZERO } else { PATIENCE };
        let waited =
            self.channel.changed.wait_timeout_while(queue, patience, |queue| queue.bytes > bytes);
        let is_drained = waited.is_ok_and(|(queue, _)| queue.bytes <= bytes);
        self.is_stalled |= !is_drained;
        is_drained
    }

    fn push(&mut self, job: Job) {
        let gap = self.gap.take().and_then(|gap| EncodedBlock::of_gaps(&mut [gap]));
        let mut queue = locked(&self.channel.queue);
        for job in gap.map(|block| Job::Block(block, None)).into_iter().chain([job]) {
            queue.bytes += job.size();
            queue.jobs.push_back(job);
        }
        self.channel.changed.notify_all();
    }

    pub fn write_block(&mut self, block: &EncodedBlock, receipt: &Arc<Receipt>) {
        if self.drains_to(block.room(self.capacity)) {
            self.push(Job::Block(block.clone(), Some(receipt.clone())));
        } else {
            block.lose(&mut self.gap, GapCause::Buffer);
        }
    }

    /// These frames are few and may not be lost, so they are queued even if there is no room.
    pub fn write_frame(&mut self, frame: &Frame) {
        self.push(Job::Frame(frame.clone()));
    }

    pub fn update_names(&mut self, processes: &HashSet<Word>) {
        if self.drains_to(self.capacity) {
            self.push(Job::Names(processes.clone()));
        }
    }

    /// Waits a short time until all is written.
    pub fn settle(&mut self) {
        self.drains_to(0);
    }

    pub fn finish(&mut self, ending: Ending) {
        self.push(Job::Finish(ending));
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        locked(&self.channel.queue).is_closed = true;
        self.channel.changed.notify_all();
        if let Some(thread) = self.thread.take() {
            // The thread catches its own panics.
            let _ = thread.join();
        }
    }
}
