//! Containers, and the leaves that are read straight from the heap. Nearly all of the time goes
//! here, so each function takes the pen and gives it back, which keeps it in registers.

use ferrotrace_format::{Code, CutKind, MAX_DEPTH, Pen, Shape, Word};

use super::Walker;
use crate::term::Term;
use crate::term::heap::Direct;

/// The most that a term takes once the budget is spent: its tag, its size, and a closing byte.
const STUB_BYTES: isize = 12;
/// A tuple or map with more elements than this is a collection, and no record or struct.
const MAX_FIELDS: usize = 100;

impl<'a> Walker<'a, '_> {
    /// `depth` is that of the container which holds the term.
    #[inline(always)]
    pub(super) fn walk(&mut self, pen: Pen, term: Term<'a>, depth: usize) -> Pen {
        if !term.is_immediate() {
            // A container pays for its closing byte when it opens.
            self.compound(pen.less(1), term, depth + 1)
        } else if let Some(word) = term.atom() {
            self.word(pen, word)
        } else if let Some(value) = term.small() {
            self.block.draft(pen, Code::integer(value))
        } else if let Some(word) = term.tracee() {
            self.word(pen, word)
        } else {
            self.block.draft(pen, Code::NIL)
        }
    }

    #[inline(always)]
    fn word(&mut self, pen: Pen, word: Word) -> Pen {
        let pen = pen.less(Shape::SYMBOL_COST as isize - 1);
        match self.block.early_symbol(word) {
            Some(symbol) => self.block.draft(pen, Code::symbol(symbol)),
            None => self.later_word(pen, word),
        }
    }

    /// This may add a symbol, and the block has room for only so many.
    #[inline(never)]
    fn later_word(&mut self, pen: Pen, word: Word) -> Pen {
        if self.block.is_out_of_symbols() {
            return spent(self.block.append(pen, |block| block.cut(CutKind::Term, b"")));
        }
        let symbol = self.block.word_symbol(word);
        let pen = self.block.draft(pen, Code::symbol(symbol));
        if symbol < self.block.symbol_limit() { pen } else { spent(pen) }
    }

    #[inline(always)]
    fn compound(&mut self, pen: Pen, term: Term<'a>, depth: usize) -> Pen {
        if let Some(items) = self.env.tuple(term) {
            self.tuple(pen, items, depth)
        } else if term.is_cell() {
            self.list(pen, term, depth)
        } else if let Some(bytes) = self.env.small_binary(term)
            && bytes.len() as isize <= pen.left()
            && !self.copied
        {
            self.block.draft_binary(pen, bytes)
        } else {
            self.boxed(pen, term, depth)
        }
    }

    #[inline(never)]
    fn boxed(&mut self, pen: Pen, term: Term<'a>, depth: usize) -> Pen {
        match self.env.direct(term) {
            Direct::Map(keys, values) => self.small_map(pen, keys, values, depth),
            Direct::Float(value) => self.block.draft_float(pen, value),
            Direct::Reference(numbers) => self.reference(pen, numbers),
            Direct::Fun(code) => self.appending(pen, move |walker| walker.fun(term, Some(code))),
            Direct::Unknown => self.appending(pen, move |walker| walker.through_api(term, depth)),
        }
    }

    #[inline(never)]
    fn reference(&mut self, pen: Pen, numbers: &[u32]) -> Pen {
        let draft =
            |name: &[u8], creation| self.block.draft_reference(pen, name, creation, numbers);
        let drafted = self.node.with_identity(self.env, draft);
        drafted.unwrap_or_else(|| self.appending(pen, |walker| walker.long_reference(numbers)))
    }

    /// Closes a container in place of its next element.
    #[cold]
    fn cut_short(&mut self, pen: Pen) -> Pen {
        self.ran_out |= pen.left() <= 0;
        self.block.draft(pen, Code::REST)
    }

    #[inline(never)]
    fn tuple(&mut self, pen: Pen, items: &[Term<'a>], depth: usize) -> Pen {
        let mut pen = self.block.draft(pen, Code::tuple(items.len()));
        let mut rest = items;
        while let Some(&item) = rest.split_off_first() {
            if !goes_on(pen, depth) {
                return self.cut_short(pen);
            }
            pen = self.field(pen, item, rest.len(), depth);
        }
        pen
    }

    /// On the second pass, a field leaves half of the room to the few that follow it.
    #[inline(always)]
    fn field(&mut self, pen: Pen, term: Term<'a>, following: usize, depth: usize) -> Pen {
        if self.sharing && (1..MAX_FIELDS).contains(&following) {
            self.with_reserve(pen, term, pen.left().max(0) / 2, depth)
        } else {
            self.walk(pen, term, depth)
        }
    }

    /// Writes a term that has to leave so many bytes to what follows it.
    #[inline(never)]
    fn with_reserve(&mut self, pen: Pen, term: Term<'a>, reserve: isize, depth: usize) -> Pen {
        self.walk(pen.less(reserve), term, depth).less(-reserve)
    }

    #[inline(never)]
    fn list(&mut self, pen: Pen, mut list: Term<'a>, depth: usize) -> Pen {
        let mut pen = self.block.draft(pen, Code::LIST);
        while !list.is_nil() {
            if !goes_on(pen, depth) {
                return self.cut_short(pen);
            }
            let Some((head, tail)) = self.env.cell(list) else {
                let pen = self.block.draft(pen, Code::TAIL);
                return self.with_reserve(pen, list, 0, depth);
            };
            (pen, list) = (self.walk(pen, head, depth), tail);
        }
        self.block.draft(pen, Code::END)
    }

    #[inline(never)]
    pub(super) fn small_map(
        &mut self,
        pen: Pen,
        keys: &[Term<'a>],
        values: &[Term<'a>],
        depth: usize,
    ) -> Pen {
        let mut pen = self.block.draft(pen, Code::map(keys.len()));
        for (index, (&key, &value)) in keys.iter().zip(values).enumerate() {
            if !goes_on(pen, depth) {
                return self.cut_short(pen);
            }
            pen = self.pair(pen, key, value, keys.len() - 1 - index, depth);
        }
        pen
    }

    /// Any map, through the NIF API.
    #[inline(never)]
    pub(super) fn map(&mut self, pen: Pen, map: Term<'a>, size: usize, depth: usize) -> Pen {
        let (mut pen, mut following) = (self.block.draft(pen, Code::map(size)), size);
        self.env.pairs(map, |key, value| {
            if !goes_on(pen, depth) {
                pen = self.cut_short(pen);
                return false;
            }
            following = following.saturating_sub(1);
            pen = self.pair(pen, key, value, following, depth);
            following > 0
        });
        pen
    }

    #[inline(always)]
    fn pair(
        &mut self,
        pen: Pen,
        key: Term<'a>,
        value: Term<'a>,
        following: usize,
        depth: usize,
    ) -> Pen {
        // A key has to have a value, however much the key takes.
        let pen = match key.atom() {
            Some(word) => self.word(pen, word),
            None => self.with_reserve(pen, key, STUB_BYTES, depth),
        };
        self.field(pen, value, following, depth)
    }
}

/// Whether another element of a container may begin.
#[inline(always)]
fn goes_on(pen: Pen, depth: usize) -> bool {
    pen.left() > 0 && depth <= MAX_DEPTH
}

/// With so little left that no container goes on, until the next of the event's parts has its share.
#[cold]
fn spent(pen: Pen) -> Pen {
    pen.less((pen.left() + STUB_BYTES * MAX_DEPTH as isize).max(0))
}
