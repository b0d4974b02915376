//! `ferrotrace follow`: follows requests on running nodes, and draws each as one tree.
//!
//! A request can cross nodes, so the trees are drawn from the nodes' files, once those are fetched.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use ferrotrace_analysis::{Caveats, Only};
use ferrotrace_format::Term;
use ferrotrace_views::requests::Named;
use ferrotrace_views::text::{count, duration};
use ferrotrace_views::{CaveatsText, Syntax, Wording, request_json, time};

use super::{Nodes, Request, options};
use crate::input::{Input, warn};
use crate::requests::{self, Found};
use crate::secrets::Redaction;
use crate::terms::TermFlags;
use crate::{choice, print};

#[derive(clap::Args)]
pub struct Arguments {
    /// The calls that begin a request: 'shop:request/1', 'shop:request(#{user := 7})'
    #[arg(required = true, value_name = "SPEC")]
    entry: Vec<String>,
    #[command(flatten)]
    nodes: Nodes,
    /// How many requests to show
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
    /// Also keep the trace in this file, or a folder/
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace files that exist
    #[arg(long)]
    overwrite: bool,
    /// Copy Ferrotrace to nodes that lack it, where it stays until 'ferrotrace unload'
    #[arg(long)]
    load: bool,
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

impl Arguments {
    fn only(&self) -> Option<Only> {
        self.slower_than.map(Only::SlowerThan).or(self.exceptions.then_some(Only::Exceptions))
    }

    fn syntax(&self) -> Syntax {
        self.syntax.unwrap_or(choice::syntax_of(&self.entry))
    }

    fn options(&self) -> Term {
        let own = [
            ("file", Some(Term::atom(options::SPOOL))),
            ("follow", Some(options::texts(&self.entry))),
            ("max_requests", Some(Term::Integer(self.count))),
            ("max_time", Some(Term::Integer(self.max_time))),
            ("only", self.only().map(options::only)),
            ("print", Some(Term::atom("false"))),
            ("events", Some(Term::List(vec![Term::atom("telemetry"), Term::atom("log")]))),
            ("sample_cpu", self.sample_cpu.map(Term::Integer)),
            ("redact", Some(self.redaction.term())),
            ("budget", self.budget.map(options::budget)),
        ];
        options::present(own.into_iter().chain(self.following.options()))
    }

    fn wording<'a>(&self, home: &'a str) -> Wording<'a> {
        let width = self.width.unwrap_or(if self.nodes.json { 0 } else { 72 });
        Wording::new(self.syntax(), home, print::room(width), true)
    }
}

pub fn run(arguments: &Arguments, colour: bool, out: &mut impl Write) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let place = arguments.output.clone().unwrap_or(scratch.path().into());
    let request = Request::record(&arguments.spec, arguments.options(), arguments.load);
    let report = arguments.nodes.run(request, Some((&place, arguments.overwrite)), &mut (), out)?;
    let input = Input::new(report.files(), arguments.nodes.json);
    if !input.files.is_empty() {
        show(arguments, &input, colour, out)?;
    }
    report.check()
}

fn show(arguments: &Arguments, input: &Input, colour: bool, out: &mut impl Write) -> Result<()> {
    let (mut chosen, mut others): (Vec<Named>, Vec<Option<i64>>) = Default::default();
    let mut caveats = Caveats::default();
    let events =
        requests::read(input.open_with_records(false, false)?, arguments.syntax(), |found| {
            match found {
                Found::Request(named, ..) if named.request.passes(arguments.only()) => {
                    chosen.push(*named)
                }
                Found::Request(named, ..) => others.push(named.request.entry().duration()),
                Found::Event(item) => {
                    item.event.record().iter().for_each(|(kind, data)| caveats.note(*kind, data))
                }
            }
            Ok(())
        })?;
    chosen.sort_by_key(|named| named.request.entry().start);
    chosen.truncate(arguments.count as usize);
    let (records, preferences) = (events.records(), arguments.terms.preferences());
    let wording = arguments.wording(events.home()).with_preferences(&preferences);
    if input.json {
        let requests =
            Vec::from_iter(chosen.iter().map(|named| request_json::request(named, wording)));
        writeln!(out, "{:#}", serde_json::json!({"requests": requests}))?;
    } else {
        let layout = print::layout(colour);
        chosen.iter().try_for_each(|named| {
            out.write_all(layout.request(wording.with_records(&records), named).as_bytes())
        })?;
    }
    out.flush()?;
    events.metas().iter().for_each(|meta| caveats.conclude(meta));
    caveats.losses(*wording.writer).iter().for_each(|loss| warn(loss));
    if chosen.is_empty() {
        warn(&why_none(&others));
    }
    Ok(())
}

/// `others` has the durations of the requests that were followed and are not shown.
fn why_none(others: &[Option<i64>]) -> String {
    let Some(slowest) = others.iter().max() else {
        return "no call of the entry function came; check its arguments, or raise --max-time"
            .into();
    };
    let slowest = slowest.map(|took| format!(" (the slowest took {})", duration(took)));
    format!(
        "none of the {} that were followed fits{}; raise --follow-rate or --max-time",
        count(others.len() as u64, "request"),
        slowest.unwrap_or_default()
    )
}
