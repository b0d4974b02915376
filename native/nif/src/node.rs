//! Encodes this node's pids, ports and references on threads that are not normal schedulers.
//!
//! The VM's own encoder and decoder follow its pointer to the node, which is null for a moment when
//! distribution starts or stops. Only normal schedulers are stopped for that. The VM's text for an
//! identifier needs no such pointer, so the numbers come from there and the name from Erlang.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use ferrotrace_format::{Id, IdKind, Term as Recorded, external};
use rustler::Atom;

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
        match term.atom().is_none().then(|| self.own(env, term)).flatten() {
            Some(id) => external::write(&Recorded::Id(id.into()), out),
            None => _ = env.external(term, |bytes| out.extend_from_slice(bytes)),
        }
    }

    fn own<'a>(&self, env: Env<'a>, term: Term<'a>) -> Option<Id> {
        let (kind, words) = numbers(term)?;
        // SAFETY: `set` took the word from an atom.
        let name = unsafe { Term::from_word(self.name.load(Relaxed)) };
        let Ok(Recorded::Atom(node)) = env.external(name, external::parse)? else { return None };
        Some(Id { kind, node, creation: self.creation.load(Relaxed), words })
    }
}

/// `None` for another node's identifier, whose text does not begin with zero.
fn numbers(term: Term) -> Option<(IdKind, Box<[u32]>)> {
    let mut buffer = [0; 512];
    let text = str::from_utf8(term.text(buffer.len(), &mut buffer)).ok()?;
    let (kind, numbers) = text.strip_suffix('>')?.split_once("<0.")?;
    let words = numbers.split('.').map(|number| number.parse().ok());
    Some(match kind {
        "#Port" => {
            let number: u64 = numbers.parse().ok()?;
            (IdKind::Port, [(number >> 32) as u32, number as u32].into())
        }
        "#Ref" => (IdKind::Reference, words.rev().collect::<Option<_>>()?),
        _ => (IdKind::Pid, words.collect::<Option<_>>()?),
    })
}

/// Whether the text of each sample has the numbers that the VM encodes. Call on a normal scheduler.
pub fn holds<'a>(env: Env<'a>, samples: &[Term<'a>]) -> bool {
    samples.iter().all(|&term| match env.external(term, external::parse) {
        Some(Ok(Recorded::Id(id))) => numbers(term) == Some((id.kind, id.words.clone())),
        _ => false,
    })
}
