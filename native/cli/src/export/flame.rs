//! A flame graph, as an SVG that zooms and searches in a browser.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;

use anyhow::Result;
use ferrotrace_views::family::{family, is_standard};
use ferrotrace_views::stacks::Level;
use ferrotrace_views::text::harmless;
use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{self, Options, TextTruncateDirection};

use super::stacks::Stacks;
use super::{Job, Written};

/// A frame that is narrower than this part of the whole is drawn as part of the one below.
const LEAST: f64 = 0.0005;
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
fn colour(level: &Level) -> Color {
    let base = match &level.module {
        Some(module) if is_standard(module) => [235, 220, 175],
        Some(module) => APPLICATIONS[hash(family(module)) % APPLICATIONS.len()],
        None if level.name.starts_with("[waiting") => [160, 200, 240],
        None => [205, 205, 205],
    };
    let [r, g, b] = base.map(|part| part - (hash(&level.name) % 20) as u8);
    Color { r, g, b }
}

pub fn write(job: &Job, out: &mut impl Write) -> Result<Written> {
    let (stacks, mut folded, mut colours) =
        (Stacks::read(job, true)?, Vec::new(), PaletteMap::default());
    stacks.view().fold(LEAST, &mut folded, |name, level| {
        if colours.get(name).is_none() {
            colours.insert(name, colour(level));
        }
    })?;
    let measure = match (stacks.is_sampled, job.running) {
        (true, _) => "CPU",
        (false, true) => "running",
        (false, false) => "wall",
    };
    let mut options = Options::default();
    options.title = format!("{}: {measure} time", job.title());
    options.subtitle = Some(harmless(&stacks.view().notes().join("; ")).into_owned())
        .filter(|notes| !notes.is_empty());
    options.count_name = "ns".into();
    options.bgcolors = Some(BackgroundColor::Flat(Color { r: 255, g: 255, b: 255 }));
    options.uicolor = Color { r: 40, g: 40, b: 40 };
    options.deterministic = true;
    // The function's name is at the end of a label.
    options.text_truncate_direction = TextTruncateDirection::Left;
    options.palette_map = Some(&mut colours);
    flamegraph::from_lines(&mut options, String::from_utf8(folded)?.lines(), out)?;
    Ok(stacks.written())
}
