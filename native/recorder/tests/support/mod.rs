//! A recorder with a made-up VM.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ferrotrace_format::synthetic::{Numbered, function};
use ferrotrace_format::{Kind, Namer, Word};
use ferrotrace_recorder::*;

pub static REGISTRY: Registry<Fake> = Registry::new();
pub const THREADS: usize = 64;

/// Its clock moves on by 300 ns each time that it is read.
pub struct Fake {
    time: AtomicI64,
    notices: Sender<Notice>,
    /// The drain stands still while a test holds this.
    pub naming: Mutex<()>,
}

impl Namer for Fake {
    fn name(&self, word: Word, out: &mut Vec<u8>) {
        let _naming = self.naming.lock().unwrap();
        Numbered.name(word, out);
    }
}

impl Host for Fake {
    fn now(&self) -> i64 {
        self.time.fetch_add(300, SeqCst)
    }

    fn ticks(&self) -> Option<u64> {
        None
    }

    fn is_process(&self, word: Word) -> bool {
        word < 1000
    }

    fn is_alive(&self, _: Word) -> bool {
        true
    }

    fn notify(&self, notice: Notice) {
        let _ = self.notices.send(notice);
    }
}

pub fn config() -> Config {
    Config { buffer: 32 << 20, max_term_bytes: 4096, ..Config::default() }
}

pub struct Trace {
    pub recorder: Arc<Recorder<Fake>>,
    notices: Mutex<Receiver<Notice>>,
}

impl Trace {
    pub fn open(config: Config) -> Self {
        Self::try_open(config).unwrap()
    }

    pub fn try_open(config: Config) -> Result<Self, OpenError> {
        let (sender, notices) = channel();
        let host = Fake { time: AtomicI64::new(0), notices: sender, naming: Mutex::new(()) };
        Ok(Trace { recorder: REGISTRY.open(config, THREADS, host)?, notices: Mutex::new(notices) })
    }

    /// What a callback does for a minimal call.
    pub fn call(&self, tracee: Word, number: u64) {
        REGISTRY.enter(self.recorder.id(), |lane| {
            let time = lane.now(tracee);
            if let Some(Admission::Write(block, _)) = lane.admit(Kind::Call, time) {
                let symbol = block.called(function(number));
                block.short(Kind::Call, tracee, time, symbol);
            }
        });
    }

    pub fn stop(&self) -> Stats {
        self.recorder.end(Reason::Stopped);
        let notices = self.notices.lock().unwrap();
        while notices.recv_timeout(Duration::from_secs(30)).unwrap() != Notice::Finished {}
        self.recorder.stats()
    }
}
