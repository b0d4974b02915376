//! Reads several traces as one, in order of estimated wall time.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use crate::read::error::FileError;
use crate::read::event::Event;
use crate::read::meta::Meta;
use crate::read::reader::{EventRun, Step};
use crate::read::series::{Series, Stream, identify};
use crate::secrets::SecretNames;

/// How many bytes of a trace are searched in advance for the definitions of records.
const RECORDS_LOOKAHEAD: u64 = 32 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Its reader has to advance.
    Stale,
    /// Its reader holds an event of this wall time.
    Ready(i64),
    Done,
}

/// Some trace files, or a stream. The files of a rotation are read one after another, in whatever order they
/// were given; different traces are merged.
pub struct Source {
    series: Vec<(Series, State)>,
    /// The series of the last event or problem.
    current: usize,
    /// The time and series of the last event given.
    last: Option<(i64, usize)>,
}

impl Source {
    /// With `follow`, the end of a file's bytes is not the end of its trace.
    pub fn open(paths: &[PathBuf], follow: bool) -> Result<Self, FileError> {
        let mut rotations = BTreeMap::<u64, BTreeMap<u64, PathBuf>>::new();
        let mut lists = Vec::new();
        for path in paths {
            let failed = |error: io::Error| FileError { path: path.clone(), cause: error.into() };
            match identify(path).map_err(failed)? {
                Some((series, number)) => {
                    drop(rotations.entry(series).or_default().insert(number, path.clone()))
                }
                None => lists.push(vec![path.clone()]),
            }
        }
        lists.extend(rotations.into_values().map(|files| files.into_values().collect()));
        lists.sort();
        let series = lists.into_iter().map(|list| (Series::new(list, follow), State::Stale));
        Ok(Source { series: series.collect(), current: 0, last: None })
    }

    /// For a ring, or a trace that is still running.
    pub fn of_stream(stream: Stream) -> Self {
        Source { series: vec![(Series::of_stream(stream), State::Stale)], current: 0, last: None }
    }

    /// For a whole trace that is in memory.
    pub fn of_bytes(bytes: Vec<u8>) -> Self {
        let mut bytes = Some(bytes);
        Source::of_stream(Box::new(move || bytes.take()))
    }

    /// The files that can be read a second time, which a pipe cannot. Call it before the first event.
    pub fn regular_files(&self) -> Vec<PathBuf> {
        let all = self.series.iter().flat_map(|(series, _)| series.unread());
        all.filter(|path| path.is_file()).cloned().collect()
    }

    /// Moves on by one event. [`Step::NeedInput`] comes only when following: try again later.
    #[inline]
    pub fn advance(&mut self) -> Result<Step, FileError> {
        match &mut self.series[..] {
            [(only, _)] => step(only),
            _ => loop {
                match self.merge()? {
                    Step::Event if self.is_repeat() => {}
                    step => return Ok(step),
                }
            },
        }
    }

    /// As [`crate::Reader::run`]. Among several traces, no event is at hand.
    #[inline(always)]
    pub fn run(&mut self) -> Option<(EventRun<'_>, &Meta)> {
        if let [(only, _)] = &mut self.series[..] { Some(only.reader.run()) } else { None }
    }

    /// Whether the current event was just given from another copy of its trace, as where two
    /// snapshots overlap.
    fn is_repeat(&mut self) -> bool {
        let time = self.event().map_or(0, |(event, _)| event.time);
        let trace = |index: usize| self.series[index].0.reader.meta().header.get("trace");
        let is_copy = |other: usize| {
            other != self.current && trace(other).is_some() && trace(other) == trace(self.current)
        };
        let repeats = self.last.is_some_and(|(last, other)| last == time && is_copy(other));
        if !repeats {
            self.last = Some((time, self.current));
        }
        repeats
    }

    fn merge(&mut self) -> Result<Step, FileError> {
        let mut oldest = None;
        for (index, (series, state)) in self.series.iter_mut().enumerate() {
            if *state == State::Stale {
                match step(series)? {
                    Step::Event => {
                        let time = series.reader.event().map_or(0, |event| event.time);
                        *state =
                            State::Ready(time.saturating_add(series.reader.meta().first_offset));
                    }
                    Step::End => *state = State::Done,
                    // A quiet trace must not hold up the others that are followed.
                    Step::NeedInput => {}
                    problem => {
                        self.current = index;
                        return Ok(problem);
                    }
                }
            }
            if let State::Ready(time) = *state
                && oldest.is_none_or(|(oldest, _)| time < oldest)
            {
                oldest = Some((time, index));
            }
        }
        let Some((_, index)) = oldest else {
            let done = self.series.iter().all(|(_, state)| *state == State::Done);
            return Ok(if done { Step::End } else { Step::NeedInput });
        };
        (self.current, self.series[index].1) = (index, State::Stale);
        Ok(Step::Event)
    }

    /// The event that the last [`Step::Event`] announced, and what is known of its trace.
    #[inline]
    pub fn event(&self) -> Option<(Event<'_>, &Meta)> {
        let reader = &self.series.get(self.current)?.0.reader;
        Some((reader.event()?, reader.meta()))
    }

    /// The file that the last event or problem came from.
    pub fn current_file(&self) -> &Path {
        self.series.get(self.current).map_or(Path::new(""), |(series, _)| &series.path)
    }

    /// Each trace's latest file, and what is known of it so far.
    pub fn traces(&self) -> impl ExactSizeIterator<Item = (&Path, &Meta)> {
        self.series.iter().map(|(series, _)| (&*series.path, series.reader.meta()))
    }

    /// How far reading has come.
    pub fn bytes_read(&self) -> u64 {
        self.series.iter().map(|(series, _)| series.bytes_read).sum()
    }

    /// Shows `visit` the atoms that the blocks of the regular files define, without decoding any event.
    /// Call it before the first event.
    pub fn skim_atoms(&self, mut visit: impl FnMut(&str)) -> Result<(), FileError> {
        for (mut series, _) in Source::open(&self.regular_files(), false)?.series {
            series.skim(u64::MAX, &mut visit)?;
        }
        Ok(())
    }

    /// Hides these secrets in all that is read. It looks ahead as [`Self::look_for_records`] does, for
    /// the fields of records and for values that come under a key only later. Call it before the first event.
    pub fn redact(&mut self, names: &SecretNames) -> Result<(), FileError> {
        self.series.iter_mut().for_each(|(series, _)| series.reader.redact(names.clone()));
        self.look_for_records()
    }

    /// A record's definition can come some seconds after its first use. This looks ahead for those,
    /// so that even the first events have field names. Call it before the first event.
    pub fn look_for_records(&mut self) -> Result<(), FileError> {
        for (series, _) in &mut self.series {
            if let Some(mut ahead) = series.again() {
                ahead.reader.scrubber = series.reader.scrubber.take();
                let skimmed = ahead.skim(RECORDS_LOOKAHEAD, &mut |_| {});
                series.reader.scrubber = ahead.reader.scrubber.take();
                skimmed?;
                series.reader.meta_mut().records = ahead.reader.meta().records.clone();
            }
        }
        Ok(())
    }
}

#[inline]
fn step(series: &mut Series) -> Result<Step, FileError> {
    loop {
        let step = series.reader.advance().map_err(|error| series.error(error))?;
        if step != Step::NeedInput || !series.supply().map_err(|error| series.error(error))? {
            return Ok(step);
        }
    }
}
