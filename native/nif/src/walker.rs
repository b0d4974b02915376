//! Copies terms into a block, with work and bytes bounded by one budget for each event.
//!
//! An event's terms are first written in order. If the budget runs out, they are written again
//! with a share each, so that one huge argument does not crowd out the others, nor one huge field
//! the rest of its record or struct.

use std::cmp::Ordering::{Greater, Less};
use std::sync::atomic::Ordering::Relaxed;

use ferrotrace_format::{BlockWriter, CutKind, MAX_DEPTH, Shape};
use once_cell::sync::OnceCell;

use crate::fun_names;
use crate::host::Vm;
use crate::node::Node;
use crate::secrets::{self, Secrets};
use crate::term::heap::Direct;
use crate::term::{self, Boxed, Constants, Env, Term};

/// The allowance, outside the budget, for a part that the VM made, such as a list of heap sizes.
const OUTLINE_BYTES: isize = 512;
/// The allowances for one of Ferrotrace's own records, and for a sample of memory.
pub const RECORD_BYTES: usize = 1024;
pub const SAMPLE_BYTES: usize = 8192;
/// The most that a term takes once the budget is spent: its tag, its size, and a closing byte.
const STUB_BYTES: isize = 12;
/// What a look at a bitstring or an unknown term costs, in bytes of about the same work.
const PROBE_BYTES: isize = 256;
/// A binary that is not byte-aligned is copied whole. From this size on, that is dear.
const COPY_BYTES: usize = 16 << 10;
/// A tuple or map with more elements than this is a collection, and no record or struct.
const MAX_FIELDS: usize = 100;
/// A bitstring is kept if the VM's text for it ends within this.
const BITSTRING_PIECES: usize = 100;

/// The least and the greatest integer that is not huge, and `<<>>`.
static BOUNDS: OnceCell<Constants> = OnceCell::new();

pub fn set_bounds(bounds: Vec<Term>) {
    BOUNDS.get_or_init(|| Constants::new(bounds));
}

/// Only the VM's text tells a closure, which can hold anything, from `fun M:F/A`.
pub fn knows_closure(closure: Term) -> bool {
    closure.text(512, &mut [0; 512]).starts_with(b"#Fun<")
}

pub struct Walker<'a, 'b> {
    env: Env<'a>,
    pub block: &'b mut BlockWriter,
    node: &'b Node,
    secrets: Option<&'b Secrets>,
    minimal: bool,
    /// The block's size at which the budget is spent. An element is begun only below it. It comes
    /// down for whatever costs more than the bytes that it takes.
    limit: isize,
    symbol_limit: u32,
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
            symbol_limit: block.symbol_limit(),
            block,
            node: &vm.node,
            secrets: vm.secrets.as_ref(),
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
            self.small_map(keys, values, 1)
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

    /// A term that is kept whatever the detail.
    #[inline]
    pub fn part(&mut self, term: Term<'a>) {
        if self.sharing {
            let others = self.left() - self.left().max(0) / self.parts.max(1);
            (self.limit, self.parts) = (self.limit - others, self.parts - 1);
            self.term(term, 0);
            self.limit += others;
        } else {
            self.parts += 1;
            self.term(term, 0);
        }
    }

    /// The data of one of Ferrotrace's own records, which neither a small budget nor `redact` spoils.
    pub fn own(&mut self, term: Term<'a>, allowance: usize) {
        self.secrets = None;
        self.set_left(self.left().max(allowance as isize));
        self.part(term);
    }

    /// A small term that the VM made.
    #[inline]
    pub fn outline(&mut self, term: Term<'a>) {
        let budget = self.left();
        self.set_left(OUTLINE_BYTES);
        self.term(term, 0);
        self.set_left(budget);
    }

    #[inline(always)]
    fn term(&mut self, term: Term<'a>, depth: usize) {
        if let Some(value) = term.small() {
            self.block.integer(value);
        } else if !term.is_immediate() {
            self.compound(term, depth + 1);
        } else if let Some(word) = term.word() {
            self.limit -= Shape::SYMBOL_COST as isize - 1;
            if self.block.word(word) >= self.symbol_limit {
                self.set_left(self.left().min(-(STUB_BYTES * MAX_DEPTH as isize)));
            }
        } else {
            self.block.nil();
        }
    }

    #[inline(always)]
    fn left(&self) -> isize {
        self.limit - self.block.size() as isize
    }

    #[inline(always)]
    fn set_left(&mut self, left: isize) {
        self.limit = self.block.size() as isize + left;
    }

    /// Whether another element may begin. If not, this closes the container.
    #[inline(always)]
    fn goes_on(&mut self, depth: usize) -> bool {
        let goes_on = self.left() > 0 && depth <= MAX_DEPTH;
        if !goes_on {
            self.ran_out |= self.left() <= 0;
            self.block.rest();
        }
        goes_on
    }

    /// Each container pays for its closing byte when it opens. This and `boxed` only choose a
    /// function and jump to it, so that a leaf does not pay for saving a container's registers.
    #[inline(never)]
    fn compound(&mut self, term: Term<'a>, depth: usize) {
        self.limit -= 1;
        match self.env.tuple(term) {
            Some(items) => self.tuple(items, depth),
            None if term.is_cell() => self.list(term, depth),
            None => self.boxed(term, depth),
        }
    }

    #[inline(never)]
    fn tuple(&mut self, items: &[Term<'a>], depth: usize) {
        self.block.tuple(items.len());
        if self.secrets.is_some() && self.has_secret_value(items) {
            return self.secret(items, depth);
        }
        for (index, &item) in items.iter().enumerate() {
            if !self.goes_on(depth) {
                return;
            }
            self.field(item, items.len() - 1 - index, depth);
        }
    }

    /// On the second pass, a field leaves half of the room to the few that follow it.
    #[inline(always)]
    fn field(&mut self, term: Term<'a>, following: usize, depth: usize) {
        if self.sharing && (1..MAX_FIELDS).contains(&following) {
            self.field_with_half(term, depth);
        } else {
            self.term(term, depth);
        }
    }

    #[inline(never)]
    fn field_with_half(&mut self, term: Term<'a>, depth: usize) {
        let reserve = self.left().max(0) / 2;
        self.limit -= reserve;
        self.term(term, depth);
        self.limit += reserve;
    }

    #[inline(never)]
    fn list(&mut self, mut list: Term<'a>, depth: usize) {
        self.block.list();
        while !list.is_nil() {
            if !self.goes_on(depth) {
                return;
            }
            let Some((head, tail)) = self.env.cell(list) else {
                self.block.tail();
                return self.term(list, depth);
            };
            self.term(head, depth);
            list = tail;
        }
        self.block.end();
    }

    #[inline(always)]
    fn is_secret(&self, key: Term<'a>) -> bool {
        // Once the VM has had to copy a binary, no other is read, and so any may be a secret's key.
        self.secrets.is_some_and(|secrets| {
            self.copied && self.env.is_binary(key) || secrets.has(self.env, key)
        })
    }

    /// Whether the tuple is a pair or a map's iterator, and begins with a secret key.
    #[inline(never)]
    fn has_secret_value(&self, items: &[Term<'a>]) -> bool {
        match *items {
            [key, _] => self.is_secret(key),
            [key, _, next] => secrets::is_iterator(self.env, next) && self.is_secret(key),
            _ => false,
        }
    }

    #[cold]
    fn secret(&mut self, items: &[Term<'a>], depth: usize) {
        if !self.goes_on(depth) {
            return;
        }
        self.term(items[0], depth);
        self.block.cut(CutKind::Redacted, b"");
        if let &[_, _, next] = items
            && self.goes_on(depth)
        {
            self.term(next, depth);
        }
    }

    #[inline(always)]
    fn boxed(&mut self, term: Term<'a>, depth: usize) {
        match self.env.direct(term) {
            Direct::Binary(bytes) if !self.copied => self.binary(bytes),
            Direct::Map(keys, values) => self.small_map(keys, values, depth),
            Direct::Float(value) => self.float(value),
            Direct::Reference(numbers) => self.reference(numbers),
            Direct::Fun(code) => self.fun(term, Some(code)),
            Direct::Binary(_) | Direct::Unknown => self.through_api(term, depth),
        }
    }

    #[inline(never)]
    fn float(&mut self, value: f64) {
        self.block.float(value);
    }

    #[inline(never)]
    fn binary(&mut self, bytes: &[u8]) {
        let left = self.left().max(0) as usize;
        if bytes.len() <= left {
            return self.block.whole_binary(bytes);
        }
        // One that does not fit leaves half of the room to what follows it.
        self.ran_out = true;
        self.block.binary(&bytes[..left / 2], bytes.len());
    }

    #[inline(never)]
    fn small_map(&mut self, keys: &[Term<'a>], values: &[Term<'a>], depth: usize) {
        self.block.map(keys.len());
        for (index, (&key, &value)) in keys.iter().zip(values).enumerate() {
            if !self.pair(key, value, keys.len() - 1 - index, depth) {
                return;
            }
        }
    }

    #[inline(never)]
    fn reference(&mut self, numbers: &[u32]) {
        let (node, env) = (self.node, self.env);
        node.with_reference(env, numbers, |bytes| self.encoded(Some(bytes), CutKind::Term));
    }

    #[inline(never)]
    fn through_api(&mut self, term: Term<'a>, depth: usize) {
        if self.copied && self.env.is_binary(term) {
            return self.block.cut(CutKind::Term, b"");
        }
        match self.env.boxed(term) {
            Boxed::Binary(bytes) => {
                self.copied = bytes.len() > COPY_BYTES && self.env.was_copied(term, bytes);
                self.binary(bytes);
            }
            Boxed::Map(size) => self.map(term, size, depth),
            Boxed::Float(value) => self.block.float(value),
            Boxed::Integer(value) => self.block.integer(value),
            Boxed::Identifier => self.identifier(term),
            Boxed::Fun => self.fun(term, None),
            Boxed::BigInteger => self.big_integer(term),
            Boxed::Other => self.other(term),
        }
    }

    #[inline(always)]
    fn map(&mut self, map: Term<'a>, size: usize, depth: usize) {
        self.block.map(size);
        let mut following = size;
        self.env.pairs(map, |key, value| {
            following = following.saturating_sub(1);
            self.pair(key, value, following, depth) && following > 0
        });
    }

    /// False if the map is closed in place of this pair.
    #[inline(always)]
    fn pair(&mut self, key: Term<'a>, value: Term<'a>, following: usize, depth: usize) -> bool {
        if !self.goes_on(depth) {
            return false;
        }
        // A key has to have a value, however much the key takes.
        self.limit -= STUB_BYTES;
        self.term(key, depth);
        self.limit += STUB_BYTES;
        if self.is_secret(key) {
            self.block.cut(CutKind::Redacted, b"");
        } else {
            self.field(value, following, depth);
        }
        true
    }

    #[inline(never)]
    fn identifier(&mut self, term: Term<'a>) {
        if term::is_normal_scheduler() {
            return self.external(term, CutKind::Term);
        }
        let mut bytes = Vec::new();
        self.node.encode(self.env, term, &mut bytes);
        self.encoded(Some(&bytes[..]).filter(|bytes| !bytes.is_empty()), CutKind::Term);
    }

    #[inline(never)]
    fn external(&mut self, term: Term<'a>, kind: CutKind) {
        let env = self.env;
        if self.left() <= 0 || env.external(term, |bytes| self.encoded(Some(bytes), kind)).is_none()
        {
            self.encoded(None, kind);
        }
    }

    /// One that does not fit has cost the work all the same, and so ends the budget.
    fn encoded(&mut self, bytes: Option<&[u8]>, kind: CutKind) {
        if let Some(bytes) = bytes.filter(|bytes| bytes.len() as isize <= self.left()) {
            return self.block.external(bytes);
        }
        self.named(kind, b"");
        self.set_left(self.left().min(0));
        self.ran_out = true;
    }

    fn named(&mut self, kind: CutKind, name: &[u8]) {
        let fits = name.len() as isize <= self.left().max(0);
        self.ran_out |= !fits;
        if !fits {
            self.set_left(self.left().min(0));
        }
        self.block.cut(kind, if fits { name } else { b"" });
    }

    #[inline(never)]
    fn fun(&mut self, term: Term<'a>, code: Option<u64>) {
        let key = code.map(|code| (code, self.block.span().0));
        if key.is_some_and(|key| fun_names::recall(key, |name| self.named(CutKind::Fun, name))) {
            return;
        }
        let mut buffer = [0; 512];
        match term.text(buffer.len(), &mut buffer) {
            name if name.starts_with(b"fun ") => self.external(term, CutKind::Fun),
            name => {
                key.inspect(|&key| fun_names::remember(key, name));
                self.named(CutKind::Fun, name);
            }
        }
    }

    #[inline(never)]
    fn big_integer(&mut self, term: Term<'a>) {
        match BOUNDS.get().map(Constants::terms) {
            Some(&[least, greatest, _])
                if term.compare(least) != Less && term.compare(greatest) != Greater =>
            {
                self.external(term, CutKind::Integer);
            }
            _ => self.named(CutKind::Integer, b""),
        }
    }

    #[inline(never)]
    fn other(&mut self, term: Term<'a>) {
        // Bitstrings come last in Erlang's order.
        let is_bitstring = matches!(BOUNDS.get().map(Constants::terms), Some(&[.., empty]) if term.compare(empty) != Less);
        let mut buffer = [0; 512];
        if self.left() <= 0 {
            self.ran_out = true;
            self.named(if is_bitstring { CutKind::Bitstring } else { CutKind::Record }, b"");
        } else if !is_bitstring {
            self.named(CutKind::Record, record_name(term, &mut buffer));
            self.limit -= PROBE_BYTES / 4;
        } else if term.text(BITSTRING_PIECES, &mut buffer).ends_with(b">>") {
            self.external(term, CutKind::Bitstring);
        } else {
            self.named(CutKind::Bitstring, b"");
            self.limit -= PROBE_BYTES;
        }
    }
}

/// `#module:name`. The VM is asked for one more piece at a time, so that it never reaches a field,
/// which could be a string of any length.
fn record_name<'b>(record: Term, buffer: &'b mut [u8; 512]) -> &'b [u8] {
    let mut length = 0;
    for _ in 0..4 {
        let text = record.text(length + 1, buffer);
        let text = text.strip_suffix(b"... ").unwrap_or(text);
        let brace = text.iter().position(|&byte| byte == b'{');
        length = brace.unwrap_or(text.len());
        if brace.is_some() {
            break;
        }
    }
    &buffer[..length]
}
