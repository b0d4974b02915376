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
        let Some((kind, words)) = term.atom().is_none().then(|| numbers(term)).flatten() else {
            return append(env, term, out);
        };
        let creation = self.creation.load(Relaxed);
        external::write_id(kind, |out| self.append_name(env, out), creation, &words, out);
    }

    /// Shows `read` the external format of this node's reference with these numbers.
    #[inline]
    pub fn with_reference(&self, env: Env, numbers: &[u32], read: impl FnOnce(&[u8])) {
        thread_local!(static BYTES: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        BYTES.with_borrow_mut(|bytes| {
            bytes.clear();
            let name = |out: &mut _| self.append_name(env, out);
            external::write_id(
                IdKind::Reference,
                name,
                self.creation.load(Relaxed),
                numbers,
                bytes,
            );
            read(bytes);
        });
    }

    /// Each thread keeps the last name: encoding it anew would double the cost of a pid.
    fn append_name(&self, env: Env, out: &mut Vec<u8>) {
        thread_local!(static LAST: RefCell<(Word, Vec<u8>)> = RefCell::default());
        let name = self.name.load(Relaxed);
        LAST.with_borrow_mut(|(word, bytes)| {
            if std::mem::replace(word, name) != name || bytes.is_empty() {
                bytes.clear();
                // SAFETY: `set` took the word from an atom.
                append(env, unsafe { Term::from_word(name) }, bytes);
            }
            out.extend_from_slice(bytes);
        });
    }
}

fn append<'a>(env: Env<'a>, term: Term<'a>, out: &mut Vec<u8>) {
    env.external(term, |bytes| out.extend_from_slice(bytes));
}

/// `None` for another node's identifier, whose text does not begin with zero.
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
