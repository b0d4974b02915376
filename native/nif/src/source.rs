//! Where a reader's events come from: files, a ring, or a live trace.

use std::path::PathBuf;

use ferrotrace_format::{
    Event, FileError, FileFault, Files, Meta, Problem, ReadError, Reader, SecretNames, Step,
};
use rustler::{Env, NifTaggedEnum, Term};

use crate::vm::atoms;
use crate::vm::host::Handle;
use crate::vm::posix::{self, NativePath};

#[derive(NifTaggedEnum)]
#[rustler(decode)]
pub enum Origin {
    Files(Vec<NativePath>),
    Ring(Handle),
    Live(Handle, usize),
}

impl Origin {
    pub fn paths(&self) -> Vec<PathBuf> {
        match self {
            Origin::Files(paths) => paths.iter().map(|path| path.0.clone()).collect(),
            Origin::Ring(_) | Origin::Live(..) => Vec::new(),
        }
    }

    pub fn open<'a>(self, env: Env<'a>) -> Result<Source, Term<'a>> {
        let pull: Pull = match self {
            Origin::Files(_) => {
                let files = Files::open(&self.paths(), false);
                return files.map(Source::Files).map_err(|error| failure(env, error));
            }
            Origin::Ring(handle) => {
                let mut snapshot =
                    handle.recorder().snapshot(None).ok_or(env.error_tuple(atoms::no_ring()))?;
                Box::new(move || snapshot.next())
            }
            Origin::Live(handle, reader) => {
                let recorder = handle.recorder().clone();
                Box::new(move || recorder.pull(reader))
            }
        };
        Ok(Source::Bytes(Box::default(), pull))
    }
}

type Pull = Box<dyn FnMut() -> Option<Vec<u8>> + Send>;

pub enum Source {
    Files(Files),
    Bytes(Box<Reader>, Pull),
}

impl Source {
    #[inline]
    pub fn advance(&mut self) -> Result<Step, FileError> {
        let (reader, pull) = match self {
            Source::Files(files) => return files.advance(),
            Source::Bytes(reader, pull) => (reader, pull),
        };
        loop {
            match reader
                .advance()
                .map_err(|error| FileError { path: "".into(), cause: error.into() })?
            {
                Step::NeedInput if reader.meta().end.is_some() => reader.finish(),
                Step::NeedInput => match pull() {
                    Some(bytes) => reader.feed(&bytes),
                    None => return Ok(Step::NeedInput),
                },
                step => return Ok(step),
            }
        }
    }

    /// See [`Reader::run`].
    pub fn run(&mut self, mut take: impl FnMut(&Event, &Meta)) -> Result<(), Problem> {
        match self {
            Source::Files(files) => files.run(&mut take),
            Source::Bytes(reader, _) => reader.run(&mut take),
        }
    }

    /// Hides these secrets in all that is read.
    pub fn redact(&mut self, names: &SecretNames) -> Result<(), FileError> {
        match self {
            Source::Files(files) => return files.redact(names),
            Source::Bytes(reader, _) => reader.redact(names.clone()),
        }
        Ok(())
    }

    /// See [`Files::look_for_records`]. A ring has its definitions first.
    pub fn look_for_records(&mut self) -> Result<(), FileError> {
        if let Source::Files(files) = self { files.look_for_records() } else { Ok(()) }
    }

    pub fn current(&self) -> Option<(Event<'_>, &Meta)> {
        match self {
            Source::Files(files) => files.event().zip(files.meta()),
            Source::Bytes(reader, _) => Some((reader.event()?, reader.meta())),
        }
    }

    pub fn metas(&self) -> Vec<&Meta> {
        match self {
            Source::Files(files) => files.traces().map(|(_, meta)| meta).collect(),
            Source::Bytes(reader, _) => vec![reader.meta()],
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
