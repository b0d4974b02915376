//! Folded stacks, which most tools for flame graphs read.

use std::io::Write;

use anyhow::Result;

use crate::job::{Format, Job, Written};
use crate::stacks::{Detail, write_stacks};

pub const FORMAT: Format =
    Format { name: "folded", about: "Stacks, a line each, in nanoseconds", write };

fn write(job: &Job, out: &mut dyn Write) -> Result<Written> {
    write_stacks(job, Detail::Whole, |stacks, _| Ok(stacks.fold(out, |_, _| {})?))
}
