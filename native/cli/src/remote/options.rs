//! The flags of `record` that are options of `ferrotrace:start/2`.

use clap::builder::PossibleValuesParser;
use ferrotrace_format::{Class, Kind, Term};
use ferrotrace_views::{Syntax, time};

use super::controller::{list, map};
use crate::choice;

#[derive(clap::Args)]
#[command(next_help_heading = "What to record")]
pub struct Options {
    /// Print events as they happen
    #[arg(long, conflicts_with = "json")]
    print: bool,
    /// Record enough to rebuild call stacks, for top, flame and print --tree
    #[arg(long)]
    call_tree: bool,
    /// Events beside the spec's
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(event_classes()))]
    events: Vec<String>,
    /// Only the processes with these registered names; or new, or existing
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = name)]
    procs: Vec<String>,
    /// Follow what those processes spawn
    #[arg(long)]
    children: bool,
    /// How much of an event to keep [default: full]
    #[arg(long, value_parser = ["full", "minimal", "stats", "count"])]
    detail: Option<String>,
    /// With --detail stats, how often to write them [default: 1s]
    #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
    interval: Option<i64>,
    /// Follow the requests that these calls begin. The spec then records only inside them
    #[arg(long, value_name = "SPEC")]
    follow_entry: Vec<String>,
    /// With --follow-entry, end after this many requests
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    max_requests: Option<i64>,
    #[command(flatten)]
    following: Following,
    #[command(flatten)]
    redaction: Redaction,
    /// Sample memory this often (1s)
    #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
    sample_memory: Option<i64>,
    /// Sample the leading processes and the schedulers' load this often (1s)
    #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
    sample_processes: Option<i64>,
    /// Sample CPU stacks, this many times a second of each busy scheduler [default: 99]
    #[arg(long, value_name = "HZ", num_args = 0..=1, default_missing_value = "99", value_parser = hertz)]
    sample_cpu: Option<i64>,
    /// Keep only the latest events, in this much of the node's memory (16MiB), and not in a file there
    #[arg(long, value_name = "SIZE", value_parser = size)]
    ring: Option<i64>,
    /// How to read message patterns and print terms
    #[arg(long, default_value = "erlang", value_parser = choice::syntax())]
    syntax: Syntax,
    /// End after this long (30s)
    #[arg(long, help_heading = "Limits, for each node", value_name = "DURATION", value_parser = milliseconds)]
    max_time: Option<i64>,
    /// End after this many events
    #[arg(long, help_heading = "Limits, for each node", value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    max_events: Option<i64>,
    /// End when the file is this big
    #[arg(long, help_heading = "Limits, for each node", value_name = "SIZE", default_value = "256MiB", value_parser = size)]
    max_bytes: i64,
    /// Drop events above this many a second
    #[arg(long, help_heading = "Limits, for each node", value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    max_rate: Option<i64>,
    /// Cut an event's terms at this size [default: 4KiB]
    #[arg(long, help_heading = "Limits, for each node", value_name = "SIZE", value_parser = size)]
    max_term_bytes: Option<i64>,
    /// The percent of the node's CPU that tracing may take, or infinity [default: 5]
    #[arg(long, help_heading = "Limits, for each node", value_name = "PERCENT", value_parser = percent)]
    budget: Option<f64>,
}

#[derive(clap::Args)]
pub struct Following {
    /// Follow at most this many requests a second, or infinity [default: 10]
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

#[derive(clap::Args)]
pub struct Redaction {
    /// Never record the values under these keys
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    redact: Vec<String>,
    /// Nor those under the usual keys of secrets, such as password. The default when following
    #[arg(long)]
    redact_common: bool,
    /// Record the values under those too
    #[arg(long, conflicts_with = "redact_common")]
    no_redact: bool,
}

impl Redaction {
    /// The option `redact`.
    pub fn term(&self, is_common_by_default: bool) -> Term {
        let keys = secrets(&self.redact);
        if self.redact_common || is_common_by_default && !self.no_redact {
            Term::Tuple(vec![Term::atom("common"), keys])
        } else {
            keys
        }
    }
}

fn event_classes() -> impl Iterator<Item = &'static str> {
    Class::ALL.map(Class::name).into_iter().chain([Kind::Telemetry, Kind::Log].map(Kind::name))
}

fn count_or_infinity(text: &str) -> Result<Term, String> {
    let count = text.trim().parse().ok().filter(|count| (1..1 << 32).contains(count));
    let infinity = || (text.trim() == "infinity").then(|| Term::atom("infinity"));
    count
        .map(Term::Integer)
        .or_else(infinity)
        .ok_or("expected a positive number, or infinity".into())
}

pub fn specs(texts: &[String]) -> Term {
    Term::List(texts.iter().map(|rules| list(rules)).collect())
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

fn size(text: &str) -> Result<i64, String> {
    let bytes = parse_size::parse_size(text.trim()).ok().and_then(|bytes| bytes.try_into().ok());
    bytes.ok_or("expected a size, such as 4096 or 64MiB".into())
}

pub fn percent(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    number
        .filter(|number: &f64| *number > 0.0)
        .ok_or("expected a percentage above 0, or infinity".into())
}

/// `MyApp.Repo` is an Elixir alias, and `:name` or `'Name'` an atom as it stands.
pub fn name(text: &str) -> Result<String, String> {
    let text = text.trim();
    let is_alias =
        text.starts_with(|first: char| first.is_ascii_uppercase()) && !text.starts_with("Elixir.");
    let name =
        if is_alias { format!("Elixir.{text}") } else { text.trim_matches([':', '\'']).into() };
    Some(name)
        .filter(|name| (1..=255).contains(&name.chars().count()))
        .ok_or("expected a registered name".into())
}

/// As the option `file`: a temporary one on the node, which is fetched at the end.
pub const SPOOL: &str = "ferrotrace_spool";

fn atoms(names: &[String]) -> Term {
    Term::List(names.iter().map(|name| Term::atom(name)).collect())
}

pub fn procs(names: &[String]) -> Option<Term> {
    match names {
        [] => None,
        [group] if matches!(&**group, "all" | "new" | "existing") => Some(Term::atom(group)),
        names => Some(atoms(names)),
    }
}

pub fn secrets(keys: &[String]) -> Term {
    Term::List(
        keys.iter()
            .map(|key| Term::Binary(key.trim().trim_start_matches(':').as_bytes().into()))
            .collect(),
    )
}

pub fn budget(percent: f64) -> Term {
    if percent.is_finite() { Term::Float(percent) } else { Term::atom("infinity") }
}

/// A map of the options that have a value.
pub fn present(options: impl IntoIterator<Item = (&'static str, Option<Term>)>) -> Term {
    map(options.into_iter().filter_map(|(key, value)| Some((key, value?))))
}

impl Options {
    /// With `keeps`, the events are kept on the node until they are fetched.
    pub fn term(&self, keeps: bool) -> Term {
        let flag = |on: bool| on.then(|| Term::atom("true"));
        let is_following = !self.follow_entry.is_empty();
        let options = [
            ("file", (keeps && self.ring.is_none()).then(|| Term::atom(SPOOL))),
            ("ring", self.ring.filter(|_| keeps).map(Term::Integer)),
            ("print", flag(self.print)),
            ("call_tree", flag(self.call_tree)),
            ("children", flag(self.children)),
            ("events", Some(atoms(&self.events))),
            ("procs", procs(&self.procs)),
            ("detail", self.detail.as_deref().map(Term::atom)),
            ("follow", is_following.then(|| specs(&self.follow_entry))),
            ("max_requests", self.max_requests.map(Term::Integer)),
            ("redact", Some(self.redaction.term(is_following))),
            ("interval", self.interval.map(Term::Integer)),
            ("sample_memory", self.sample_memory.map(Term::Integer)),
            ("sample_processes", self.sample_processes.map(Term::Integer)),
            ("sample_cpu", self.sample_cpu.map(Term::Integer)),
            ("syntax", (self.syntax == Syntax::Elixir).then(|| Term::atom("elixir"))),
            ("max_time", self.max_time.map(Term::Integer)),
            ("max_events", self.max_events.map(Term::Integer)),
            ("max_bytes", Some(Term::Integer(self.max_bytes))),
            ("max_rate", self.max_rate.map(Term::Integer)),
            ("max_term_bytes", self.max_term_bytes.map(Term::Integer)),
            ("budget", self.budget.map(budget)),
        ];
        present(options.into_iter().chain(self.following.options()))
    }
}
