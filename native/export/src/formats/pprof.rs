//! Stacks in the profile format of pprof.

use std::io::Write;

use anyhow::Result;
use ferrotrace_views::pprof::{self, without_numbers};

use crate::job::{Format, Job, Written};
use crate::stacks::{Detail, write_stacks};

pub const FORMAT: Format =
    Format { name: "pprof", about: "Stacks for go tool pprof, Pyroscope and Parca", write };

fn write(job: &Job, out: &mut dyn Write) -> Result<Written> {
    write_stacks(job, Detail::Lines, |stacks, reading| {
        let start = reading.start.max(*reading.times.start());
        let has_clock = reading.metas.iter().any(|meta| meta.offset.is_some());
        let (length, start) =
            (reading.end.saturating_sub(start).max(0), if has_clock { start } else { 0 });
        Ok(pprof::write(stacks, start..start.saturating_add(length), without_numbers, out)?)
    })
}
