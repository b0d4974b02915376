//! The commands for recorders that go on when this command has ended: `start`, `update`, `snapshot`,
//! `status`, `stop` and `unload`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use ferrotrace_format::Term;

use super::controller::{self, list};
use super::nodes::Nodes;
use super::options::{self, Changeable, Options, Purpose};
use super::session::{self, Loading, Request};

#[derive(clap::Args)]
#[command(mut_arg("name", |name| name.required(true)))]
pub struct Start {
    /// What to trace, as for ferrotrace:start/2: 'shop:request/1 -> return'
    #[arg(required_unless_present_any = options::SUBJECTS)]
    spec: Vec<String>,
    #[command(flatten)]
    nodes: Nodes,
    /// Save the ring on this condition, at most once a minute: abnormal_exit, '{log,error}'. Can be repeated
    #[arg(long, value_name = "CONDITION")]
    snapshot_on: Vec<String>,
    /// Also write every event to this file on the node
    #[arg(long, value_name = "PATH")]
    file: Option<String>,
    /// With --file, whose name needs %i: keep so many files of this size, as in 64MiB,10
    #[arg(long, value_name = "SIZE,N", requires = "file", value_parser = rotation)]
    rotate: Option<Term>,
    /// Replace the node's files that exist
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Update {
    /// The trace's name or number, as status gives it
    trace: String,
    /// What to trace from now on; '' for nothing
    spec: Vec<String>,
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    changes: Changeable,
}

#[derive(clap::Args)]
pub struct Stop {
    /// The trace's name or number, as status gives it [default: the only one that start has left, or the only one]
    trace: Option<String>,
    #[command(flatten)]
    nodes: Nodes,
    /// The folder for the ring and the snapshots
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    output: PathBuf,
}

#[derive(clap::Args)]
pub struct Snapshot {
    /// The trace's name or number, as status gives it [default: the only one with a ring]
    trace: Option<String>,
    #[command(flatten)]
    nodes: Nodes,
    /// The file, or a folder/. Several nodes' files get their names, in place of %n or at the end
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Replace files that exist
    #[arg(long)]
    overwrite: bool,
}

/// With none, the node chooses the only one that fits.
fn trace_name(name: Option<&String>) -> Term {
    let text = |name: &String| Term::Binary(name.trim().trim_start_matches(':').as_bytes().into());
    name.map_or(Term::atom("any"), text)
}

fn rotation(text: &str) -> Result<Term, String> {
    let (size, count) =
        text.split_once(',').ok_or("expected a size and a count, as in 64MiB,10")?;
    let count = count.trim().parse().or(Err("expected a number of files after the comma"))?;
    Ok(Term::Tuple(vec![Term::Integer(options::size(size)?), Term::Integer(count)]))
}

pub fn start(arguments: &Start, out: &mut dyn Write) -> Result<()> {
    let Start { spec, nodes, snapshot_on, file, rotate, overwrite, loading, options } = arguments;
    let own = [
        ("file", file.as_deref().map(list)),
        ("rotate", rotate.clone()),
        ("overwrite", overwrite.then(|| Term::atom("true"))),
        ("snapshot_on", Some(options::texts(snapshot_on))),
    ];
    let pairs = vec![
        ("command", Term::atom("start")),
        ("spec", options::texts(spec)),
        ("options", options::present(options.pairs(Purpose::Leave).into_iter().chain(own))),
    ];
    run(nodes, Request { loading: Some(loading), ..Request::plain(pairs) }, out)
}

pub fn update(Update { trace, spec, nodes, changes }: &Update, out: &mut dyn Write) -> Result<()> {
    let spec = ("spec", (!spec.is_empty()).then(|| options::texts(spec)));
    let changes = options::present(changes.pairs().into_iter().chain([spec]));
    ensure!(
        changes != Term::Map(Vec::new()),
        "nothing to change; give a spec after the trace's name, or --procs, --events, --budget or --max-time"
    );
    let pairs = vec![
        ("command", Term::atom("update")),
        ("trace", trace_name(Some(trace))),
        ("changes", changes),
    ];
    run(nodes, Request::plain(pairs), out)
}

pub fn stop(Stop { trace, nodes, output }: &Stop, out: &mut dyn Write) -> Result<()> {
    let writable = std::fs::create_dir_all(output).and_then(|()| tempfile::tempfile_in(output));
    writable.map_err(|error| anyhow!("cannot write in {}: {}", output.display(), error.kind()))?;
    let pairs = vec![
        ("command", Term::atom("stop")),
        ("trace", trace_name(trace.as_ref())),
        ("folder", controller::path(&std::path::absolute(output)?)),
    ];
    run(nodes, Request::plain(pairs), out)
}

pub fn snapshot(
    Snapshot { trace, nodes, output, overwrite }: &Snapshot,
    out: &mut dyn Write,
) -> Result<()> {
    let pairs = vec![("command", Term::atom("snapshot")), ("trace", trace_name(trace.as_ref()))];
    run(nodes, Request { output: Some((output, *overwrite)), ..Request::plain(pairs) }, out)
}

pub fn status(nodes: &Nodes, out: &mut dyn Write) -> Result<()> {
    plain("status", nodes, out)
}

pub fn unload(nodes: &Nodes, out: &mut dyn Write) -> Result<()> {
    plain("unload", nodes, out)
}

/// A command that needs only the nodes.
fn plain(command: &str, nodes: &Nodes, out: &mut dyn Write) -> Result<()> {
    let pairs = vec![("command", Term::atom(command))];
    run(nodes, Request::plain(pairs), out)
}

fn run(nodes: &Nodes, request: Request, out: &mut dyn Write) -> Result<()> {
    session::run(&nodes.targets()?, request, None, out)?.conclude(out)
}
