//! The terms that only the NIF API can take apart or name, each at a bounded cost.

use std::cell::RefCell;
use std::cmp::Ordering::{Greater, Less};

use ferrotrace_format::{CutKind, IdKind, external};
use once_cell::sync::OnceCell;

use super::Walker;
use crate::term::{self, Bits, Boxed, Constants, Term};
use crate::walker::fun_names;

/// What a look at a bitstring or an unknown term costs, in bytes of about the same work.
const PROBE_BYTES: isize = 256;
/// The NIF API copies all of a binary that is not byte-aligned. From this size on, that is dear.
const COPY_BYTES: usize = 16 << 10;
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

impl<'a> Walker<'a, '_> {
    /// A nest of big maps has a frame of this for each level, on a stack that can be as small as 160 KB.
    /// So the functions with buffers stay out of line.
    #[inline(never)]
    pub(super) fn through_api(&mut self, term: Term<'a>, depth: usize) {
        if let Some(bits) = self.env.off_heap_bits(term) {
            return self.bits(term, bits);
        }
        if self.copied && self.env.is_binary(term) {
            return self.block.cut(CutKind::Term, b"");
        }
        match self.env.boxed(term) {
            Boxed::Binary(bytes) => {
                self.copied = bytes.len() > COPY_BYTES && self.env.was_copied(term, bytes);
                self.binary(bytes);
            }
            Boxed::Map(size) => {
                self.drafting(|walker, cursor| walker.map(cursor, term, size, depth))
            }
            Boxed::Float(value) => self.block.float(value),
            Boxed::Integer(value) => self.block.integer(value),
            Boxed::Identifier => self.identifier(term),
            Boxed::Fun => self.fun(term, None),
            Boxed::BigInteger => self.big_integer(term),
            Boxed::Other => self.other(term),
        }
    }

    fn bits(&mut self, term: Term<'a>, bits: Bits) {
        match (bits.aligned(), bits.size()) {
            (Some(bytes), _) => self.binary(bytes),
            (None, Some(size)) => {
                let length = self.room_for_binary(size);
                self.block.binary_from(bits.shifted().take(length), size);
            }
            (None, None) => self.other(term),
        }
    }

    fn binary(&mut self, bytes: &[u8]) {
        let length = self.room_for_binary(bytes.len());
        self.block.binary(&bytes[..length], bytes.len());
    }

    /// How many of a binary's bytes are kept. One that does not fit leaves half of the room to what follows it.
    fn room_for_binary(&mut self, size: usize) -> usize {
        let left = self.left().max(0) as usize;
        self.ran_out |= size > left;
        if size <= left { size } else { left / 2 }
    }

    /// One of this node's references, for which the draft had no room.
    pub(super) fn long_reference(&mut self, numbers: &[u32]) {
        thread_local!(static BYTES: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        BYTES.with_borrow_mut(|bytes| {
            bytes.clear();
            self.node.with_identity(self.env, |name, creation| {
                let name = |out: &mut Vec<u8>| out.extend_from_slice(name);
                external::write_id(IdKind::Reference, name, creation, numbers, bytes);
            });
            self.encoded(Some(bytes), CutKind::Term);
        });
    }

    #[inline(never)]
    fn identifier(&mut self, term: Term<'a>) {
        if term::is_normal_scheduler() || self.env.is_foreign(term) {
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
    pub(super) fn fun(&mut self, term: Term<'a>, code: Option<u64>) {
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
