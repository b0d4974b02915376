//! The first of the CPU sampler's NIFs, on a platform that the sampler does not know. It declines,
//! so the others are never called.

use rustler::Atom;

use crate::vm::atoms;

#[rustler::nif]
fn cpu_prepare() -> (Atom, Atom) {
    (atoms::error(), atoms::platform())
}
