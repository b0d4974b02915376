//! Which events a view shows. Gaps and triggers are shown whichever process or function is asked for.

use ferrotrace_analysis::driver::{Item, Traces};
use ferrotrace_analysis::requests::NamedRequest;
use ferrotrace_format::{Class, Kind, RecordKind};
use regex::{Regex, RegexBuilder};

use super::entry::called_in;
use crate::view::FunctionFilter;

/// Compiling a pattern recurses once for each level of it, and a dirty scheduler has a small stack.
const MAX_NESTING: u32 = 50;

/// A name for some events.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Tag {
    Kind(Kind),
    /// A result or an exception.
    Return,
    Class(Class),
    Record(RecordKind),
}

impl Tag {
    /// `send` and `receive` are both a kind and a class. The kind comes first.
    fn all() -> impl Iterator<Item = (&'static str, Tag)> {
        let classes =
            Class::ALL.into_iter().filter(|class| Kind::from_name(class.name()).is_none());
        (Kind::ALL.map(|kind| (kind.name(), Tag::Kind(kind))).into_iter())
            .chain([("return", Tag::Return)])
            .chain(classes.map(|class| (class.name(), Tag::Class(class))))
            .chain(RecordKind::ALL.map(|kind| (kind.name(), Tag::Record(kind))))
    }

    /// Reads a tag, also as Erlang or Elixir writes the atom.
    pub fn parse(text: &str) -> Result<Self, String> {
        let name = text.trim().trim_matches(['\'', ':']);
        Self::all().find(|(known, _)| *known == name).map(|(_, tag)| tag).ok_or_else(|| {
            format!("the tags are {}", Vec::from_iter(Self::all().map(|(name, _)| name)).join(", "))
        })
    }

    fn covers(self, Item { event, record, .. }: &Item) -> bool {
        match self {
            Tag::Kind(kind) => event.kind == kind,
            Tag::Return => matches!(event.kind, Kind::ReturnFrom | Kind::ExceptionFrom),
            Tag::Class(class) => class.kinds().contains(&event.kind),
            Tag::Record(kind) => record.is_some_and(|record| record.kind() == kind),
        }
    }
}

/// What narrows the driver's scope further. An empty list leaves nothing out.
#[derive(Default, Clone)]
pub struct Filter {
    /// Only events of these functions.
    pub functions: Option<FunctionFilter>,
    /// Only events with one of these tags.
    pub tags: Vec<Tag>,
    /// Only events whose whole text matches one of these.
    pub matching: Vec<Regex>,
    /// No events whose whole text matches one of these.
    pub exclude: Vec<Regex>,
}

/// Reads a regular expression.
pub fn pattern(text: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(text).nest_limit(MAX_NESTING).build()
}

impl Filter {
    /// Whether it leaves out events for what they are, which a tree has no way to do.
    pub fn is_by_event(&self) -> bool {
        !self.tags.is_empty() || !self.exclude.is_empty()
    }

    /// Whether it goes by more than processes and time.
    pub fn is_by_content(&self) -> bool {
        self.is_by_event() || self.functions.is_some() || !self.matching.is_empty()
    }

    /// Whether the event is shown. Its text is dear to make, and so is asked for only if needed.
    pub fn admits(&self, item: &Item, text: impl FnOnce() -> String) -> bool {
        item.traces.times.contains(&item.wall_time())
            && (self.tags.is_empty() || self.tags.iter().any(|tag| tag.covers(item)))
            && (item.is_context() || self.admits_subject(item))
            && self.admits_text(text)
    }

    /// A request is shown whole if it is in the scope, and has one of the functions.
    pub(super) fn admits_request(
        &self,
        named: &NamedRequest,
        traces: &Traces,
        text: impl FnOnce() -> String,
    ) -> bool {
        named.is_in_scope(traces)
            && self
                .functions
                .as_ref()
                .is_none_or(|is_wanted| called_in(named).any(|function| is_wanted(function)))
            && self.admits_text(text)
    }

    fn admits_subject(&self, item: &Item) -> bool {
        let is_named = |is_wanted: &FunctionFilter| {
            item.event.function().is_some_and(|function| is_wanted(function))
        };
        item.has_chosen_process() && self.functions.as_ref().is_none_or(is_named)
    }

    fn admits_text(&self, text: impl FnOnce() -> String) -> bool {
        if self.matching.is_empty() && self.exclude.is_empty() {
            return true;
        }
        let text = text();
        let any = |patterns: &[Regex]| patterns.iter().any(|pattern| pattern.is_match(&text));
        (self.matching.is_empty() || any(&self.matching)) && !any(&self.exclude)
    }
}
