//! One sample of a thread, as addresses.

use arrayvec::ArrayVec;

/// A deeper Erlang stack keeps this many of its innermost frames, and of its outermost.
pub const INNER_FRAMES: usize = 96;
const OUTER_FRAMES: usize = 32;
const NATIVE_FRAMES: usize = 32;

/// It has no pointer to the heap, so a signal handler can make one.
#[derive(Default, Clone)]
pub struct RawSample {
    /// The first word of the running process, or zero if the scheduler runs none.
    pub pid: usize,
    /// Words that should name the process's first function.
    pub initial: [usize; 3],
    /// Those that should name the NIF or BIF that it last called.
    pub current: [usize; 3],
    /// The innermost of the native frames.
    pub native: ArrayVec<usize, NATIVE_FRAMES>,
    /// Where the thread is in the JIT's code, or will be when the native frames return. Zero if
    /// that is not known, and on a dirty scheduler.
    pub entry: usize,
    /// On Arm, the return addresses in the JIT's code that are not on the Erlang stack, innermost first: those
    /// that its helpers have saved, or else the link register. The code tells whether they are stale.
    pub links: ArrayVec<usize, 3>,
    /// The return addresses on the Erlang stack, innermost first.
    pub erlang: ArrayVec<usize, { INNER_FRAMES + OUTER_FRAMES }>,
    /// For the first of them: how many words from the top of the stack each is.
    pub places: ArrayVec<u16, 16>,
    /// Likewise, where the first return addresses are by the chain of frame pointers, if there is one.
    pub linked: ArrayVec<u16, 3>,
    /// How many of the return addresses come before a stretch that is left out.
    pub cut_at: Option<usize>,
    /// Whether the thread was in code that the map does not have.
    pub is_off_the_map: bool,
}

impl RawSample {
    pub(crate) fn clear(&mut self) {
        self.native.clear();
        self.links.clear();
        self.erlang.clear();
        self.places.clear();
        self.linked.clear();
        (self.pid, self.entry, self.cut_at, self.is_off_the_map) = (0, 0, None, false);
    }
}
