//! A flame graph, as an SVG that zooms and searches in a browser.

use std::io::Write;

use anyhow::Result;
use ferrotrace_views::text::harmless;
use inferno::flamegraph::{self, Options, TextTruncateDirection, color};

use super::stacks::Stacks;
use super::{Job, Written};

/// A frame that is narrower than this part of the whole is drawn as part of the one below.
const LEAST: f64 = 0.0005;

pub fn write(job: &Job, out: &mut impl Write) -> Result<Written> {
    let (stacks, mut folded) = (Stacks::read(job)?, Vec::new());
    stacks.fold(LEAST, &mut folded)?;
    let mut states = color::PaletteMap::default();
    states.insert("[waiting]", color::Color { r: 150, g: 190, b: 230 });
    states.insert("[gc]", color::Color { r: 190, g: 190, b: 190 });
    let mut options = Options::default();
    options.title =
        format!("{}: {} time", job.title(), if job.running { "running" } else { "wall" });
    options.subtitle =
        Some(harmless(&stacks.notes().join("; ")).into_owned()).filter(|notes| !notes.is_empty());
    options.count_name = "ns".into();
    options.deterministic = true;
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.palette_map = Some(&mut states);
    flamegraph::from_lines(&mut options, String::from_utf8(folded)?.lines(), out)?;
    Ok(stacks.written())
}
