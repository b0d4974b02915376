//! Flame graphs, which zoom and search in a browser.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;

use anyhow::{Result, ensure};
use ferrotrace_analysis::stacks::Unit;
use ferrotrace_findings::diff::{Diff, STACK_SCALE};
use ferrotrace_text::family::family;
use ferrotrace_text::{NameFormatter, escape_controls};
use ferrotrace_views::stacks::{NamedFrame, folded_name};
use ferrotrace_views::tables::changes_heading;
use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{self, Options, TextTruncateDirection};

use crate::job::{Job, Written};
use crate::stacks::{Detail, NARROWEST, write_stacks};

/// The colours of applications. Those of OTP and Elixir, of waiting and of the VM are paler.
const APPLICATIONS: [[u8; 3]; 8] = [
    [245, 150, 90],
    [120, 200, 130],
    [240, 125, 125],
    [200, 160, 235],
    [95, 200, 200],
    [240, 150, 200],
    [185, 205, 85],
    [250, 195, 70],
];

fn hash(text: &str) -> usize {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    hasher.finish() as usize
}

/// Neighbours of one application differ a little in shade.
fn colour(frame: &NamedFrame) -> Color {
    let base = match &frame.module {
        Some(_) if frame.is_platform => [235, 220, 175],
        Some(module) => APPLICATIONS[hash(family(module)) % APPLICATIONS.len()],
        None if frame.name.starts_with("[waiting") => [160, 200, 240],
        None => [205, 205, 205],
    };
    let [r, g, b] = base.map(|part| part - (hash(&frame.name) % 20) as u8);
    Color { r, g, b }
}

fn options<'a>(title: &str, subtitle: &str) -> Options<'a> {
    let mut options = Options::default();
    options.title = escape_controls(title).into();
    options.subtitle = (!subtitle.is_empty()).then(|| escape_controls(subtitle).into());
    options.count_name = "ns".into();
    options.bgcolors = Some(BackgroundColor::Flat(Color { r: 255, g: 255, b: 255 }));
    options.uicolor = Color { r: 40, g: 40, b: 40 };
    options.deterministic = true;
    // The function's name is at the end of a label.
    options.text_truncate_direction = TextTruncateDirection::Left;
    options
}

/// Draws the job's stacks.
pub fn flame_graph(job: &Job, out: &mut dyn Write) -> Result<Written> {
    write_stacks(job, Detail::Picture, |stacks, _| {
        let (mut folded, mut colours) = (Vec::new(), PaletteMap::default());
        stacks.fold(&mut folded, |name, frame| {
            if colours.get(name).is_none() {
                colours.insert(name, colour(frame));
            }
        })?;
        let measure = match stacks.times.unit {
            Unit::Cpu => "CPU",
            Unit::Waiting => "waiting",
            Unit::Running => "running",
            Unit::Wall => "wall",
        };
        let mut options =
            options(&format!("{}: {measure} time", job.title()), &stacks.notes.join("; "));
        options.palette_map = Some(&mut colours);
        Ok(flamegraph::from_lines(&mut options, String::from_utf8(folded)?.lines(), out)?)
    })
}

/// Widths are the times after, and colours say how each frame's own time has changed.
pub fn differential_flame_graph(
    diff: &Diff,
    title: &str,
    names: NameFormatter,
    out: &mut dyn Write,
) -> Result<()> {
    let stacks = diff.stacks.pruned(NARROWEST);
    ensure!(
        stacks.node_count() > 1,
        "statistics have no stacks to draw; write a page (.html), or record with --sample-cpu"
    );
    let line = |node| {
        let frames =
            Vec::from_iter(stacks.stack(node).iter().map(|frame| folded_name(&frame.name(names))));
        let time = |side| {
            (*stacks.by_slice().get(&(node, side)).unwrap_or(&0) as f64 / STACK_SCALE).round()
        };
        format!("{} {} {}", frames.join(";"), time(0), time(1))
    };
    let lines = Vec::from_iter((1..stacks.node_count()).map(line));
    let subtitle = format!("{}. Red has grown, and blue has shrunk", changes_heading(diff));
    Ok(flamegraph::from_lines(
        &mut options(title, &subtitle),
        lines.iter().map(String::as_str),
        out,
    )?)
}
