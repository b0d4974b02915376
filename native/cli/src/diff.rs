//! `ferrotrace diff`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use ferrotrace_format::Function;
use ferrotrace_report::diff::{Diff, Entry, FLAME_SCALE, Row};
use ferrotrace_report::page;
use ferrotrace_views::text::harmless;
use ferrotrace_views::{Spelling, Syntax, filter};
use globset::GlobMatcher;
use inferno::flamegraph::color::{BackgroundColor, Color};
use inferno::flamegraph::{self, Options, TextTruncateDirection};
use serde_json::json;

use crate::choice;
use crate::input::Input;
use crate::output::{Output, has_ending};
use crate::report::survey;
use crate::scope::ScopeFlags;
use crate::secrets::Redaction;

const ROWS: usize = 15;
/// A stack that is narrower than this part of the whole is drawn as part of the one below.
const LEAST: f64 = 0.0005;

#[derive(clap::Args)]
pub struct Arguments {
    /// The trace from before the change
    before: PathBuf,
    /// The trace from after it
    after: PathBuf,
    /// Compare the time for each call of this function, and not for each second: 'shop:request/1'
    #[arg(long, value_name = "GLOB", value_parser = filter::glob)]
    per: Vec<GlobMatcher>,
    /// Also draw a differential flame graph (.svg), or write a page (.html)
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// How many rows; 0 for all [default: 15, with --json 0]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// How to write names [default: erlang; on a terminal, the traces' language]
    #[arg(long, value_parser = choice::syntax())]
    syntax: Option<Syntax>,
    /// Write JSON
    #[arg(long)]
    json: bool,
}

pub fn run(
    Arguments { before, after, per, output, limit, syntax, json }: &Arguments,
    out: &mut impl Write,
) -> Result<()> {
    ensure!(
        output.as_ref().is_none_or(|path| has_ending(path, "svg") || has_ending(path, "html")),
        "diff writes a flame graph (.svg) or a page (.html)"
    );
    let both = Input::new(vec![before.clone(), after.clone()], *json);
    let (syntax, limit) = (both.syntax(*syntax)?, both.most_rows(*limit, ROWS));
    let file = output.as_ref().map(|path| Output::new(path, &both.files)).transpose()?;
    let read = |path: &PathBuf| {
        let input = Input::new(vec![path.clone()], *json).redacting(Redaction::default().names());
        survey(&input, &ScopeFlags::default(), syntax)
    };
    let ((mut earlier, earlier_events), (mut later, later_events)) = (read(before)?, read(after)?);
    let metas = [earlier_events.metas(), later_events.metas()];
    let facts = [earlier.finish(&metas[0]), later.finish(&metas[1])];
    let is_entry = |function: &Function| filter::names(per, function);
    let diff = Diff::new(facts, (!per.is_empty()).then_some(&is_entry as Entry))
        .map_err(|why| anyhow!(why))?;

    let names = [before, after]
        .map(|path| harmless(&path.file_name().unwrap_or_default().to_string_lossy()).into_owned());
    let notes_of = |side: usize| facts[side].notes().into_iter().map(move |note| (side, note));
    let notes = Vec::from_iter(
        (0..2).flat_map(notes_of).map(|(side, note)| format!("in {}: {note}", names[side])),
    );
    if let Some((path, mut file)) = output.as_ref().zip(file) {
        let spelling = Spelling { syntax, node: "" };
        if has_ending(path, "svg") {
            draw(&diff, spelling, format!("From {} to {}", names[0], names[1]), &mut file)?;
        } else {
            file.write_all(page::diff(&diff, [&names[0], &names[1]], &notes, spelling).as_bytes())?;
        }
        file.finish()?;
    }
    let as_json = || {
        let row = |row: &Row| {
            let [before, after] = [row.before, row.after].map(|time| time.round() as i64);
            json!({"name": row.name, "before_ns": before, "after_ns": after, "noise": row.is_noise})
        };
        json!({"measure": diff.measure.name(), "rows": Vec::from_iter(diff.rows.iter().take(limit).map(row)), "notes": notes})
    };
    let as_text = || {
        [
            vec![diff.heading()],
            diff.table(limit),
            notes.iter().map(|note| format!("note: {note}")).collect(),
        ]
        .concat()
    };
    Ok(both.show(as_json, as_text, out)?)
}

/// Widths are the times after, and colours say how each frame's own time has changed.
fn draw(diff: &Diff, spelling: Spelling, title: String, out: &mut impl Write) -> Result<()> {
    let flame = diff.flame.pruned(LEAST);
    ensure!(
        flame.nodes.len() > 1,
        "statistics have no stacks to draw; write a page (.html), or record with --sample-cpu"
    );
    let line = |node: u32| {
        let mut names = Vec::from_iter(
            flame.stack(node).map(|level| harmless(&level.name(spelling)).replace(';', "\\x{3B}")),
        );
        names.reverse();
        let [before, after] = [0, 1].map(|side| {
            (*flame.weights.get(&(node, side)).unwrap_or(&0) as f64 / FLAME_SCALE).round()
        });
        format!("{} {before} {after}", names.join(";"))
    };
    let lines = Vec::from_iter((1..flame.nodes.len() as u32).map(line));
    let mut options = Options::default();
    options.title = title;
    options.subtitle = Some(format!("{}. Red has grown, and blue has shrunk", diff.heading()));
    options.count_name = "ns".into();
    options.bgcolors = Some(BackgroundColor::Flat(Color { r: 255, g: 255, b: 255 }));
    options.text_truncate_direction = TextTruncateDirection::Left;
    Ok(flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)?)
}
