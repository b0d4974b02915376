//! `ferrotrace follow`: follows requests on running nodes, and draws each as one tree.
//!
//! A request can cross nodes, so the trees are drawn from the nodes' files, once those are whole.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use ferrotrace_analysis::calls::Only;
use ferrotrace_analysis::driver::Scope;
use ferrotrace_analysis::requests::{NamedRequest, Requests};
use ferrotrace_format::Term;
use ferrotrace_text::units::{count, duration};
use ferrotrace_text::{EventFormatter, Syntax};
use ferrotrace_views::events::request_json;
use ferrotrace_views::notes;
use serde::Serialize;

use super::controller::scratch_folder;
use super::nodes::Nodes;
use super::options;
use super::session::{self, Loading, Request};
use crate::flags::secrets::Redaction;
use crate::flags::terms::{self, TermFlags};
use crate::flags::{choice, time};
use crate::input::Input;
use crate::terminal::{self, warn, write_json};

#[derive(clap::Args)]
pub struct Arguments {
    /// The calls that begin a request: 'shop:request/1', 'shop:request(#{user := 7})'
    #[arg(required = true, value_name = "SPEC")]
    entry: Vec<String>,
    #[command(flatten)]
    nodes: Nodes,
    /// How many requests to wait for and show
    #[arg(short = 'n', long, value_name = "N", default_value = "5", value_parser = clap::value_parser!(i64).range(1..1 << 32))]
    count: i64,
    /// Only requests that took longer than this (100ms)
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration)]
    slower_than: Option<i64>,
    /// Only requests whose entry call raised
    #[arg(long, conflicts_with = "slower_than")]
    exceptions: bool,
    /// Also show these calls, where they happen inside a request. Can be repeated
    #[arg(long)]
    spec: Vec<String>,
    #[command(flatten)]
    procs: options::Procs,
    /// Also begin requests in what those processes have spawned
    #[arg(long)]
    children: bool,
    /// Also keep the trace in this file, or a folder/
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace files that exist
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    loading: Loading,
    /// End after this long, however few requests there were
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = options::milliseconds)]
    max_time: i64,
    #[command(flatten)]
    following: options::Following,
    /// Also show CPU samples, this many a second of each busy scheduler [default: 99]
    #[arg(long, value_name = "HZ", num_args = 0..=1, default_missing_value = "99", value_parser = options::hertz)]
    sample_cpu: Option<i64>,
    #[command(flatten)]
    redaction: Redaction,
    /// The percent of the node's CPU that following may take, or infinity [default: 5]
    #[arg(long, value_name = "PERCENT", value_parser = options::percent)]
    budget: Option<f64>,
    /// How to write terms [default: that of the entry function]
    #[arg(long, value_parser = choice::syntax())]
    syntax: Option<Syntax>,
    /// Shorten a row's terms to about this many characters; 0 for never [default: 72; with --json 0]
    #[arg(long, value_name = "N")]
    width: Option<usize>,
    #[command(flatten)]
    terms: TermFlags,
}

#[derive(Serialize)]
struct FollowJson<R> {
    requests: Vec<R>,
}

impl Arguments {
    fn only(&self) -> Option<Only> {
        options::only_of_flags(self.slower_than, self.exceptions)
    }

    fn syntax(&self) -> Syntax {
        self.syntax.unwrap_or(choice::syntax_of(&self.entry))
    }

    fn options(&self) -> Term {
        let own = [
            options::stream(true, None),
            ("follow", Some(options::texts(&self.entry))),
            ("max_requests", Some(Term::Integer(self.count))),
            ("max_time", Some(Term::Integer(self.max_time))),
            ("only", self.only().map(options::only)),
            ("print", Some(Term::atom("false"))),
            ("events", Some(Term::List(vec![Term::atom("telemetry"), Term::atom("log")]))),
            ("sample_cpu", self.sample_cpu.map(Term::Integer)),
            ("procs", self.procs.term()),
            ("children", self.children.then(|| Term::atom("true"))),
            ("redact", Some(self.redaction.term())),
            ("budget", self.budget.map(options::budget)),
        ];
        options::present(own.into_iter().chain(self.following.options()))
    }

    fn formatter<'a>(&self, home: &'a str) -> EventFormatter<'a> {
        let width = self.width.unwrap_or(if self.nodes.json { 0 } else { 72 });
        EventFormatter::new(self.syntax(), home, terms::room(width), true)
    }
}

pub fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let (targets, scratch) = (arguments.nodes.targets()?, scratch_folder()?);
    let output = (arguments.output.as_deref().unwrap_or(scratch.path()), arguments.overwrite);
    let request =
        Request::record(&arguments.spec, arguments.options(), &arguments.loading, Some(output));
    let results = session::run(&targets, request, None, out)?;
    let input = Input::new(results.files.clone(), arguments.nodes.json);
    if !input.files.is_empty() {
        show(arguments, &input, out)?;
    }
    results.check()
}

fn show(arguments: &Arguments, input: &Input, out: &mut dyn Write) -> Result<()> {
    let mut requests = Requests::default();
    let driver =
        input.read(input.settings(Scope::default(), Some(arguments.syntax())), &mut requests)?;
    let (reading, passes) =
        (driver.reading(), |named: &NamedRequest| named.request.passes(arguments.only()));
    let (mut chosen, others): (Vec<_>, Vec<_>) = requests.ready.into_iter().partition(passes);
    chosen.sort_by_key(|named| named.request.entry().start);
    chosen.truncate(arguments.count as usize);
    let (records, preferences) = (reading.record_definitions(), arguments.terms.preferences());
    let formatter = arguments.formatter(reading.home).with_preferences(&preferences);
    if input.json {
        let requests = chosen.iter().map(|named| request_json(named, formatter)).collect();
        write_json(FollowJson { requests }, out)?;
    } else {
        let layout = terminal::layout();
        chosen.iter().try_for_each(|named| {
            out.write_all(layout.request(formatter.with_records(&records), named).as_bytes())
        })?;
    }
    out.flush()?;
    notes::losses(&reading).iter().for_each(|loss| warn(loss));
    if chosen.is_empty() {
        warn(&why_none(&others));
    }
    Ok(())
}

/// `others` are the requests that were followed and are not shown.
fn why_none(others: &[NamedRequest]) -> String {
    let Some(slowest) = others.iter().map(|named| named.request.entry().duration()).max() else {
        return "no call of the entry function came; check its arguments, or raise --max-time"
            .into();
    };
    let slowest = slowest.map(|took| format!(" (the slowest took {})", duration(took)));
    format!(
        "none of the {} that were followed fits{}; raise --max-time, --follow-rate or --budget",
        count(others.len() as u64, "request"),
        slowest.unwrap_or_default()
    )
}
