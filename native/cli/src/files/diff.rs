//! `ferrotrace diff`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Error, Result, ensure};
use ferrotrace_analysis::driver::{Scope, Settings};
use ferrotrace_export::pictures::differential_flame_graph;
use ferrotrace_findings::{Case, Evidence};
use ferrotrace_text::Syntax;
use ferrotrace_views::page;
use ferrotrace_views::views::diff::Comparison;
use globset::GlobMatcher;

use crate::flags::secrets::Redaction;
use crate::flags::{choice, filter};
use crate::input::Input;
use crate::output::{Output, has_ending};
use crate::terminal::{write_json, write_lines};

const ROWS: usize = 15;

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
    /// How to write names [default: the traces' language; with --json, erlang]
    #[arg(long, value_parser = choice::syntax())]
    syntax: Option<Syntax>,
    /// Write JSON
    #[arg(long)]
    json: bool,
}

pub fn run(
    Arguments { before, after, per, output, limit, syntax, json }: &Arguments,
    out: &mut dyn Write,
) -> Result<()> {
    ensure!(
        output.as_ref().is_none_or(|path| has_ending(path, "svg") || has_ending(path, "html")),
        "diff writes a flame graph (.svg) or a page (.html)"
    );
    let both = Input::new(vec![before.clone(), after.clone()], *json);
    let file = output.as_ref().map(|path| Output::new(path, &both.files)).transpose()?;
    let read = |path: &PathBuf, syntax| {
        let (input, mut evidence) = (Input::new(vec![path.clone()], *json), Evidence::default());
        let settings = Settings {
            secrets: Redaction::default().names(),
            ..input.settings(Scope::default(), syntax)
        };
        input.read(settings, &mut evidence).map(|driver| (evidence, driver))
    };
    let (earlier, earlier_driver) = read(before, *syntax)?;
    // Functions are compared by name, so both traces have to be in one syntax.
    let (later, later_driver) = read(after, Some(earlier_driver.reading().syntax))?;
    let readings = [earlier_driver.reading(), later_driver.reading()];
    let cases = [
        Case { evidence: &earlier, traces: &readings[0] },
        Case { evidence: &later, traces: &readings[1] },
    ];
    let comparison = Comparison::new(cases, filter::functions(per)).map_err(Error::msg)?;

    if let Some((path, mut file)) = output.as_ref().zip(file) {
        let (Comparison { diff, title, .. }, names) = (&comparison, readings[0].names());
        if has_ending(path, "svg") {
            differential_flame_graph(diff, title, names, &mut file)?;
            file.finish()?;
        } else {
            file.put(&page::diff(&comparison, &readings[0]))?;
        }
    }
    let limit = both.most_rows(*limit, ROWS);
    Ok(if *json {
        write_json(comparison.json(limit), out)
    } else {
        write_lines(&comparison.lines(limit), out)
    }?)
}
