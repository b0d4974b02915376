//! Encodes this node's pids, ports and references on threads that are not normal schedulers.
//!
//! The VM's own encoder and decoder follow its pointer to the node, which is null for a moment when
//! distribution starts or stops. Only normal schedulers are stopped for that. The VM's text for an
//! identifier needs no such pointer, so the numbers come from there and the name from Erlang.

use std::cell::RefCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use ferrotrace_format::{IdKind, Term as Recorded, Word, external};
use rustler::Atom;
use smallvec::{SmallVec, smallvec};

use crate::term::{Env, Term};

/// The node's name and creation, as the trace's process last saw them.
#[derive(Default)]
pub struct Node {
    name: AtomicU64,
    creation: AtomicU32,
}

impl From<(Atom, u32)> for Node {
    fn from(identity: (Atom, u32)) -> Self {
        let node = Node::default();
        node.set(identity);
        node
    }
}

impl Node {
    pub fn set(&self, (name, creation): (Atom, u32)) {
        self.name.store(Term::from(name).atom().unwrap_or(0), Relaxed);
        self.creation.store(creation, Relaxed);
    }

    /// Appends the external format of an atom, pid, port or reference. Any thread may call it.
    pub fn encode<'a>(&self, env: Env<'a>, term: Term<'a>, out: &mut Vec<u8>) {
        if term.atom().is_some() {
            return append_atom(env, term, out);
        }
        let Some((kind, words)) = numbers(term) else { return append(env, term, out) };
        self.with_identity(env, |name, creation| {
            external::write_id(kind, |out| out.extend_from_slice(name), creation, &words, out);
        });
    }

    /// Shows `read` the external format of the node's name, and its creation. Each thread keeps the
    /// last name: encoding it anew would double the cost of a pid.
    #[inline(always)]
    pub fn with_identity<T>(&self, env: Env, read: impl FnOnce(&[u8], u32) -> T) -> T {
        thread_local!(static LAST: RefCell<(Word, Vec<u8>)> = const { RefCell::new((0, Vec::new())) });
        let name = self.name.load(Relaxed);
        LAST.with_borrow_mut(|(word, bytes)| {
            if std::mem::replace(word, name) != name || bytes.is_empty() {
                bytes.clear();
                // SAFETY: `set` took the word from an atom.
                append(env, unsafe { Term::from_word(name) }, bytes);
            }
            read(bytes, self.creation.load(Relaxed))
        })
    }
}

fn append<'a>(env: Env<'a>, term: Term<'a>, out: &mut Vec<u8>) {
    env.external(term, |bytes| out.extend_from_slice(bytes));
}

/// Every block names its atoms anew. Nearly all are ASCII, and those need no encoder, which allocates.
fn append_atom<'a>(env: Env<'a>, atom: Term<'a>, out: &mut Vec<u8>) {
    let mut buffer = [0; 256];
    let name = env.atom_name(atom, &mut buffer).filter(|name| name.is_ascii());
    match name.and_then(|name| str::from_utf8(name).ok()) {
        Some(name) => external::write_atom(name, out),
        None => append(env, atom, out),
    }
}

/// `None` for another node's identifier, whose text does not begin with zero. One from an earlier run of
/// this node does, so callers look for those first.
fn numbers(term: Term) -> Option<(IdKind, SmallVec<[u32; 5]>)> {
    let mut buffer = [0; 512];
    let text = str::from_utf8(term.text(buffer.len(), &mut buffer)).ok()?;
    let (kind, numbers) = text.strip_suffix('>')?.split_once('<')?;
    let numbers = numbers.strip_prefix("0.")?;
    let words = numbers.split(['.']).map(|number| number.parse().ok());
    Some(match kind {
        "#Port" => {
            let number: u64 = numbers.parse().ok()?;
            (IdKind::Port, smallvec![(number >> 32) as u32, number as u32])
        }
        "#Ref" => (IdKind::Reference, words.rev().collect::<Option<_>>()?),
        _ => (IdKind::Pid, words.collect::<Option<_>>()?),
    })
}

/// Whether the text of each sample has the numbers that the VM encodes. Call on a normal scheduler.
pub fn holds<'a>(env: Env<'a>, samples: &[Term<'a>]) -> bool {
    samples.iter().all(|&term| match env.external(term, external::parse) {
        Some(Ok(Recorded::Id(id))) => numbers(term) == Some((id.kind, id.words[..].into())),
        _ => false,
    })
}
