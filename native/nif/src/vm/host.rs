//! The VM's side of one recorder.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use ferrotrace_format::{FunctionKey, Namer, Word};
use ferrotrace_recorder::{Host, Notice, Reason, Recorder, Registry, Requests, TriggerSet};
use rustler::{Atom, Encoder, LocalPid, OwnedEnv};

use crate::term::{self, Constants, Env, Term};
use crate::vm::atoms;
use crate::vm::exit_reasons::Clauses;
use crate::vm::node::Node;
use crate::vm::posix::read_clock;
use crate::vm::resource::Resource;

/// All recorders of this VM.
pub static REGISTRY: Registry<Vm> = Registry::new();

/// The part of a trigger's condition that is about terms.
pub enum Test {
    /// An exception of this class, or of any.
    Class(Option<Word>),
    AbnormalExit,
    Exit(Clauses),
    /// A log event of this severity, or of a lower number.
    Log(u8),
    /// A mark with this one term.
    Mark(Constants),
    Signal,
    Nothing,
}

/// What the callbacks need to know of a trigger.
pub struct TriggerTerms {
    /// The name of its condition.
    pub on: Word,
    pub test: Test,
    /// Whether a call that fires it brings a stack along.
    pub stack: bool,
}

pub struct Vm {
    /// The trace's process.
    pub process: LocalPid,
    pub node: Node,
    /// Whether the match specs are Ferrotrace's, whose results start with bits for the recorder.
    pub managed: bool,
    pub minimal: bool,
    /// Whether its blocks have room for a sample.
    pub sampled: bool,
    /// Lowered for a moment while patterns are muted, and never above the option.
    pub max_term_bytes: AtomicUsize,
    pub is_log_muted: AtomicBool,
    /// The nanoseconds that recording log events has taken since the budget last asked.
    pub log_time: AtomicU64,
    pub triggers: Vec<TriggerTerms>,
    /// For a trace that follows requests.
    pub requests: Option<Requests>,
    /// Each path leads through nested maps to a value in the metadata of a `telemetry` event. It comes
    /// after the key under which that value is recorded.
    pub telemetry_keys: Vec<(Atom, Vec<Atom>)>,
}

impl Vm {
    /// The triggers whose test holds.
    pub fn approved(&self, holds: impl Fn(&Test) -> bool) -> TriggerSet {
        let holding = self.triggers.iter().enumerate().filter(|(_, trigger)| holds(&trigger.test));
        holding.fold(0, |bits, (index, _)| bits | 1 << index)
    }
}

/// Runs `work` in an env that belongs to no process. The terms of words need no heap.
fn in_own_env<T>(word: Word, work: impl for<'a> FnOnce(Env<'a>, Term<'a>) -> T) -> T {
    thread_local!(static ENV: OwnedEnv = OwnedEnv::new());
    // SAFETY: a recorder only hands back the words that it was given. Those of the callbacks are from
    // terms, and the sampler gives an atom only if its number is below the VM's count of atoms.
    ENV.with(|env| env.run(|env| work(env.into(), unsafe { Term::from_word(word) })))
}

/// A word that comes back from a recorder.
pub struct Known(pub Word);

impl Encoder for Known {
    fn encode<'a>(&self, env: rustler::Env<'a>) -> rustler::Term<'a> {
        // SAFETY: as in `in_own_env`, and such a term is valid in every env.
        unsafe { rustler::Term::new(env, Term::from_word(self.0).raw()) }
    }
}

pub fn mfa(function: FunctionKey) -> (Known, Known, u8) {
    (Known(function.module), Known(function.name), function.arity)
}

pub fn is_alive(word: Word) -> bool {
    // SAFETY: as in `in_own_env`.
    unsafe { Term::from_word(word) }.is_living_process_or_port()
}

impl Namer for Vm {
    fn name(&self, word: Word, out: &mut Vec<u8>) {
        in_own_env(word, |env, term| self.node.encode(env, term, out));
    }
}

impl Host for Vm {
    #[inline]
    fn now(&self) -> i64 {
        // With no clock on this thread, the event takes its lane's last time.
        term::monotonic_time().unwrap_or(i64::MIN / 2)
    }

    #[inline(always)]
    fn ticks(&self) -> Option<u64> {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 CPU has the instruction, and it touches no memory.
        return Some(unsafe { std::arch::x86_64::_rdtsc() });
        #[cfg(not(target_arch = "x86_64"))]
        None
    }

    fn thread_time() -> Option<Duration> {
        read_clock(libc::CLOCK_THREAD_CPUTIME_ID).map(Duration::from_nanos)
    }

    fn is_process(&self, word: Word) -> bool {
        // SAFETY: as in `in_own_env`.
        unsafe { Term::from_word(word) }.is_local_pid()
    }

    fn is_alive(&self, word: Word) -> bool {
        is_alive(word)
    }

    fn notify(&self, notice: Notice) {
        // The trace's process may be gone.
        let _ = OwnedEnv::new().send_and_clear(&self.process, |env| {
            let notice = match notice {
                Notice::Ended => atoms::ended().encode(env),
                Notice::Finished => atoms::finished().encode(env),
                Notice::Fired { trigger, tracee, time } => {
                    (atoms::fired(), trigger + 1, Known(tracee), time).encode(env)
                }
                Notice::Frames(function) => (atoms::frames(), mfa(function)).encode(env),
            };
            (atoms::ferrotrace_recorder(), notice).encode(env)
        });
    }
}

/// Ends its recorder when Erlang has let go of it, so that not even killing every process of
/// Ferrotrace leaves one running.
pub struct Owned(pub Arc<Recorder<Vm>>);

impl Drop for Owned {
    fn drop(&mut self) {
        self.0.end(Reason::Crashed);
    }
}

pub type Handle = Resource<Owned>;

impl Handle {
    pub fn recorder(&self) -> &Arc<Recorder<Vm>> {
        &self.0.0
    }
}
