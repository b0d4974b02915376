//! `ferrotrace dump`: every process of running nodes, grouped by its stack.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use ferrotrace_format::Term;
use ferrotrace_text::Syntax;
use ferrotrace_views::views::dump::Dump;

use super::controller::scratch_folder;
use super::options;
use super::outside::Plan;
use super::sampling::Reach;
use super::session::{Loading, Request};
use crate::flags::choice;
use crate::flags::scope::TimeFlags;
use crate::flags::secrets::Redaction;
use crate::input::Input;

/// Only a CPU sample shows the stack of a process that is on a scheduler.
const FROM_OUTSIDE: Plan =
    Plan { hertz: 99, interval: None, max_time: Some(Duration::from_millis(100)) };

#[derive(clap::Args)]
pub struct Arguments {
    /// Read the last sample of these traces, and no node
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    loading: Loading,
    /// How many groups; 0 for all
    #[arg(short = 'n', long, value_name = "N", default_value = "0")]
    limit: usize,
    /// How to write names [default: the node's language; with --json, erlang]
    #[arg(long, value_parser = choice::syntax())]
    syntax: Option<Syntax>,
    #[command(flatten)]
    times: TimeFlags,
    #[command(flatten)]
    redaction: Redaction,
}

pub fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let Arguments { files, reach, loading, limit, syntax, times, redaction } = arguments;
    let show = |files: &[PathBuf], out: &mut dyn Write| {
        let input = Input::new(files.into(), reach.nodes.json);
        let settings = input.redacting_settings(times.scope(), *syntax, redaction);
        input.show(&Dump { limit: input.most_rows(Some(*limit), 0) }, settings, out)
    };
    if !files.is_empty() {
        return show(files, out);
    }
    let options =
        options::present([options::stream(true, None), ("redact", Some(redaction.term()))]);
    let scratch = scratch_folder()?;
    let mut request = Request::record(&[], options, loading, Some((scratch.path(), false)));
    request.pairs.push(("preset", Term::atom("dump")));
    let results = reach.record(request, FROM_OUTSIDE, out)?;
    if !results.files.is_empty() {
        show(&results.files, out)?;
    }
    results.check()
}
