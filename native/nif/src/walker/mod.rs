//! Copies terms into a block, with work and bytes bounded by one budget for each event.
//!
//! An event's terms are first written in order. If the budget runs out, they are written again
//! with a share each, so that one huge argument does not crowd out the others, nor one huge field
//! the rest of its record or struct.
//!
//! Secrets are copied like anything else. The drain takes them out, before any destination gets the block.

mod direct;
mod fun_names;
mod opaque;

use std::sync::atomic::Ordering::Relaxed;

use ferrotrace_format::{BlockWriter, Cursor, CutKind};
use rustler::Atom;

use crate::term::{Env, Term};
use crate::vm::atoms;
use crate::vm::host::Vm;
use crate::vm::node::Node;

pub use opaque::{knows_closure, set_bounds};

/// The allowance, outside the budget, for a part that the VM made, such as a list of heap sizes.
const OUTLINE_BYTES: isize = 512;
/// The allowances for one of Ferrotrace's own records, and for a sample of memory.
pub const RECORD_BYTES: usize = 1024;
pub const SAMPLE_BYTES: usize = 8192;

pub struct Walker<'a, 'b> {
    env: Env<'a>,
    pub block: &'b mut BlockWriter,
    node: &'b Node,
    minimal: bool,
    /// The block's size at which the budget is spent. An element is begun only below it. It comes
    /// down for whatever costs more than the bytes that it takes. While there is a cursor, that has
    /// the budget.
    limit: isize,
    ran_out: bool,
    /// On the first pass the parts so far, and on the second those still to come.
    parts: isize,
    sharing: bool,
    /// The VM had to copy a big binary to show it, so no other binary is looked at.
    copied: bool,
}

impl<'a, 'b> Walker<'a, 'b> {
    /// Writes the terms of one event. `write` may be called twice.
    #[inline(always)]
    pub fn run(env: Env<'a>, block: &'b mut BlockWriter, vm: &'b Vm, write: impl Fn(&mut Self)) {
        Self::run_within(env, block, vm, vm.max_term_bytes.load(Relaxed), write);
    }

    /// The same with another budget than the trace's.
    #[inline(always)]
    pub fn run_within(
        env: Env<'a>,
        block: &'b mut BlockWriter,
        vm: &'b Vm,
        bytes: usize,
        write: impl Fn(&mut Self),
    ) {
        let (start, limit) = (block.checkpoint(), (block.size() + bytes) as isize);
        let mut walker = Walker {
            env,
            block,
            node: &vm.node,
            minimal: vm.minimal,
            limit,
            ran_out: false,
            parts: 0,
            sharing: false,
            copied: false,
        };
        loop {
            write(&mut walker);
            if !walker.ran_out || walker.sharing || walker.copied {
                return;
            }
            walker.block.rewind(start);
            (walker.limit, walker.sharing) = (limit, true);
        }
    }

    /// A term of the traced program's.
    #[inline]
    pub fn data(&mut self, term: Term<'a>) {
        if self.minimal { self.block.cut(CutKind::Term, b"") } else { self.part(term) }
    }

    /// A map of the traced program's terms.
    pub fn data_map(&mut self, keys: &[Term<'a>], values: &[Term<'a>]) {
        if self.minimal {
            self.block.cut(CutKind::Term, b"")
        } else {
            self.drafting(|walker, cursor| walker.small_map(cursor, keys, values, 1))
        }
    }

    /// `{M, F, Arguments}`, for a function's symbol and the list of its arguments.
    #[inline(always)]
    pub fn call(&mut self, symbol: u32, mut arguments: Term<'a>) {
        self.block.call(symbol);
        while let Some((argument, rest)) = self.env.cell(arguments) {
            self.data(argument);
            arguments = rest;
        }
    }

    /// The list of `show(…)`. Its values were asked for by name, so they are kept under `minimal` too.
    #[inline(always)]
    pub fn shown(&mut self, mut values: Term<'a>) {
        self.block.list();
        while let Some((value, rest)) = self.env.cell(values) {
            if value.is(atoms::redacted()) {
                self.block.cut(CutKind::Redacted, b"")
            } else {
                self.part(value)
            }
            values = rest;
        }
        self.block.end();
    }

    /// An atom of Ferrotrace's own, which is outside the budget.
    #[inline(always)]
    pub fn name(&mut self, name: Atom) {
        let budget = self.left();
        if let Some(word) = Term::from(name).atom() {
            self.block.word(word);
        }
        self.set_left(budget);
    }

    /// A term that is kept whatever the detail.
    #[inline]
    pub fn part(&mut self, term: Term<'a>) {
        if self.sharing {
            let others = self.left() - self.left().max(0) / self.parts.max(1);
            (self.limit, self.parts) = (self.limit - others, self.parts - 1);
            self.term(term);
            self.limit += others;
        } else {
            self.parts += 1;
            self.term(term);
        }
    }

    /// The data of one of Ferrotrace's own records, which a small budget does not spoil.
    pub fn own(&mut self, term: Term<'a>, allowance: usize) {
        self.set_left(self.left().max(allowance as isize));
        self.part(term);
    }

    /// A small term that the VM made.
    #[inline]
    pub fn outline(&mut self, term: Term<'a>) {
        let budget = self.left();
        self.set_left(OUTLINE_BYTES);
        self.term(term);
        self.set_left(budget);
    }

    #[inline(always)]
    fn term(&mut self, term: Term<'a>) {
        self.drafting(|walker, cursor| walker.walk(cursor, term, 0));
    }

    /// Gives `write` a cursor with what is left of the budget.
    #[inline(always)]
    fn drafting(&mut self, write: impl FnOnce(&mut Self, Cursor) -> Cursor) {
        let cursor = write(self, self.block.cursor(self.limit));
        self.limit = self.block.commit(cursor);
    }

    /// The reverse: lets `write` go on in the block, and then takes up a new cursor.
    #[inline(never)]
    fn appending(&mut self, cursor: Cursor, write: impl FnOnce(&mut Self)) -> Cursor {
        self.limit = self.block.commit(cursor);
        write(self);
        self.block.cursor(self.limit)
    }

    #[inline(always)]
    fn left(&self) -> isize {
        self.limit - self.block.size() as isize
    }

    #[inline(always)]
    fn set_left(&mut self, left: isize) {
        self.limit = self.block.size() as isize + left;
    }
}
