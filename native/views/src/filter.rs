//! Which events a view shows. Gaps and triggers are shown whichever process or function is asked for.

use ferrotrace_analysis::requests::{Action, Request, Step};
use ferrotrace_format::{Class, Event, Function, Kind, RecordKind};
use globset::{Glob, GlobMatcher};
use regex::Regex;

use crate::item::Item;
use crate::requests::Named;
use crate::scope::Scope;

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

    fn covers(self, event: &Event, record: Option<RecordKind>) -> bool {
        match self {
            Tag::Kind(kind) => event.kind == kind,
            Tag::Return => matches!(event.kind, Kind::ReturnFrom | Kind::ExceptionFrom),
            Tag::Class(class) => class.kinds().contains(&event.kind),
            Tag::Record(kind) => record == Some(kind),
        }
    }
}

/// An empty list leaves nothing out.
#[derive(Default)]
pub struct Filter {
    /// The processes and the time.
    pub scope: Scope,
    /// Only events of these functions.
    pub functions: Vec<GlobMatcher>,
    /// Only events with one of these tags.
    pub tags: Vec<Tag>,
    /// Only events whose whole text matches one of these.
    pub matching: Vec<Regex>,
    /// No events whose whole text matches one of these.
    pub exclude: Vec<Regex>,
}

/// Reads a glob for [`names`].
pub fn glob(text: &str) -> Result<GlobMatcher, globset::Error> {
    Ok(Glob::new(text.trim())?.compile_matcher())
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
        !self.tags.is_empty() || !self.exclude.is_empty()
    }

    /// Whether it goes by more than processes and time.
    pub fn is_by_content(&self) -> bool {
        self.is_by_event() || !self.functions.is_empty() || !self.matching.is_empty()
    }

    /// Whether the event is shown. Its text is dear to make, and so is asked for only if needed.
    pub fn admits(&self, item: &Item, text: impl FnOnce() -> String) -> bool {
        let record = item.event.record().map(|(kind, _)| kind);
        !self.scope.is_early(item)
            && (self.tags.is_empty() || self.tags.iter().any(|tag| tag.covers(&item.event, record)))
            && (record.is_some_and(RecordKind::is_context) || self.admits_subject(item))
            && self.admits_text(text)
    }

    /// Whether a request began in the scope's time, and has one of its processes and one of the functions.
    /// `start` is that of the traces.
    pub fn admits_request(&self, named: &Named, start: i64, text: impl FnOnce() -> String) -> bool {
        let Request { steps, processes, .. } = &named.request;
        let is_named = |step: &Step| matches!(&step.action, Action::Call { function, .. } if names(&self.functions, function));
        self.scope.has_time(steps[0].start, start)
            && processes.iter().any(|process| self.scope.has_id(process, named.name(process)))
            && (self.functions.is_empty() || steps.iter().any(is_named))
            && self.admits_text(text)
    }

    fn admits_subject(&self, item: &Item) -> bool {
        let is_named = |function: &std::sync::Arc<Function>| names(&self.functions, function);
        self.scope.has_process(item)
            && (self.functions.is_empty() || item.event.function().is_some_and(is_named))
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
