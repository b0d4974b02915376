//! The flags of `record` and `start` that are options of `ferrotrace:start/2`.

use std::collections::BTreeMap;

use clap::builder::PossibleValuesParser;
use ferrotrace_analysis::calls::Only;
use ferrotrace_format::{Class, Kind, Term};
use ferrotrace_text::Syntax;

use super::controller::list;
pub use super::procs::Procs;
use crate::flags::secrets::Redaction;
use crate::flags::{choice, time};

/// With any of these flags, a trace has something to record without a spec.
pub const SUBJECTS: [&str; 6] =
    ["events", "sample_memory", "sample_processes", "sample_cpu", "spans", "follow_entry"];
const RING_BYTES: i64 = 16 << 20;
/// As the only one of `--events`, it ends them all.
const NONE: &str = "none";

/// What becomes of a trace's events.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// They are only printed.
    Print,
    /// They go to a file here: as they come, or from a ring at the end.
    Fetch,
    /// They stay in a ring there.
    Leave,
}

/// Those that `update` can change.
#[derive(clap::Args)]
pub struct Changeable {
    /// Events beside the spec's
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(event_classes()))]
    events: Vec<String>,
    #[command(flatten)]
    procs: Procs,
    /// End after this long, such as 30s [default: never]
    #[arg(long, help_heading = "Limits, for each node", value_name = "DURATION", value_parser = milliseconds)]
    max_time: Option<i64>,
    /// The percent of the node's CPU that tracing may take, or infinity [default: 5]
    #[arg(long, help_heading = "Limits, for each node", value_name = "PERCENT", value_parser = percent)]
    budget: Option<f64>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "What to record")]
pub struct Options {
    /// The trace's name, for status, snapshot, update and stop
    #[arg(long, value_name = "NAME", value_parser = name)]
    name: Option<String>,
    /// Record enough to rebuild call stacks, for top, flame and print --tree
    #[arg(long)]
    call_tree: bool,
    #[command(flatten)]
    changeable: Changeable,
    /// Follow what those processes spawn
    #[arg(long)]
    children: bool,
    /// Record a process only while it is inside these functions
    #[arg(long, value_name = "SPEC")]
    within: Vec<String>,
    /// A trigger, as an Erlang term: '#{on => {call, "shop:pay"}, do => resume}'. Can be repeated
    #[arg(long, value_name = "MAP")]
    trigger: Vec<String>,
    /// Record nothing until a trigger resumes the trace
    #[arg(long, requires = "trigger")]
    suspended: bool,
    /// How much of an event to keep [default: full]
    #[arg(long, value_parser = ["full", "minimal", "stats", "count"])]
    detail: Option<String>,
    /// With --detail stats, how often to write them [default: 1s]
    #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
    interval: Option<i64>,
    /// Follow the requests that these calls begin. The spec then records only inside them
    #[arg(long, value_name = "SPEC")]
    pub follow_entry: Vec<String>,
    /// With --follow-entry, end after this many requests
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    max_requests: Option<i64>,
    #[command(flatten)]
    following: Following,
    #[command(flatten)]
    pub redaction: Redaction,
    /// Sample memory this often, such as every 1s
    #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
    sample_memory: Option<i64>,
    /// Sample the leading processes and the schedulers' load this often, such as every 1s
    #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
    sample_processes: Option<i64>,
    /// Sample CPU stacks, this many times a second of each busy scheduler [default: 99]
    #[arg(long, value_name = "HZ", num_args = 0..=1, default_missing_value = "99", value_parser = hertz)]
    sample_cpu: Option<i64>,
    /// Sample processes and memory less often, so that it takes at most this percent of one core while nothing seems wrong
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    sample_budget: Option<f64>,
    /// Count telemetry's spans, such as routes, queries and jobs
    #[arg(long)]
    spans: bool,
    /// Keep only the latest events, in this much of the node's memory [default: none; for start 16MiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub ring: Option<i64>,
    /// Mirror the ring in this file on the node, which outlasts a killed VM
    #[arg(long, value_name = "PATH")]
    ring_file: Option<String>,
    /// How to read message patterns and print terms [default: that of the spec]
    #[arg(long, value_parser = choice::syntax())]
    pub syntax: Option<Syntax>,
    /// End after this many events. With --slower-than or --exceptions, only those that are printed count
    #[arg(long, help_heading = "Limits, for each node", value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    pub max_events: Option<i64>,
    /// End when the file is this big
    #[arg(long, help_heading = "Limits, for each node", value_name = "SIZE", default_value = "256MiB", value_parser = size)]
    max_bytes: i64,
    /// Drop events above this many a second
    #[arg(long, help_heading = "Limits, for each node", value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    max_rate: Option<i64>,
    /// Cut an event's terms at this size [default: 4KiB]
    #[arg(long, help_heading = "Limits, for each node", value_name = "SIZE", value_parser = size)]
    max_term_bytes: Option<i64>,
    /// The memory for events that are on their way to the ring or file [default: 32MiB]
    #[arg(long, help_heading = "Limits, for each node", value_name = "SIZE", value_parser = size)]
    buffer: Option<i64>,
}

#[derive(clap::Args)]
pub struct Following {
    /// Follow at most this many requests a second, or infinity [default: 10; with --slower-than or --exceptions 2000]
    #[arg(long, value_name = "N", value_parser = count_or_infinity)]
    follow_rate: Option<Term>,
    /// Also record these keys of telemetry's metadata: tenant, conn.host
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    telemetry_keys: Vec<String>,
}

impl Following {
    pub fn options(&self) -> [(&'static str, Option<Term>); 2] {
        let key = |name: &str| {
            Term::atom(&String::from_iter(name.trim().trim_start_matches(':').chars().take(255)))
        };
        let path = |path: &String| Term::List(path.split('.').map(key).collect());
        let keys = Term::List(self.telemetry_keys.iter().map(path).collect());
        [
            ("follow_rate", self.follow_rate.clone()),
            ("telemetry_keys", Some(keys).filter(|_| !self.telemetry_keys.is_empty())),
        ]
    }
}

fn event_classes() -> impl Iterator<Item = &'static str> {
    Class::ALL
        .map(Class::name)
        .into_iter()
        .chain([Kind::Telemetry, Kind::Log].map(Kind::name))
        .chain([NONE])
}

fn count_or_infinity(text: &str) -> Result<Term, String> {
    let count = text.trim().parse().ok().filter(|count| (1..1 << 32).contains(count));
    let infinity = || (text.trim() == "infinity").then(|| Term::atom("infinity"));
    count
        .map(Term::Integer)
        .or_else(infinity)
        .ok_or("expected a positive number, or infinity".into())
}

fn name(text: &str) -> Result<String, String> {
    let name = text.trim().trim_start_matches(':');
    let is_name = (1..=100).contains(&name.chars().count()) && !name.contains(['/', '\0']);
    is_name.then(|| name.into()).ok_or("expected a name of up to 100 characters, with no /".into())
}

/// A list of strings.
pub fn texts(all: &[String]) -> Term {
    Term::List(all.iter().map(|text| list(text)).collect())
}

pub fn milliseconds(text: &str) -> Result<i64, String> {
    Some(time::parse_duration(text)? / 1_000_000)
        .filter(|ms| (1..1 << 32).contains(ms))
        .ok_or("expected from 1ms to 49 days".into())
}

pub fn hertz(text: &str) -> Result<i64, String> {
    let number = text
        .trim()
        .to_lowercase()
        .trim_end_matches("hz")
        .trim_end()
        .replace("true", "99")
        .parse()
        .ok();
    let expected =
        "expected from 1 to 1000 samples a second; put a spec before --sample-cpu, or after --";
    number.filter(|number| (1..=1000).contains(number)).ok_or(expected.into())
}

pub fn size(text: &str) -> Result<i64, String> {
    let bytes = parse_size::parse_size(text.trim()).ok().and_then(|bytes| bytes.try_into().ok());
    bytes.ok_or("expected a size, such as 4096 or 64MiB".into())
}

pub fn percent(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    number
        .filter(|number: &f64| *number > 0.0)
        .ok_or("expected a percentage above 0, or infinity".into())
}

/// The option by which a node hands a trace's bytes over as it records: for a file here, and for a listener,
/// which is `print` or `subscriber`.
pub fn stream(has_file: bool, listener: Option<&str>) -> (&'static str, Option<Term>) {
    let destinations =
        Vec::from_iter(has_file.then_some("file").into_iter().chain(listener).map(Term::atom));
    ("stream", (!destinations.is_empty()).then_some(Term::List(destinations)))
}

pub fn budget(percent: f64) -> Term {
    if percent.is_finite() { Term::Float(percent) } else { Term::atom("infinity") }
}

/// What `--slower-than` and `--exceptions` ask for.
pub fn only_of_flags(slower_than: Option<i64>, exceptions: bool) -> Option<Only> {
    slower_than.map(Only::SlowerThan).or(exceptions.then_some(Only::Exceptions))
}

pub fn only(only: Only) -> Term {
    match only {
        Only::SlowerThan(limit) => {
            Term::Tuple(vec![Term::atom("slower_than"), Term::Float(limit as f64 / 1e6)])
        }
        Only::Exceptions => Term::atom("exceptions"),
    }
}

/// A map of the options that have a value. Of one that has two, the later counts.
pub fn present(options: impl IntoIterator<Item = (&'static str, Option<Term>)>) -> Term {
    Term::map(BTreeMap::from_iter(
        options.into_iter().filter_map(|(key, value)| Some((key, value?))),
    ))
}

impl Changeable {
    pub fn pairs(&self) -> [(&'static str, Option<Term>); 4] {
        let events = Term::List(
            self.events
                .iter()
                .filter(|&class| class != NONE)
                .map(|class| Term::atom(class))
                .collect(),
        );
        [
            ("events", (!self.events.is_empty()).then_some(events)),
            ("procs", self.procs.term()),
            ("max_time", self.max_time.map(Term::Integer)),
            ("budget", self.budget.map(budget)),
        ]
    }
}

impl Options {
    pub fn pairs(&self, purpose: Purpose) -> Vec<(&'static str, Option<Term>)> {
        let flag = |on: bool| on.then(|| Term::atom("true"));
        let specs = |given: &[String]| (!given.is_empty()).then(|| texts(given));
        let ring = match purpose {
            Purpose::Print => None,
            Purpose::Fetch => self.ring,
            Purpose::Leave => self.ring.or(Some(RING_BYTES)),
        };
        let options = [
            ("ring", ring.map(Term::Integer)),
            ("ring_file", self.ring_file.as_deref().map(list)),
            ("name", self.name.as_deref().map(Term::atom)),
            ("call_tree", flag(self.call_tree)),
            ("children", flag(self.children)),
            ("suspended", flag(self.suspended)),
            ("within", specs(&self.within)),
            ("triggers", specs(&self.trigger)),
            ("detail", self.detail.as_deref().map(Term::atom)),
            ("follow", specs(&self.follow_entry)),
            ("max_requests", self.max_requests.map(Term::Integer)),
            ("redact", Some(self.redaction.term())),
            ("interval", self.interval.map(Term::Integer)),
            ("sample_memory", self.sample_memory.map(Term::Integer)),
            ("sample_processes", self.sample_processes.map(Term::Integer)),
            ("sample_cpu", self.sample_cpu.map(Term::Integer)),
            ("sample_budget", self.sample_budget.map(budget)),
            ("spans", flag(self.spans)),
            ("syntax", (self.syntax == Some(Syntax::Elixir)).then(|| Term::atom("elixir"))),
            ("max_events", self.max_events.map(Term::Integer)),
            ("max_bytes", Some(Term::Integer(self.max_bytes))),
            ("max_rate", self.max_rate.map(Term::Integer)),
            ("max_term_bytes", self.max_term_bytes.map(Term::Integer)),
            ("buffer", self.buffer.map(Term::Integer)),
        ];
        options.into_iter().chain(self.changeable.pairs()).chain(self.following.options()).collect()
    }
}
