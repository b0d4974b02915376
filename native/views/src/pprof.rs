//! The profile format of pprof, which Pyroscope and Parca read too. Where a frame has no file, its module
//! stands as that.

use std::collections::HashMap;
use std::io::{self, Write};
use std::ops::Range;

use ferrotrace_analysis::stacks::{Unit, Weight};
use ferrotrace_text::escape_controls;
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use crate::stacks::{NamedFrame, Stacks};

/// The parts of `profile.proto` that are written, with its field numbers. Text is a place in `strings`.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    period: i64,
    #[prost(int64, repeated, tag = "13")]
    comments: Vec<i64>,
}

#[derive(Message, Clone)]
struct ValueType {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    file: i64,
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    strings: HashMap<String, i64>,
    /// The ids of functions by name and file, and those of locations by function and line.
    functions: HashMap<(i64, i64), u64>,
    locations: HashMap<(u64, i64), u64>,
}

impl Builder {
    fn text(&mut self, text: &str) -> i64 {
        *self.strings.entry(text.into()).or_insert_with(|| {
            self.profile.strings.push(text.into());
            self.profile.strings.len() as i64 - 1
        })
    }

    fn value_type(&mut self, kind: &str, unit: &str) -> ValueType {
        ValueType { kind: self.text(kind), unit: self.text(unit) }
    }

    fn location(&mut self, frame: &NamedFrame) -> u64 {
        let (file, line) = match &frame.line {
            Some((file, line)) => (&**file, *line),
            None => (frame.module.as_deref().unwrap_or_default(), 0),
        };
        let (name, file) = (self.text(&frame.name), self.text(file));
        let function = *self.functions.entry((name, file)).or_insert_with(|| {
            let id = self.profile.functions.len() as u64 + 1;
            self.profile.functions.push(Function { id, name, file });
            id
        });
        *self.locations.entry((function, line)).or_insert_with(|| {
            let id = self.profile.locations.len() as u64 + 1;
            self.profile.locations.push(Location { id, lines: vec![Line { function, line }] });
            id
        })
    }
}

fn profile(stacks: &Stacks, times: Range<i64>, mut name: impl FnMut(String) -> String) -> Profile {
    let mut builder = Builder::default();
    // The first string has to be the empty one.
    builder.text("");
    let kind = match stacks.times.unit {
        Unit::Wall => "wall",
        Unit::Waiting => "delay",
        Unit::Cpu | Unit::Running => "cpu",
    };
    let time = builder.value_type(kind, "nanoseconds");
    let count = stacks.is_sampled().then(|| builder.value_type("samples", "count"));
    builder.profile.sample_types = count.into_iter().chain([time.clone()]).collect();
    builder.profile.period_type = Some(time);
    for stack in stacks.iter() {
        let count = stacks.is_sampled().then_some(stack.weight.samples);
        let label = |kind: String| Label {
            key: builder.text("process"),
            text: builder.text(&escape_controls(&name(kind))),
        };
        let sample = Sample {
            labels: stack.process.map(label).into_iter().collect(),
            locations: stack.frames.iter().rev().map(|frame| builder.location(frame)).collect(),
            values: count.into_iter().chain([stack.weight.nanoseconds]).collect(),
        };
        builder.profile.samples.push(sample);
    }
    let Weight { nanoseconds, samples } = stacks.times.total;
    builder.profile.period = nanoseconds.checked_div(samples).unwrap_or(1);
    builder.profile.comments =
        stacks.notes.iter().map(|note| builder.text(&escape_controls(note))).collect();
    Profile {
        time_nanos: times.start,
        duration_nanos: times.end.saturating_sub(times.start),
        ..builder.profile
    }
}

/// `times` are the wall times that the stacks cover. `name` makes a label's value of a kind of process.
pub fn write(
    stacks: &Stacks,
    times: Range<i64>,
    name: impl FnMut(String) -> String,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut packed = GzEncoder::new(out, Compression::default());
    packed.write_all(&profile(stacks, times, name).encode_to_vec())?;
    packed.try_finish()
}

/// A kind of process without its numbers, as `conn_17` and `conn_18` do the same job. An arity stays.
pub fn without_numbers(kind: String) -> String {
    let (name, arity) = kind.split_at(
        kind.rfind('/').filter(|&at| kind[at + 1..].parse::<u8>().is_ok()).unwrap_or(kind.len()),
    );
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let is_in_a_word = |before: Option<&u8>| before.is_some_and(u8::is_ascii_alphabetic);
    let mut shape = Vec::new();
    for run in runs {
        shape.extend(
            if run[0].is_ascii_digit() && (run.len() > 1 || !is_in_a_word(shape.last())) {
                b"_"
            } else {
                run
            },
        );
    }
    String::from_utf8_lossy(&shape).into_owned() + arity
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_kind_loses_its_numbers_and_keeps_its_arity() {
        let kinds = ["conn_17", "peer 10.0.0.7:443", "p1_fsm:init/12", "größe"]
            .map(|kind| super::without_numbers(kind.into()));
        assert_eq!(kinds, ["conn__", "peer _._._._:_", "p1_fsm:init/12", "größe"]);
    }
}
