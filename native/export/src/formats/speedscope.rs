//! Speedscope's file, with one sample for each stack, weighted by its time.

use std::io::{self, Write};

use anyhow::Result;
use ferrotrace_text::escape_controls;
use indexmap::IndexSet;
use serde::Serialize;

use crate::job::{Format, Job, Written};
use crate::stacks::{Detail, write_stacks};

pub const FORMAT: Format = Format { name: "speedscope", about: "Stacks for speedscope", write };

#[derive(Serialize)]
struct File<'a> {
    #[serde(rename = "$schema")]
    schema: &'a str,
    name: &'a str,
    exporter: &'a str,
    profiles: [Profile<'a>; 1],
    shared: Shared,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "sampled", rename_all = "camelCase")]
struct Profile<'a> {
    name: &'a str,
    unit: &'a str,
    start_value: i64,
    end_value: i64,
    /// Each is places among the frames, the outermost first.
    samples: Vec<Vec<u32>>,
    weights: Vec<i64>,
}

#[derive(Serialize)]
struct Shared {
    frames: IndexSet<Frame>,
}

#[derive(Serialize, PartialEq, Eq, Hash)]
struct Frame {
    name: String,
}

fn write(job: &Job, out: &mut dyn Write) -> Result<Written> {
    write_stacks(job, Detail::Whole, |stacks, _| {
        let (mut frames, mut samples, mut weights) = (IndexSet::new(), Vec::new(), Vec::new());
        for stack in stacks.iter() {
            let places = stack
                .frames
                .iter()
                .map(|frame| frames.insert_full(Frame { name: frame.name.clone() }).0 as u32);
            samples.push(places.collect());
            weights.push(stack.weight.nanoseconds);
        }
        let name =
            &escape_controls(&[&[job.title()], &stacks.notes[..]].concat().join("; ")).into_owned();
        let end_value = weights.iter().copied().fold(0, i64::saturating_add);
        let file = File {
            schema: "https://www.speedscope.app/file-format-schema.json",
            name,
            exporter: "ferrotrace",
            profiles: [Profile {
                name,
                unit: "nanoseconds",
                start_value: 0,
                end_value,
                samples,
                weights,
            }],
            shared: Shared { frames },
        };
        serde_json::to_writer(&mut *out, &file).map_err(io::Error::from)?;
        Ok(writeln!(out)?)
    })
}
