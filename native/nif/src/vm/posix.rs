//! The OS's errors and paths as Erlang has them, and its clocks.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustler::{Atom, Binary, Decoder, Encoder, Env, NewBinary, NifResult, Term};

use crate::vm::atoms;

/// `enoent` and its like, for the errors that files give; `eio` for any other.
pub fn error(env: Env, number: Option<i32>) -> Atom {
    macro_rules! named {
        ($($name:ident)*) => { [$((libc::$name, stringify!($name))),*] };
    }
    let known = named!(
        EACCES EAGAIN EBUSY EDQUOT EEXIST EFBIG EINVAL EISDIR ELOOP EMFILE ENAMETOOLONG ENFILE
        ENODEV ENOENT ENOMEM ENOSPC ENOTDIR ENXIO EPERM EPIPE EROFS ESTALE ETIMEDOUT ETXTBSY
    );
    let name =
        known.iter().find(|(known, _)| Some(*known) == number).map_or("EIO", |(_, name)| name);
    Atom::from_str(env, &name.to_lowercase()).unwrap_or(atoms::error())
}

/// `{error, {file, Path, Posix}}`.
pub fn file_error<'a>(env: Env<'a>, path: &Path, cause: &io::Error) -> Term<'a> {
    env.error_tuple((atoms::file(), NativePath(path.into()), error(env, cause.raw_os_error())))
}

/// In nanoseconds. A signal handler may call it.
pub fn read_clock(clock: libc::clockid_t) -> Option<u64> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`, and an unknown clock gives an error.
    let status = unsafe { libc::clock_gettime(clock, &mut time) };
    (status == 0).then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// The CPU time of all the VM's threads, in nanoseconds.
#[rustler::nif]
fn os_cpu_time() -> u64 {
    read_clock(libc::CLOCK_PROCESS_CPUTIME_ID).unwrap_or(0)
}

/// A path, as a binary of the bytes that the OS knows it by.
pub struct NativePath(pub PathBuf);

impl<'a> Decoder<'a> for NativePath {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        Ok(NativePath(OsStr::from_bytes(&Binary::from_term(term)?).into()))
    }
}

impl Encoder for NativePath {
    fn encode<'a>(&self, env: Env<'a>) -> Term<'a> {
        let bytes = self.0.as_os_str().as_bytes();
        let mut binary = NewBinary::new(env, bytes.len());
        binary.copy_from_slice(bytes);
        binary.into()
    }
}
