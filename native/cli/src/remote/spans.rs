//! `ferrotrace spans`: the routes, queries and jobs of running nodes, or of traces.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use ferrotrace_format::Term;
use ferrotrace_text::Syntax;
use ferrotrace_views::views::spans::Spans;

use super::controller::scratch_folder;
use super::nodes::Nodes;
use super::options;
use super::session::{self, Loading, Request};
use crate::flags::choice;
use crate::flags::scope::TimeFlags;
use crate::flags::secrets::Redaction;
use crate::input::Input;

const ROWS: usize = 25;

#[derive(clap::Args)]
pub struct Arguments {
    /// Read these traces, and no node
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    nodes: Nodes,
    /// For how long to count on a node
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = options::milliseconds)]
    max_time: i64,
    #[command(flatten)]
    loading: Loading,
    /// How many rows; 0 for all [default: 25, with --json 0]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// How to write names [default: the node's language; with --json, erlang]
    #[arg(long, value_parser = choice::syntax())]
    syntax: Option<Syntax>,
    #[command(flatten)]
    times: TimeFlags,
    #[command(flatten)]
    redaction: Redaction,
}

pub fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let Arguments { files, nodes, max_time, loading, limit, syntax, times, redaction } = arguments;
    let show = |files: &[PathBuf], out: &mut dyn Write| {
        let input = Input::new(files.into(), nodes.json);
        let settings = input.redacting_settings(times.scope(), *syntax, redaction);
        input.show(&Spans { limit: input.most_rows(*limit, ROWS) }, settings, out)
    };
    if !files.is_empty() {
        return show(files, out);
    }
    let options = options::present([
        options::stream(true, None),
        ("spans", Some(Term::atom("true"))),
        ("max_time", Some(Term::Integer(*max_time))),
        ("redact", Some(redaction.term())),
    ]);
    let (targets, scratch) = (nodes.targets()?, scratch_folder()?);
    let request = Request::record(&[], options, loading, Some((scratch.path(), false)));
    let results = session::run(&targets, request, None, out)?;
    if !results.files.is_empty() {
        show(&results.files, out)?;
    }
    results.check()
}
