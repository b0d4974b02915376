//! Pairs a receive with its send, and the reply of a `gen` call with that call.
//!
//! A receive does not name its sender, so it is paired with the oldest send of an equal message
//! that could have been for it. A message that was not recorded at all is never paired.

use std::collections::{HashMap, VecDeque};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use ferrotrace_format::{Id, IdKind, Term};
use rustc_hash::FxHasher;

/// Sends are remembered for at least this many later ones that were not received.
const GENERATION: usize = 100_000;
/// How many equal messages to others a receive looks past.
const MAX_SEARCH: usize = 1000;

/// The reference in `gen`'s tag: itself, `[alias | Ref]`, or `[[alias | Alias] | Ref]`. The last is
/// `multi_call`'s, whose requests all have the same alias.
fn reference(tag: &Term) -> Option<&Arc<Id>> {
    match tag {
        Term::Id(id) => Some(id).filter(|id| id.kind == IdKind::Reference),
        Term::Improper(_) | Term::List(_) => tag.items().iter().take(2).rev().find_map(reference),
        _ => None,
    }
}

/// The reference in `gen`'s `From`, which is `{Pid, Tag}`.
fn from(term: &Term) -> Option<&Arc<Id>> {
    match term.fields() {
        [Term::Id(_), tag] => reference(tag),
        _ => None,
    }
}

/// The same for an argument of a callback: `From` itself, or `gen_statem`'s `{call, From}`.
pub fn from_in_argument(argument: &Term) -> Option<&Arc<Id>> {
    match argument.fields() {
        [label, sender] if label.as_atom() == Some("call") => from(sender),
        _ => from(argument),
    }
}

/// What a message is to `gen`. A call and its reply have the same reference as their tag.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum GenMessage<'a> {
    Call {
        tag: &'a Arc<Id>,
        request: &'a Term,
    },
    /// It has the shape of a reply, which another message can have too.
    Reply {
        tag: &'a Arc<Id>,
        result: &'a Term,
    },
    Cast,
    Other,
}

impl<'a> GenMessage<'a> {
    /// By the message's shape.
    pub fn of(message: &'a Term) -> Self {
        let known = match message.fields() {
            [label, sender, request] if matches!(label.as_atom(), Some("$gen_call" | "system")) => {
                from(sender).map(|tag| GenMessage::Call { tag, request })
            }
            [label, _] if label.as_atom() == Some("$gen_cast") => Some(GenMessage::Cast),
            [label, result] => reference(label).map(|tag| GenMessage::Reply { tag, result }),
            _ => None,
        };
        known.unwrap_or(GenMessage::Other)
    }
}

/// The `gen` calls that wait for their replies, by tag, each with a `T` of the caller's.
pub struct OpenCalls<T>(pub HashMap<Arc<Id>, T>);

impl<T> Default for OpenCalls<T> {
    fn default() -> Self {
        OpenCalls(HashMap::new())
    }
}

impl<T> OpenCalls<T> {
    /// The tag and the result, if the message is the reply to one of them.
    pub fn answered_by<'a>(&self, message: &'a Term) -> Option<(&'a Arc<Id>, &'a Term)> {
        match GenMessage::of(message) {
            GenMessage::Reply { tag, result } if self.0.contains_key(tag) => Some((tag, result)),
            _ => None,
        }
    }
}

/// Two nodes can keep a map's keys in different orders, and cut a term at different places.
fn digest(term: &Term, hasher: &mut FxHasher) {
    std::mem::discriminant(term).hash(hasher);
    match term {
        Term::Integer(value) => value.hash(hasher),
        Term::Big(_, bytes) | Term::Binary(bytes) | Term::Bits(bytes, _) => bytes.hash(hasher),
        Term::Float(value) => value.to_bits().hash(hasher),
        Term::Atom(name) => name.hash(hasher),
        Term::Id(id) => id.hash(hasher),
        Term::Export(function) => function.hash(hasher),
        Term::Cut(cut) => cut.size.hash(hasher),
        Term::Tuple(items) | Term::List(items) | Term::Improper(items) => {
            items.len().hash(hasher);
            items.iter().for_each(|item| digest(item, hasher));
        }
        Term::Map(pairs) => {
            let pair =
                |(key, value): &(Term, Term)| fingerprint(key).rotate_left(9) ^ fingerprint(value);
            pairs.iter().map(pair).fold(0, u64::wrapping_add).hash(hasher);
        }
    }
}

fn fingerprint(term: &Term) -> u64 {
    let mut hasher = FxHasher::default();
    digest(term, &mut hasher);
    hasher.finish()
}

fn key(message: &Term) -> Option<u64> {
    let is_blank =
        matches!(message, Term::Cut(cut) if cut.kind == ferrotrace_format::CutKind::Term);
    (!is_blank).then(|| fingerprint(message))
}

type Sends<T> = HashMap<u64, VecDeque<(Option<Arc<Id>>, T)>>;

/// The messages that are sent and not yet received, each with a `T` of the caller's.
pub struct InFlight<T> {
    older: Sends<T>,
    newer: Sends<T>,
    count: usize,
}

impl<T> Default for InFlight<T> {
    fn default() -> Self {
        InFlight { older: Sends::new(), newer: Sends::new(), count: 0 }
    }
}

impl<T> InFlight<T> {
    /// A name or an alias as `to` can stand for anyone.
    pub fn send(&mut self, message: &Term, to: &Term, note: T) {
        let Some(key) = key(message) else { return };
        if self.count >= GENERATION {
            (self.older, self.count) = (std::mem::take(&mut self.newer), 0);
        }
        let to = match to {
            Term::Id(id) if id.kind != IdKind::Reference => Some(id.clone()),
            _ => None,
        };
        let queue = self.newer.entry(key).or_insert_with(|| VecDeque::with_capacity(1));
        queue.push_back((to, note));
        self.count += 1;
    }

    /// What was noted of the message's send, if that is in the trace.
    pub fn receive(&mut self, message: &Term, receiver: &Id) -> Option<T> {
        let key = key(message)?;
        let take = |sends: &mut Sends<T>| {
            let queue = sends.get_mut(&key)?;
            let is_for =
                |(to, _): &(Option<Arc<Id>>, T)| to.as_deref().is_none_or(|to| to == receiver);
            let (_, note) = queue.remove(queue.iter().take(MAX_SEARCH).position(is_for)?)?;
            if queue.is_empty() {
                sends.remove(&key);
            }
            Some(note)
        };
        take(&mut self.older).or_else(|| take(&mut self.newer).inspect(|_| self.count -= 1))
    }
}
