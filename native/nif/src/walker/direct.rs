//! Containers, and the leaves that are read straight from the heap. Nearly all of the time goes
//! here, so each function takes the cursor and gives it back, which keeps it in registers.

use ferrotrace_format::{Code, Cursor, CutKind, MAX_DEPTH, Shape, Word};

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
    pub(super) fn walk(&mut self, cursor: Cursor, term: Term<'a>, depth: usize) -> Cursor {
        if !term.is_immediate() {
            // A container pays for its closing byte when it opens.
            self.compound(cursor.less(1), term, depth + 1)
        } else if let Some(word) = term.atom() {
            self.word(cursor, word)
        } else if let Some(value) = term.small() {
            self.block.draft(cursor, Code::integer(value))
        } else if let Some(word) = term.tracee() {
            self.word(cursor, word)
        } else {
            self.block.draft(cursor, Code::NIL)
        }
    }

    #[inline(always)]
    fn word(&mut self, cursor: Cursor, word: Word) -> Cursor {
        let cursor = cursor.less(Shape::SYMBOL_COST as isize - 1);
        match self.block.early_symbol(word) {
            Some(symbol) => self.block.draft(cursor, Code::symbol(symbol)),
            None => self.later_word(cursor, word),
        }
    }

    /// This may add a symbol, and the block has room for only so many.
    #[inline(never)]
    fn later_word(&mut self, cursor: Cursor, word: Word) -> Cursor {
        if self.block.is_out_of_symbols() {
            return spent(self.block.append(cursor, |block| block.cut(CutKind::Term, b"")));
        }
        let symbol = self.block.word_symbol(word);
        let cursor = self.block.draft(cursor, Code::symbol(symbol));
        if symbol < self.block.symbol_limit() { cursor } else { spent(cursor) }
    }

    #[inline(always)]
    fn compound(&mut self, cursor: Cursor, term: Term<'a>, depth: usize) -> Cursor {
        if let Some(items) = self.env.tuple(term) {
            self.tuple(cursor, items, depth)
        } else if term.is_cell() {
            self.list(cursor, term, depth)
        } else if let Some(bytes) = self.env.small_binary(term)
            && bytes.len() as isize <= cursor.left()
            && !self.copied
        {
            self.block.draft_binary(cursor, bytes)
        } else {
            self.boxed(cursor, term, depth)
        }
    }

    #[inline(never)]
    fn boxed(&mut self, cursor: Cursor, term: Term<'a>, depth: usize) -> Cursor {
        match self.env.direct(term) {
            Direct::Map(keys, values) => self.small_map(cursor, keys, values, depth),
            Direct::Float(value) => self.block.draft_float(cursor, value),
            Direct::Reference(numbers) => self.reference(cursor, numbers),
            Direct::Fun(code) => self.appending(cursor, move |walker| walker.fun(term, Some(code))),
            Direct::Unknown => {
                self.appending(cursor, move |walker| walker.through_api(term, depth))
            }
        }
    }

    #[inline(never)]
    fn reference(&mut self, cursor: Cursor, numbers: &[u32]) -> Cursor {
        let draft =
            |name: &[u8], creation| self.block.draft_reference(cursor, name, creation, numbers);
        let drafted = self.node.with_identity(self.env, draft);
        drafted.unwrap_or_else(|| self.appending(cursor, |walker| walker.long_reference(numbers)))
    }

    /// Closes a container in place of its next element.
    #[cold]
    fn cut_short(&mut self, cursor: Cursor) -> Cursor {
        self.ran_out |= cursor.left() <= 0;
        self.block.draft(cursor, Code::REST)
    }

    #[inline(never)]
    fn tuple(&mut self, cursor: Cursor, items: &[Term<'a>], depth: usize) -> Cursor {
        let mut cursor = self.block.draft(cursor, Code::tuple(items.len()));
        let mut rest = items;
        while let Some(&item) = rest.split_off_first() {
            if !goes_on(cursor, depth) {
                return self.cut_short(cursor);
            }
            cursor = self.field(cursor, item, rest.len(), depth);
        }
        cursor
    }

    /// On the second pass, a field leaves half of the room to the few that follow it.
    #[inline(always)]
    fn field(&mut self, cursor: Cursor, term: Term<'a>, following: usize, depth: usize) -> Cursor {
        if self.sharing && (1..MAX_FIELDS).contains(&following) {
            self.with_reserve(cursor, term, cursor.left().max(0) / 2, depth)
        } else {
            self.walk(cursor, term, depth)
        }
    }

    /// Writes a term that has to leave so many bytes to what follows it.
    #[inline(never)]
    fn with_reserve(
        &mut self,
        cursor: Cursor,
        term: Term<'a>,
        reserve: isize,
        depth: usize,
    ) -> Cursor {
        self.walk(cursor.less(reserve), term, depth).less(-reserve)
    }

    #[inline(never)]
    fn list(&mut self, cursor: Cursor, mut list: Term<'a>, depth: usize) -> Cursor {
        let mut cursor = self.block.draft(cursor, Code::LIST);
        while !list.is_nil() {
            if !goes_on(cursor, depth) {
                return self.cut_short(cursor);
            }
            let Some((head, tail)) = self.env.cell(list) else {
                let cursor = self.block.draft(cursor, Code::TAIL);
                return self.with_reserve(cursor, list, 0, depth);
            };
            (cursor, list) = (self.walk(cursor, head, depth), tail);
        }
        self.block.draft(cursor, Code::END)
    }

    #[inline(never)]
    pub(super) fn small_map(
        &mut self,
        cursor: Cursor,
        keys: &[Term<'a>],
        values: &[Term<'a>],
        depth: usize,
    ) -> Cursor {
        let mut cursor = self.block.draft(cursor, Code::map(keys.len()));
        for (index, (&key, &value)) in keys.iter().zip(values).enumerate() {
            if !goes_on(cursor, depth) {
                return self.cut_short(cursor);
            }
            cursor = self.pair(cursor, key, value, keys.len() - 1 - index, depth);
        }
        cursor
    }

    /// Any map, through the NIF API.
    #[inline(never)]
    pub(super) fn map(
        &mut self,
        cursor: Cursor,
        map: Term<'a>,
        size: usize,
        depth: usize,
    ) -> Cursor {
        let (mut cursor, mut following) = (self.block.draft(cursor, Code::map(size)), size);
        self.env.pairs(map, |key, value| {
            if !goes_on(cursor, depth) {
                cursor = self.cut_short(cursor);
                return false;
            }
            following = following.saturating_sub(1);
            cursor = self.pair(cursor, key, value, following, depth);
            following > 0
        });
        cursor
    }

    #[inline(always)]
    fn pair(
        &mut self,
        cursor: Cursor,
        key: Term<'a>,
        value: Term<'a>,
        following: usize,
        depth: usize,
    ) -> Cursor {
        // A key has to have a value, however much the key takes.
        let cursor = match key.atom() {
            Some(word) => self.word(cursor, word),
            None => self.with_reserve(cursor, key, STUB_BYTES, depth),
        };
        self.field(cursor, value, following, depth)
    }
}

/// Whether another element of a container may begin.
#[inline(always)]
fn goes_on(cursor: Cursor, depth: usize) -> bool {
    cursor.left() > 0 && depth <= MAX_DEPTH
}

/// With so little left that no container goes on, until the next of the event's parts has its share.
#[cold]
fn spent(cursor: Cursor) -> Cursor {
    cursor.less((cursor.left() + STUB_BYTES * MAX_DEPTH as isize).max(0))
}
