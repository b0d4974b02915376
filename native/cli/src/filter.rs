//! Which events `print` shows. Gaps and triggers are shown whichever process or function is asked for.

use ferrotrace_format::{Function, Kind};
use globset::{Glob, GlobMatcher};
use regex::Regex;

use crate::input::Item;
use crate::scope::Scope;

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
const RECORDS: [&str; 7] = ["gap", "mark", "trigger", "stack", "muted", "reloaded", "memory"];

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    #[command(flatten)]
    pub scope: Scope,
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
}

pub fn glob(text: &str) -> Result<GlobMatcher, globset::Error> {
    Ok(Glob::new(text.trim())?.compile_matcher())
}

fn tag(text: &str) -> Result<String, String> {
    let known =
        Kind::ALL.map(Kind::name).into_iter().chain(CLASSES.map(|(name, _)| name)).chain(RECORDS);
    let name = text.trim().trim_matches(['\'', ':']);
    let refusal = || format!("the tags are {}", Vec::from_iter(known.clone()).join(", "));
    known.clone().find(|&tag| tag == name).map(String::from).ok_or_else(refusal)
}

/// A glob can be for the module, the function, or that with its arity, in either spelling.
pub fn names(globs: &[GlobMatcher], function: &Function) -> bool {
    let Function { module, name, arity } = function;
    let elixir = module.strip_prefix("Elixir.").map_or_else(|| format!(":{module}"), String::from);
    [(&**module, ':'), (&elixir, '.')].into_iter().any(|(module, mark)| {
        let spellings = [
            module.into(),
            format!("{module}{mark}{name}"),
            format!("{module}{mark}{name}/{arity}"),
        ];
        spellings.iter().any(|spelling| globs.iter().any(|glob| glob.is_match(spelling)))
    })
}

impl Filter {
    /// Whether it leaves out events for what they are, which a tree has no way to do.
    pub fn is_by_event(&self) -> bool {
        !self.event.is_empty() || !self.exclude.is_empty()
    }

    /// Everything but the text, which is dear to make.
    pub fn admits(&self, item: &Item) -> bool {
        let (event, record) = (&item.event, item.event.record());
        let record = record.as_ref().map(|(kind, _)| &**kind);
        let is_tag = |tag: &String| {
            let class =
                CLASSES.iter().any(|(name, kinds)| name == tag && kinds.contains(&event.kind));
            class || tag == event.kind.name() || Some(&**tag) == record
        };
        !self.scope.is_early(item)
            && (self.event.is_empty() || self.event.iter().any(is_tag))
            && (matches!(record, Some("gap" | "muted" | "trigger"))
                || self.scope.has_process(item)
                    && (self.only.is_empty()
                        || event.function().is_some_and(|function| names(&self.only, function))))
    }

    pub fn admits_text(&self, text: impl FnOnce() -> String) -> bool {
        self.matching.is_empty() && self.exclude.is_empty() || {
            let text = text();
            let any = |patterns: &[Regex]| patterns.iter().any(|pattern| pattern.is_match(&text));
            (self.matching.is_empty() || any(&self.matching)) && !any(&self.exclude)
        }
    }
}
