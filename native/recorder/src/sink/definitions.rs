//! The definitions of Erlang records, of which a file gets those whose names are among its atoms.

use ferrotrace_format::{BlockWriter, Definition, Frame, FrameKind, Word};
use rustc_hash::FxHashSet;

const MAX_ATOMS: usize = 20_000;
const MAX_MODULES: usize = 1000;
const MAX_DEFINITIONS: usize = 4000;

#[derive(Default)]
pub struct Definitions {
    /// Those that the blocks have had.
    atoms: FxHashSet<Word>,
    modules: FxHashSet<Word>,
    /// The modules that nobody has asked for yet.
    new_modules: Vec<Word>,
    /// Each with the word of its name, which no block had when it was last looked for.
    unused: Vec<(Word, Definition)>,
    may_be_used: bool,
    used: Vec<Definition>,
    /// So many of those have been given out by [`Self::take_new`].
    given: usize,
}

impl Definitions {
    /// Notes the block's modules, and those of its words that `is_atom`.
    pub fn meet(&mut self, block: &BlockWriter, is_atom: impl Fn(Word) -> bool) {
        for word in block.words().filter(|&word| is_atom(word)) {
            self.may_be_used |= self.atoms.len() < MAX_ATOMS && self.atoms.insert(word);
        }
        for module in block.modules() {
            if self.modules.len() < MAX_MODULES && self.modules.insert(module) {
                self.new_modules.push(module);
            }
        }
    }

    pub fn take_new_modules(&mut self) -> Vec<Word> {
        std::mem::take(&mut self.new_modules)
    }

    pub fn define(&mut self, name: Word, definition: Definition) {
        if self.unused.len() + self.used.len() < MAX_DEFINITIONS {
            self.unused.push((name, definition));
            self.may_be_used = true;
        }
    }

    /// A frame of all that are used, unless it would be bigger than `most` bytes.
    pub fn frame(&mut self, most: usize) -> Option<Frame> {
        self.frame_from(0).filter(|frame| frame.size() <= most)
    }

    /// A frame of those that have come into use since the last call.
    pub fn take_new(&mut self) -> Option<Frame> {
        let frame = self.frame_from(self.given);
        self.given = self.used.len();
        frame
    }

    fn frame_from(&mut self, first: usize) -> Option<Frame> {
        if std::mem::take(&mut self.may_be_used) {
            let used = self.unused.extract_if(.., |(name, _)| self.atoms.contains(name));
            self.used.extend(used.map(|(_, definition)| definition));
        }
        let definitions = &self.used[first..];
        (!definitions.is_empty()).then(|| Frame::of_value(FrameKind::Records, &definitions))
    }
}
