//! Which events `print` shows. Gaps and triggers are shown whichever process or function is asked for.

use ferrotrace_format::{Function, Kind};
use globset::{Glob, GlobMatcher};
use regex::Regex;

use crate::input::Item;
use crate::syntax::{Syntax, Writer};
use crate::time::Moment;

/// The `events` option's names for several tags, where a tag does not have the name itself.
const CLASSES: [(&str, &[Kind]); 5] = {
    use Kind::*;
    [
        ("return", &[ReturnFrom, ExceptionFrom]),
        (
            "procs",
            &[
                Spawn,
                Spawned,
                Exit,
                Link,
                Unlink,
                GettingLinked,
                GettingUnlinked,
                Register,
                Unregister,
            ],
        ),
        ("running", &[In, Out, InExiting, OutExiting, OutExited]),
        ("gc", &[GcMinorStart, GcMinorEnd, GcMajorStart, GcMajorEnd, GcMaxHeapSize]),
        ("ports", &[Open, Closed]),
    ]
};
const RECORDS: [&str; 6] = ["gap", "mark", "trigger", "stack", "muted", "reloaded"];

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Only these processes or ports: <0.89.0>, 0.89.0, or a registered name
    #[arg(long, value_delimiter = ',', value_parser = process)]
    pid: Vec<String>,
    /// Only events of these functions: shop, 'shop:pri*', 'MyApp.Repo.get/2'
    #[arg(long, value_name = "GLOB", value_parser = glob)]
    only: Vec<GlobMatcher>,
    /// Only these tags (call, send, exit, mark, …) or classes (return, procs, running, gc, ports)
    #[arg(long, value_name = "TAG", value_delimiter = ',', value_parser = tag)]
    event: Vec<String>,
    /// Only events whose whole text matches one of these
    #[arg(long = "match", value_name = "REGEX")]
    matching: Vec<Regex>,
    /// No events whose whole text matches
    #[arg(long, value_name = "REGEX")]
    exclude: Vec<Regex>,
    /// From this offset from the start (1.5s), time of day (10:49:35) or RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = Moment::parse)]
    since: Option<Moment>,
    /// Up to this offset or time
    #[arg(long, value_name = "TIME", value_parser = Moment::parse)]
    until: Option<Moment>,
}

fn process(text: &str) -> Result<String, String> {
    let bare =
        text.trim().trim_start_matches("#PID").trim_start_matches(':').trim_start_matches('<');
    Ok(bare.strip_suffix('>').filter(|_| !bare.starts_with('#')).unwrap_or(bare).into())
}

fn glob(text: &str) -> Result<GlobMatcher, globset::Error> {
    Ok(Glob::new(text.trim())?.compile_matcher())
}

fn tag(text: &str) -> Result<String, String> {
    let known =
        Kind::ALL.map(Kind::name).into_iter().chain(CLASSES.map(|(name, _)| name)).chain(RECORDS);
    let name = text.trim().trim_matches(['\'', ':']);
    let refusal = || format!("the tags are {}", Vec::from_iter(known.clone()).join(", "));
    known.clone().find(|&tag| tag == name).map(String::from).ok_or_else(refusal)
}

impl Filter {
    /// Whether no later event can be shown.
    pub fn is_past(&self, item: &Item) -> bool {
        self.until.is_some_and(|until| item.wall_time() > until.wall_time(item.start))
    }

    /// Everything but the text, which is dear to make.
    pub fn admits(&self, item: &Item, writer: Writer) -> bool {
        let event = &item.event;
        if self.since.is_some_and(|since| item.wall_time() < since.wall_time(item.start)) {
            return false;
        }
        let label = || event.parts().ok()?.label;
        let record = (event.kind == Kind::Record).then(label).flatten();
        let record = record.as_ref().and_then(|label| label.as_atom());
        let is_tag = |tag: &String| {
            let class =
                CLASSES.iter().any(|(name, kinds)| name == tag && kinds.contains(&event.kind));
            class || tag == event.kind.name() || Some(&**tag) == record
        };
        let is_process = |wanted: &String| {
            event.tracee.is_some_and(|tracee| {
                let name = item
                    .meta
                    .process(tracee, "name")
                    .map(|name| name.trim_start_matches("Elixir."));
                name == Some(wanted.trim_start_matches("Elixir."))
                    || process(&Writer { syntax: Syntax::Erlang, ..writer }.id(tracee)).as_ref()
                        == Ok(wanted)
            })
        };
        (self.event.is_empty() || self.event.iter().any(is_tag))
            && (matches!(record, Some("gap" | "muted" | "trigger"))
                || ((self.pid.is_empty() || self.pid.iter().any(is_process))
                    && (self.only.is_empty()
                        || event.function().is_some_and(|function| self.names(function)))))
    }

    /// A glob can be for the module, the function, or that with its arity, in either spelling.
    fn names(&self, function: &Function) -> bool {
        let Function { module, name, arity } = function;
        let elixir =
            module.strip_prefix("Elixir.").map_or_else(|| format!(":{module}"), String::from);
        [(&**module, ':'), (&elixir, '.')].into_iter().any(|(module, mark)| {
            let spellings = [
                module.into(),
                format!("{module}{mark}{name}"),
                format!("{module}{mark}{name}/{arity}"),
            ];
            spellings.iter().any(|spelling| self.only.iter().any(|glob| glob.is_match(spelling)))
        })
    }

    pub fn admits_text(&self, text: impl FnOnce() -> String) -> bool {
        self.matching.is_empty() && self.exclude.is_empty() || {
            let text = text();
            let any = |patterns: &[Regex]| patterns.iter().any(|pattern| pattern.is_match(&text));
            (self.matching.is_empty() || any(&self.matching)) && !any(&self.exclude)
        }
    }
}
