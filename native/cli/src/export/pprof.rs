//! The profile format of pprof, which Pyroscope and Parca read too. A module stands as the file.

use std::collections::HashMap;
use std::io::Write;

use anyhow::Result;
use ferrotrace_views::stacks::Level;
use ferrotrace_views::text::harmless;
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::stacks::Stacks;
use super::{Job, Written};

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
    locations: HashMap<i64, u64>,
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

    /// Each function has one location, with the same id.
    fn location(&mut self, level: &Level) -> u64 {
        let (name, file) =
            (self.text(&level.name), self.text(level.module.as_deref().unwrap_or_default()));
        *self.locations.entry(name).or_insert_with(|| {
            let id = self.profile.locations.len() as u64 + 1;
            self.profile.functions.push(Function { id, name, file });
            self.profile.locations.push(Location { id, lines: vec![Line { function: id }] });
            id
        })
    }
}

pub fn write(job: &Job, out: &mut impl Write) -> Result<Written> {
    let (stacks, mut builder) = (Stacks::read(job, false)?, Builder::default());
    // The first string has to be the empty one.
    builder.text("");
    let time = builder
        .value_type(if stacks.is_sampled || job.running { "cpu" } else { "wall" }, "nanoseconds");
    let count = stacks.is_sampled.then(|| builder.value_type("samples", "count"));
    builder.profile.sample_types = count.into_iter().chain([time.clone()]).collect();
    builder.profile.period_type = Some(time);

    let mut total = ferrotrace_analysis::Weight::default();
    stacks.view().each(0.0, |stack| {
        total += stack.weight;
        let count = stacks.is_sampled.then_some(stack.weight.samples);
        let label = |kind: &str| Label {
            key: builder.text("process"),
            text: builder.text(&harmless(kind)),
        };
        let sample = Sample {
            labels: stack.process.map(label).into_iter().collect(),
            locations: stack.levels.iter().rev().map(|level| builder.location(level)).collect(),
            values: count.into_iter().chain([stack.weight.nanoseconds]).collect(),
        };
        builder.profile.samples.push(sample);
        anyhow::Ok(())
    })?;
    builder.profile.period = total.nanoseconds.checked_div(total.samples).unwrap_or(1);
    builder.profile.comments =
        stacks.view().notes().iter().map(|note| builder.text(&harmless(note))).collect();
    let metas = stacks.events.metas();
    let starts = metas.iter().filter_map(|meta| meta.start()?.checked_add(meta.offset?));
    builder.profile.time_nanos = starts.min().unwrap_or(0);

    let mut packed = GzEncoder::new(out, Compression::default());
    packed.write_all(&builder.profile.encode_to_vec())?;
    packed.finish()?;
    Ok(stacks.written())
}
