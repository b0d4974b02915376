//! `ferrotrace report`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ferrotrace_findings::Case;
use ferrotrace_text::Syntax;
use ferrotrace_views::page;
use ferrotrace_views::views::report::Report;

use crate::flags::check::Check;
use crate::flags::choice;
use crate::flags::scope::TimeFlags;
use crate::flags::secrets::Redaction;
use crate::input::Input;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// Also write a page to share, which opens offline
    #[arg(short, long, value_name = "FILE.html")]
    output: Option<PathBuf>,
    /// How to write names and terms [default: the trace's language; with --json, erlang]
    #[arg(long, value_parser = choice::syntax())]
    syntax: Option<Syntax>,
    #[command(flatten)]
    times: TimeFlags,
    #[command(flatten)]
    redaction: Redaction,
    #[command(flatten)]
    check: Check,
}

pub fn run(
    Arguments { input, output, syntax, times, redaction, check }: &Arguments,
    out: &mut dyn Write,
) -> Result<()> {
    let file = output.as_ref().map(|path| Output::new(path, &input.files)).transpose()?;
    let mut settings = input.redacting_settings(times.scope(), *syntax, redaction);
    if file.is_some() {
        // A page is for people, wherever the text goes.
        settings.syntax = *syntax;
    }
    let view = Report { page: output.as_ref().map(|path| path.to_string_lossy().into()) };
    let (evidence, driver) = input.read_view(&view, settings)?;
    let case = Case { evidence: &evidence, traces: &driver.reading() };
    if let Some(file) = file {
        file.put(&page::report(case))?;
    }
    if output.as_deref() == Some(Path::new("-")) {
        input.conclude(&driver)?;
    } else {
        input.write_view(&view, &evidence, &driver, out)?;
    }
    check.judge(case)
}
