//! Where the VM keeps what a sample needs. None of it is documented, and it differs between
//! releases. So it is searched for, from inside a NIF call whose values are known.

use ferrotrace_format::{FunctionKey, Word};

use super::memory::{self, WORD};

/// How much of a process's structure, and of a scheduler's, holds the fields that are searched for.
pub const PROCESS_WORDS: usize = 96;
const SCHEDULER_WORDS: usize = 512;
/// The VM makes its keys for thread-local data early, so they have low numbers.
const KEYS: libc::pthread_key_t = 128;

/// What is known of the process that is in the NIF.
pub struct Known {
    /// The address of the NIF's env, in which nothing has been made yet.
    pub env: usize,
    pub pid: Word,
    /// The NIF, and the function that the process was spawned with.
    pub current: FunctionKey,
    pub initial: FunctionKey,
}

/// Places in a structure are counted in words. A process's first word is its pid.
#[derive(Clone, Copy)]
pub struct Layout {
    /// The key under which each scheduler thread has its structure.
    scheduler_key: libc::pthread_key_t,
    /// In a scheduler: the process that it runs, or zero.
    running: usize,
    /// In a process: the saved top of its stack.
    pub stack_top: usize,
    /// The start of its heap. The next word is the heap's end, from which the stack grows down.
    pub heap: usize,
    /// A pointer to the name of the NIF or BIF that it is in. At other times this is stale.
    pub current: usize,
    /// The three words of the name of its first function.
    pub initial: usize,
    /// The address in the JIT's code that every NIF returns to.
    pub nif_return: usize,
    /// The return address at the bottom of every stack.
    pub root: usize,
}

/// A function's name as the VM has it.
fn name_words(function: FunctionKey) -> [usize; 3] {
    [function.module as usize, function.name as usize, function.arity.into()]
}

fn thread_local(key: libc::pthread_key_t) -> usize {
    // SAFETY: with glibc and musl, any key below 128 indexes a table of the calling thread's, and
    // one that was never made gives null. Neither locks, so a signal handler may call it.
    unsafe { libc::pthread_getspecific(key) }.addr()
}

impl Layout {
    /// All but the two addresses, which a first sample shows. Call it on a normal scheduler.
    pub fn learn(known: &Known) -> Option<Self> {
        let [_module, address, heap_top] = memory::words(known.env)?;
        let process = memory::words::<PROCESS_WORDS>(address)?;
        if process[0] as Word != known.pid {
            return None;
        }
        let stack_top = 1 + process.iter().position(|&word| word == heap_top)?;
        let stack = *process.get(stack_top)?;
        let is_heap = |fields: &[usize]| {
            let (start, end) = (fields[0], fields[1]);
            [start, heap_top, stack, end].is_sorted()
                && fields[2..].contains(&((end - start) / WORD))
        };
        let is_current = |&word: &usize| memory::words(word) == Some(name_words(known.current));
        let (scheduler_key, running) = (0..KEYS).find_map(|key| {
            let scheduler = thread_local(key);
            // The process points at its scheduler too, which rules out the NIF's env and its like.
            let fields = memory::words::<SCHEDULER_WORDS>(scheduler)?;
            let is_scheduler =
                memory::words::<{ 2 * PROCESS_WORDS }>(address)?.contains(&scheduler);
            Some((key, fields.iter().position(|&word| word == address).filter(|_| is_scheduler)?))
        })?;
        Some(Layout {
            scheduler_key,
            running,
            stack_top,
            heap: process.windows(5).position(is_heap)?,
            current: process.iter().position(is_current)?,
            initial: process.windows(3).position(|words| words == name_words(known.initial))?,
            nif_return: 0,
            root: 0,
        })
    }

    /// The address of the process that the calling thread works for, if any.
    pub fn running_process(&self) -> Option<usize> {
        let scheduler = Some(thread_local(self.scheduler_key)).filter(|&address| address != 0)?;
        memory::word(scheduler.wrapping_add(WORD * self.running)).filter(|&address| address != 0)
    }
}
