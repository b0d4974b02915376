//! The file that a command writes.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use ferrotrace_format::Source;
use tempfile::TempPath;

use crate::signals;

/// It is written under another name until it is finished, so that a command which fails or is
/// interrupted leaves no part of it, and leaves an older file alone.
pub struct Output {
    path: PathBuf,
    file: BufWriter<File>,
    /// A pipe or a device has none.
    unfinished: Option<TempPath>,
}

pub fn has_ending(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending))
}

fn is_trace(path: &Path) -> bool {
    let reads = || Source::open(&[path.into()], false)?.advance();
    path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) && reads().is_ok()
}

/// Opening `/dev/stdout` would fail for a socket, and for a pipe or terminal of another user's.
pub fn standard_output() -> io::Result<File> {
    io::stdout().as_fd().try_clone_to_owned().map(File::from)
}

/// As private as a trace, whose terms it may hold.
fn beside(path: &Path) -> io::Result<(File, TempPath)> {
    let folder = std::path::absolute(path)?.with_file_name("");
    // The error would name the temporary file, which the user knows nothing of.
    let made = tempfile::Builder::new().prefix(".ferrotrace-").tempfile_in(folder);
    let (file, unfinished) = made.map_err(|error| error.kind())?.into_parts();
    let to_remove = unfinished.to_path_buf();
    signals::on_interrupt(move || {
        let _ = fs::remove_file(&to_remove);
        std::process::exit(1);
    })?;
    Ok((file, unfinished))
}

impl Output {
    pub fn new(path: &Path, inputs: &[PathBuf]) -> Result<Self> {
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let is_input = identity(path)
            .is_some_and(|own| inputs.iter().any(|input| identity(input) == Some(own)));
        ensure!(
            !is_input,
            "{} is a trace that is being read; write to another file",
            path.display()
        );
        // As with `-o *.ftr`, where the output's name is left out.
        ensure!(!is_trace(path), "{} is a trace; write to another file", path.display());
        let is_device = path.starts_with("/dev") && !path.starts_with("/dev/shm")
            || path.metadata().is_ok_and(|file| !file.is_file());
        let target = path.canonicalize().unwrap_or(path.into());
        let opened = if path == Path::new("-") {
            standard_output().map(|file| (file, None))
        } else if is_device {
            File::options().append(true).open(path).map(|file| (file, None))
        } else {
            beside(&target).map(|(file, unfinished)| (file, Some(unfinished)))
        };
        let (file, unfinished) = opened.map_err(|error| anyhow!("{}: {error}", path.display()))?;
        Ok(Output { path: target, file: BufWriter::new(file), unfinished })
    }

    /// Writes the whole of the file.
    pub fn put(mut self, text: &str) -> io::Result<()> {
        self.write_all(text.as_bytes())?;
        self.finish()
    }

    /// Gives the file its name.
    pub fn finish(mut self) -> io::Result<()> {
        self.flush()?;
        let renamed = self.unfinished.take().map_or(Ok(()), |file| file.persist(&self.path));
        renamed.map_err(|failure| self.named(failure.error))
    }

    fn named(&self, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("{}: {error}", self.path.display()))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map_err(|error| self.named(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush().map_err(|error| self.named(error))
    }
}
