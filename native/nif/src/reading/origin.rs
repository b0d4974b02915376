//! Where a reader's events come from: files, a ring, or a live trace.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use ferrotrace_format::{FileError, FileFault, ReadError, Source};
use rustler::{Env, NifTaggedEnum, Term};

use crate::vm::atoms;
use crate::vm::host::Handle;
use crate::vm::posix::{self, NativePath};
use crate::vm::term_builder::is_new_atom;

#[derive(NifTaggedEnum)]
#[rustler(decode)]
pub enum Origin {
    Files(Vec<NativePath>),
    Ring(Handle),
    Live(Handle, usize),
}

impl Origin {
    pub fn open(self, env: Env<'_>) -> Result<Source, Term<'_>> {
        match self {
            Origin::Files(paths) => {
                let paths = Vec::from_iter(paths.into_iter().map(|path| path.0));
                Source::open(&paths, false).map_err(|error| failure(env, error))
            }
            Origin::Ring(handle) => {
                let mut snapshot =
                    handle.recorder().snapshot(None).ok_or(env.error_tuple(atoms::no_ring()))?;
                Ok(Source::of_stream(Box::new(move || snapshot.next())))
            }
            Origin::Live(handle, queue) => {
                let recorder = handle.recorder().clone();
                Ok(Source::of_stream(Box::new(move || recorder.pull(queue))))
            }
        }
    }
}

pub fn failure<'a>(env: Env<'a>, FileError { path, cause }: FileError) -> Term<'a> {
    match cause {
        FileFault::Io(error) => posix::file_error(env, &path, &error),
        FileFault::Read(ReadError::NotATrace) => {
            env.error_tuple((atoms::not_a_trace(), NativePath(path)))
        }
        FileFault::Read(ReadError::NewerVersion(version)) => {
            env.error_tuple((atoms::newer_version(), NativePath(path), version))
        }
    }
}

/// Whether the atoms that the files' blocks define fit in `room`. It makes none of them.
pub fn atoms_fit(env: Env, source: &Source, room: usize) -> Result<bool, FileError> {
    let (hasher, mut seen, mut new) = (RandomState::new(), HashSet::new(), 0);
    source.skim_atoms(|name| {
        if new <= room && seen.insert(hasher.hash_one(name)) {
            new += usize::from(is_new_atom(env, name));
        }
    })?;
    Ok(new <= room)
}
