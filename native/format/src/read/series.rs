//! Feeds a reader from the files of one series, and follows a rotation as it grows.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::layout::frame::{HEAD_BYTES, Head};
use crate::layout::ring_layout::{SLOT_BYTES, Unrolled, recognise};
use crate::read::error::{FileError, FileFault};
use crate::read::reader::{Reader, Step};

/// A ring file is read whole.
const MAX_RING_BYTES: u64 = 4 << 30;
const CHUNK: u64 = 128 << 10;

/// The `%i` in a file's name, if the name fits a rotation's pattern.
pub fn rotation_number(pattern: (&str, &str), name: &str) -> Option<u64> {
    let digits = name.strip_prefix(pattern.0)?.strip_suffix(pattern.1)?;
    digits.parse().ok().filter(|number: &u64| number.to_string() == digits)
}

/// The series and the number of a file's first frame, if that is whole.
pub fn identify(path: &Path) -> io::Result<Option<(u64, u64)>> {
    let mut head = Vec::new();
    if path.metadata()?.is_file() {
        File::open(path)?.take(HEAD_BYTES as u64).read_to_end(&mut head)?;
    }
    Ok(Head::parse(&head).ok().map(|head| (head.series, head.number)))
}

/// Gives the next bytes of a trace that is in no file, or `None` if there are none yet.
pub type Stream = Box<dyn FnMut() -> Option<Vec<u8>> + Send>;

enum Supply {
    Plain(File),
    Ring(Unrolled),
    Stream(Stream),
}

impl Supply {
    fn open(path: &Path) -> io::Result<Self> {
        let (file, mut start) = (File::open(path)?, [0; 2 * SLOT_BYTES as usize]);
        // A pipe refuses the positioned read, and cannot be a ring file.
        let Some(series) = file.read_exact_at(&mut start, 0).ok().and_then(|()| recognise(&start))
        else {
            return Ok(Supply::Plain(file));
        };
        let mut bytes = Vec::new();
        file.take(MAX_RING_BYTES).read_to_end(&mut bytes)?;
        Ok(Supply::Ring(Unrolled::new(bytes, series)))
    }

    /// Empty where there is nothing more, for now or for good.
    fn next_chunk(&mut self) -> io::Result<Vec<u8>> {
        match self {
            Supply::Plain(file) => {
                let mut chunk = Vec::with_capacity(CHUNK as usize);
                file.take(CHUNK).read_to_end(&mut chunk).map(|_| chunk)
            }
            Supply::Stream(next) => {
                Ok(std::iter::from_fn(next).find(|chunk| !chunk.is_empty()).unwrap_or_default())
            }
            Supply::Ring(unrolled) => Ok(unrolled.next_chunk().unwrap_or_default()),
        }
    }
}

pub struct Series {
    pub reader: Reader,
    /// The file being read.
    pub path: PathBuf,
    supply: Option<Supply>,
    later: VecDeque<PathBuf>,
    follow: bool,
    pub bytes_read: u64,
}

impl Series {
    /// The paths are in order, and there is at least one.
    pub fn new(paths: Vec<PathBuf>, follow: bool) -> Self {
        let (reader, path, later) = (Reader::default(), PathBuf::new(), paths.into());
        Series { reader, path, supply: None, later, follow, bytes_read: 0 }
    }

    pub fn of_stream(stream: Stream) -> Self {
        Series { supply: Some(Supply::Stream(stream)), ..Series::new(Vec::new(), true) }
    }

    /// The files that are still to be read.
    pub fn unread(&self) -> impl Iterator<Item = &PathBuf> {
        self.later.iter()
    }

    /// A second series of the files that are still to be read, if they are all regular ones.
    pub fn again(&self) -> Option<Self> {
        let are_regular = !self.later.is_empty() && self.later.iter().all(|path| path.is_file());
        are_regular.then(|| Series::new(self.later.clone().into(), false))
    }

    /// Reads on for about so many bytes without giving events, and shows `visit` the blocks' atoms.
    pub fn skim(&mut self, most: u64, visit: &mut dyn FnMut(&str)) -> Result<(), FileError> {
        while self.bytes_read < most {
            match self.reader.skim(visit).map_err(|error| self.error(error))? {
                Step::NeedInput => drop(self.supply().map_err(|error| self.error(error))?),
                Step::End => break,
                Step::Event | Step::Problem(_) => {}
            }
        }
        Ok(())
    }

    pub fn error(&self, cause: impl Into<FileFault>) -> FileError {
        FileError { path: self.path.clone(), cause: cause.into() }
    }

    /// Answers the reader's need for input. False if a followed file has nothing new yet.
    pub fn supply(&mut self) -> io::Result<bool> {
        let supply = match &mut self.supply {
            Some(supply) => supply,
            None => {
                self.path = self.later.pop_front().unwrap_or_default();
                self.supply.insert(Supply::open(&self.path)?)
            }
        };
        let chunk = supply.next_chunk()?;
        if !chunk.is_empty() {
            self.bytes_read += chunk.len() as u64;
            self.reader.feed(&chunk);
            return Ok(true);
        }
        if self.follow && self.later.is_empty() && !matches!(supply, Supply::Ring(_)) {
            match self.reader.meta().reason() {
                None => return Ok(false),
                Some("continued") => match self.successor()? {
                    Some(path) => self.later.push_back(path),
                    None => return Ok(false),
                },
                Some(_) => {}
            }
        }
        if self.later.is_empty() {
            self.reader.finish();
        } else {
            self.supply = None;
            self.reader.next_file();
        }
        Ok(true)
    }

    /// The oldest later file of the rotation. The very next one may be deleted already.
    fn successor(&self) -> io::Result<Option<PathBuf>> {
        let header = &self.reader.meta().header;
        let text = |key: &str| header.get(key).map_or("", String::as_str);
        let pattern = (text("name_before"), text("name_after"));
        let current = text("sequence").parse::<u64>().ok();
        let folder = self.path.with_file_name(".");
        let mut later = Vec::new();
        for entry in folder.read_dir()? {
            let name = entry?.file_name();
            let number = name.to_str().and_then(|name| rotation_number(pattern, name));
            if number > current {
                later.push((number, self.path.with_file_name(name)));
            }
        }
        Ok(later.into_iter().min().map(|(_, path)| path))
    }
}
