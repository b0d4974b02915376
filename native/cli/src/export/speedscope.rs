//! Speedscope's file, with one sample for each stack, weighted by its time.

use std::collections::HashMap;
use std::io::Write;

use anyhow::Result;
use ferrotrace_views::stacks::Level;
use serde_json::{Value, json};

use super::stacks::Stacks;
use super::{Job, Written};

/// The samples are written as they come, as they are most of the file.
pub fn write(job: &Job, out: &mut impl Write) -> Result<Written> {
    let stacks = Stacks::read(job, false)?;
    let notes = stacks
        .view()
        .notes()
        .into_iter()
        .fold(job.title(), |title, note| format!("{title}; {note}"));
    let (schema, name) = ("https://www.speedscope.app/file-format-schema.json", json!(notes));
    write!(out, r#"{{"$schema":"{schema}","name":{name},"exporter":"ferrotrace","#)?;
    write!(
        out,
        r#""profiles":[{{"type":"sampled","name":{name},"unit":"nanoseconds","samples":["#
    )?;
    let (mut frames, mut numbers, mut weights) = (Vec::new(), HashMap::new(), Vec::new());
    stacks.view().each(0.0, |stack| {
        let number = |level: &&Level| {
            *numbers.entry(level.name.clone()).or_insert_with(|| {
                frames.push(json!({"name": level.name}));
                frames.len() - 1
            })
        };
        write!(
            out,
            "{}{}",
            if weights.is_empty() { "" } else { "," },
            Value::from_iter(stack.levels.iter().map(number))
        )?;
        weights.push(stack.weight.nanoseconds);
        anyhow::Ok(())
    })?;
    let end = weights.iter().copied().fold(0, i64::saturating_add);
    let (weights, shared) = (json!(weights), json!({"frames": frames}));
    writeln!(
        out,
        r#"],"weights":{weights},"startValue":0,"endValue":{end}}}],"shared":{shared}}}"#
    )?;
    Ok(stacks.written())
}
