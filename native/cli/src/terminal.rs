//! What the command writes for its user: results on standard output, and all else on standard error.

use std::io::{self, ErrorKind, Write};

use anyhow::Result;
use ferrotrace_analysis::driver::DriverError;
use ferrotrace_text::escape_controls;
use ferrotrace_views::events::{Layout, Painter};
use ferrotrace_views::json;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

pub fn warn(text: &str) {
    let _ = writeln!(io::stderr(), "ferrotrace: {}", escape_controls(text));
}

pub fn write_lines(lines: &[String], out: &mut dyn Write) -> io::Result<()> {
    lines.iter().try_for_each(|line| writeln!(out, "{}", escape_controls(line)))
}

pub fn write_json(value: impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{:#}", json::to_value(value))
}

/// Whoever was reading the output has had enough, as `head` does.
pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let cause = match error.downcast_ref() {
        Some(DriverError::Output(cause)) => Some(cause),
        _ => error.downcast_ref(),
    };
    cause.is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe)
}

/// For standard output.
pub fn layout() -> Layout<'static> {
    let colour = anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
    Layout::local(Painter { colour, unicode: true })
}

/// It shows only on a terminal, and goes when it is dropped.
pub fn progress_bar(bytes: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    Ok(ProgressBar::new(bytes).with_style(style).with_finish(ProgressFinish::AndClear))
}
