//! Turns recorded events back into terms, without letting a file fill the VM's tables.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ferrotrace_format::{FileError, Files, Term as Recorded, external};
use rustler::{Env, Term};

/// A `fun M:F/A` takes a place in the VM's export table for good, and the VM dies when it is full.
const MAX_NEW_EXPORTS: usize = 10_000;
const MAX_NEW_EXPORTS_OF_ALL: usize = 100_000;

/// What all readers together have made. Several can be at work at once.
static ATOMS_MADE: AtomicUsize = AtomicUsize::new(0);
static EXPORTS_MADE: AtomicUsize = AtomicUsize::new(0);

/// False, and takes nothing, if that would go past the limit.
fn take(made: &AtomicUsize, count: usize, limit: usize) -> bool {
    count == 0
        || made
            .fetch_update(Relaxed, Relaxed, |made| Some(made + count).filter(|&made| made <= limit))
            .is_ok()
}

/// The file names more new atoms or exports than there is room for.
pub struct TablesFull;

fn is_new_atom(env: Env, name: &str) -> bool {
    env.binary_to_term(&encoded(&Recorded::atom(name))).is_none()
}

fn encoded(term: &Recorded) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(256);
    bytes.push(external::VERSION);
    external::write(term, &mut bytes);
    bytes
}

/// Whether the atoms that the files' blocks define fit in `room`. It makes none of them.
pub fn atoms_fit(env: Env, paths: &[PathBuf], room: usize) -> Result<bool, FileError> {
    let (hasher, mut seen, mut new) = (RandomState::new(), HashSet::new(), 0);
    Files::skim_atoms(paths, |name| {
        if new <= room && seen.insert(hasher.hash_one(name)) {
            new += usize::from(is_new_atom(env, name));
        }
    })?;
    Ok(new <= room)
}

#[derive(Default)]
pub struct Builder {
    bytes: Vec<u8>,
    new_exports: usize,
    /// How far `ATOMS_MADE` may go.
    atom_limit: usize,
}

impl Builder {
    /// Says how many more atoms the node has room for.
    pub fn allow(&mut self, atoms: usize) {
        self.atom_limit = ATOMS_MADE.load(Relaxed) + atoms;
    }

    /// The size in the external format of the last term built.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// `None` for a term that the VM does not take.
    pub fn build<'a>(
        &mut self,
        env: Env<'a>,
        term: &Recorded,
    ) -> Result<Option<Term<'a>>, TablesFull> {
        self.bytes = encoded(term);
        if let Some((term, _)) = env.binary_to_term(&self.bytes) {
            return Ok(Some(term));
        }
        let (atoms, exports) = Self::count_new(env, term);
        self.new_exports += exports;
        if self.new_exports > MAX_NEW_EXPORTS
            || !take(&ATOMS_MADE, atoms, self.atom_limit)
            || !take(&EXPORTS_MADE, exports, MAX_NEW_EXPORTS_OF_ALL)
        {
            return Err(TablesFull);
        }
        // SAFETY: the bytes are our own encoding, and what they can add to the VM's tables fits.
        let trusted =
            |bytes: &[u8]| unsafe { env.binary_to_term_trusted(bytes) }.map(|(term, _)| term);
        // One OTP release does not accept all of another's terms: not every identifier of an
        // unnamed node, and before 27 no map with both 0.0 and -0.0 as keys.
        let accepts = |part: &Recorded| trusted(&encoded(part)).is_some();
        Ok(trusted(&self.bytes).or_else(|| trusted(&encoded(&term.acceptable(&accepts)))))
    }

    fn count_new(env: Env, term: &Recorded) -> (usize, usize) {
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
        exports.retain(|function| {
            env.binary_to_term(&encoded(&Recorded::Export(function.clone()))).is_none()
        });
        (atoms.len(), exports.len())
    }
}
