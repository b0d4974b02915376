//! Tells an event's kind from its tag.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ferrotrace_format::Kind;
use rustler::Atom;

use crate::term::Term;

/// The tag of each kind, the commonest first. They are learnt at load, before the VM can call back.
static TAGS: [AtomicU64; Kind::Other as usize] = [const { AtomicU64::new(0) }; _];

pub fn learn_tags(env: rustler::Env) -> Option<()> {
    for (kind, tag) in Kind::ALL.iter().zip(&TAGS) {
        tag.store(Term::from(Atom::from_str(env, kind.name()).ok()?).atom()?, Relaxed);
    }
    Some(())
}

#[inline(always)]
pub fn kind_of(tag: Term) -> Kind {
    let is_tag = |known: &AtomicU64| tag.is_word(known.load(Relaxed));
    TAGS.iter().position(is_tag).map_or(Kind::Other, |index| Kind::ALL[index])
}

#[inline(always)]
pub fn is_call(tag: Term) -> bool {
    tag.is_word(TAGS[Kind::Call as usize].load(Relaxed))
}
