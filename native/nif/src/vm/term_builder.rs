//! Turns recorded events back into terms, without letting a file fill the VM's tables.

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use ferrotrace_format::{Function, Term as Recorded, external};
use rustler::{Env, Term};

/// A `fun M:F/A` takes a place in the VM's export table for good, and the VM dies when it is full.
const MAX_NEW_EXPORTS: usize = 10_000;
const MAX_NEW_EXPORTS_OF_ALL: usize = 100_000;

/// What all readers together have made. Several can be at work at once.
static ATOMS_MADE: AtomicUsize = AtomicUsize::new(0);
/// By name, as a safe decoding goes on refusing a new one until the VM next loads code.
static EXPORTS_MADE: Mutex<BTreeSet<Arc<Function>>> = Mutex::new(BTreeSet::new());

/// The file names more new atoms or exports than there is room for.
pub struct TablesFull;

pub fn is_new_atom(env: Env, name: &str) -> bool {
    env.binary_to_term(&encoded(&Recorded::atom(name))).is_none()
}

fn encoded(term: &Recorded) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(256);
    bytes.push(external::VERSION);
    external::write(term, &mut bytes);
    bytes
}

/// A term and its external format.
pub struct Encoded {
    term: Recorded,
    pub bytes: Vec<u8>,
}

impl From<Recorded> for Encoded {
    fn from(term: Recorded) -> Self {
        Encoded { bytes: encoded(&term), term }
    }
}

#[derive(Default)]
pub struct Builder {
    new_exports: usize,
    /// How far `ATOMS_MADE` may go.
    atom_limit: usize,
}

impl Builder {
    /// Says how many more atoms the node has room for.
    pub fn allow(&mut self, atoms: usize) {
        self.atom_limit = ATOMS_MADE.load(Relaxed) + atoms;
    }

    /// `None` for a term that the VM does not take. One with a pid, port or reference in it has to
    /// be built on a normal scheduler; `crate::vm::node` says why.
    pub fn build<'a>(
        &mut self,
        env: Env<'a>,
        Encoded { term, bytes }: &Encoded,
    ) -> Result<Option<Term<'a>>, TablesFull> {
        if let Some((term, _)) = env.binary_to_term(bytes) {
            return Ok(Some(term));
        }
        self.make_room(env, term)?;
        // SAFETY: the bytes are our own encoding, and what they can add to the VM's tables fits.
        let trusted =
            |bytes: &[u8]| unsafe { env.binary_to_term_trusted(bytes) }.map(|(term, _)| term);
        // One OTP release does not accept all of another's terms: not every identifier of an
        // unnamed node, and before 27 no map with both 0.0 and -0.0 as keys.
        let accepts = |part: &Recorded| trusted(&encoded(part)).is_some();
        Ok(trusted(bytes).or_else(|| trusted(&encoded(&term.acceptable(&accepts)))))
    }

    /// Counts the new atoms and exports in a term as made.
    fn make_room(&mut self, env: Env, term: &Recorded) -> Result<(), TablesFull> {
        let (mut atoms, mut exports) = (HashSet::new(), HashSet::new());
        term.each(&mut |term| match term {
            Recorded::Atom(name) => _ = atoms.insert(name.clone()),
            Recorded::Id(id) => _ = atoms.insert(id.node.clone()),
            Recorded::Export(function) => {
                atoms.extend([function.module.clone(), function.name.clone()]);
                exports.insert(function.clone());
            }
            _ => {}
        });
        atoms.retain(|name| is_new_atom(env, name));
        let mut made = EXPORTS_MADE.lock().unwrap_or_else(PoisonError::into_inner);
        exports.retain(|function| {
            !made.contains(function)
                && env.binary_to_term(&encoded(&Recorded::Export(function.clone()))).is_none()
        });
        self.new_exports += exports.len();
        if self.new_exports > MAX_NEW_EXPORTS || made.len() + exports.len() > MAX_NEW_EXPORTS_OF_ALL
        {
            return Err(TablesFull);
        }
        let add =
            |made| Some(made + atoms.len()).filter(|&sum| sum == made || sum <= self.atom_limit);
        ATOMS_MADE.fetch_update(Relaxed, Relaxed, add).or(Err(TablesFull))?;
        made.extend(exports);
        Ok(())
    }
}
