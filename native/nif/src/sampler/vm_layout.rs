//! Finds the process that a scheduler's thread runs, and samples it.

use ferrotrace_format::{FunctionKey, Word};
use ferrotrace_stacks::{
    CodeMap, KnownProcess, Layout, Memory, PROCESS_WORDS, RawSample, Registers, Thread, WORD,
};

use super::cpu;
use super::own_memory::OwnMemory;

/// How many words of a scheduler's structure are searched for its running process.
const SCHEDULER_WORDS: usize = 512;
/// The VM makes its keys for thread-local data early, so they have low numbers.
const KEYS: libc::pthread_key_t = 128;

/// What is known of the NIF call from which the layout is learnt.
pub struct NifCall {
    /// The address of its env, in which nothing has been made yet.
    pub env: usize,
    pub pid: Word,
    /// The NIF, and the function that the process was spawned with.
    pub current: FunctionKey,
    pub initial: FunctionKey,
}

#[derive(Clone, Copy)]
pub struct VmLayout {
    /// The key under which each scheduler thread has its structure.
    scheduler_key: libc::pthread_key_t,
    /// The word of that structure which points at the process that it runs, or is zero.
    running: usize,
    pub process: Layout,
}

fn thread_local(key: libc::pthread_key_t) -> usize {
    // SAFETY: with glibc and musl, any key below 128 indexes a table of the calling thread's, and
    // one that was never made gives null. Neither locks, so a signal handler may call it.
    unsafe { libc::pthread_getspecific(key) }.addr()
}

impl VmLayout {
    /// Call it on a normal scheduler.
    pub fn learn(&NifCall { env, pid, current, initial }: &NifCall) -> Option<Self> {
        let [_module, address, heap_top] = OwnMemory.words(env)?;
        let known = KnownProcess { address, heap_top, pid, current, initial };
        let process = Layout::learn(&known, &OwnMemory)?;
        let process_words = OwnMemory.words::<{ 2 * PROCESS_WORDS }>(address)?;
        // The process points at its scheduler too, which rules out the NIF's env and its like.
        let mut keys = (0..KEYS).filter(|&key| process_words.contains(&thread_local(key)));
        keys.find_map(|scheduler_key| {
            let fields = OwnMemory.words::<SCHEDULER_WORDS>(thread_local(scheduler_key))?;
            let running = fields.iter().position(|&word| word == address)?;
            Some(VmLayout { scheduler_key, running, process })
        })
    }

    /// The address of the process that the calling thread works for, if any.
    pub fn running_process(&self) -> Option<usize> {
        let scheduler = Some(thread_local(self.scheduler_key)).filter(|&address| address != 0)?;
        OwnMemory.word(scheduler.wrapping_add(WORD * self.running)).filter(|&address| address != 0)
    }

    /// Samples the calling thread, whose registers were these. A signal handler may call it.
    pub fn capture(
        &self,
        registers: Registers,
        is_dirty: bool,
        code: &CodeMap,
        sample: &mut RawSample,
    ) {
        let thread = Thread { registers, process: self.running_process(), is_dirty };
        ferrotrace_stacks::capture(thread, &OwnMemory, &self.process, code, sample);
    }

    /// Samples the caller, as a signal at this very place would.
    #[inline(never)]
    pub fn capture_here(&self, code: &CodeMap, sample: &mut RawSample) {
        self.capture(cpu::here(), false, code, sample);
        // This frame has to stay until then, which it would not with a tail call.
        std::hint::black_box(sample);
    }
}
