//! The file that a command writes.

use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ferrotrace_format::Files;

/// It is made at the first write, so that a command which fails early leaves an older file alone.
pub struct Output {
    path: PathBuf,
    file: Option<BufWriter<File>>,
}

fn is_trace(path: &Path) -> bool {
    let reads = || Files::open(&[path.into()], false)?.advance();
    path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) && reads().is_ok()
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
        Ok(Output {
            path: if path == Path::new("-") { "/dev/stdout".into() } else { path.into() },
            file: None,
        })
    }

    /// As private as a trace, whose terms it may hold.
    fn with_file<T>(
        &mut self,
        work: impl FnOnce(&mut BufWriter<File>) -> io::Result<T>,
    ) -> io::Result<T> {
        let open = || {
            OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&self.path)
        };
        let file = self.file.take().map_or_else(|| open().map(BufWriter::new), Ok);
        file.and_then(|file| work(self.file.insert(file))).map_err(|error| {
            io::Error::new(error.kind(), format!("{}: {error}", self.path.display()))
        })
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.with_file(|file| file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.with_file(Write::flush)
    }
}
