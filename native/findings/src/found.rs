//! A finding as a rule gives it, and how it stands to the others.

use std::sync::Arc;

use ferrotrace_format::records::{CodePlace, ProcessKind, SchedulerKind};
use ferrotrace_format::{Function, Id};
use ferrotrace_text::family::named_function;

/// What a finding can be about. One that another finding explains is told as a symptom of that.
#[derive(Debug, Clone, PartialEq)]
pub enum Topic {
    /// That this process is behind with its work.
    Backlog(Arc<Id>),
    /// That processes are held up in this function, or fail there.
    Place(Function),
    /// That there are many of this kind, or that they have much of something.
    Kind(ProcessKind),
    /// The garbage collections of the processes with this name.
    Collections(String),
    /// Failures that were raised here, which those who called the process report too.
    Failure(CodePlace),
    /// That the spans of this function fail.
    Failing(Function),
    Timeouts,
    /// Failures for want of a process, a port or the like.
    Refusals,
    /// The VM's work on persistent terms that were replaced.
    Literals,
    Schedulers(SchedulerKind),
    /// Growth that no one table or process has, as when processes or their messages pile up.
    Memory,
    /// Growth in one table or process, which is no result of others waiting.
    OwnedMemory,
    /// A level that has a limit, by its name in a sentence.
    Level(&'static str),
}

/// The places of a stack.
pub fn places<'a>(stack: impl IntoIterator<Item = &'a CodePlace>) -> impl Iterator<Item = Topic> {
    stack.into_iter().map(|place| Topic::Place(named_function(&place.function)))
}

/// How a finding is told where another explains it.
#[derive(Default)]
pub enum Symptom {
    /// In the other's evidence, by its first sentence.
    #[default]
    Evidence,
    /// In the other's text, by these sentences, as they say something that is needed to find the cause.
    Text(Vec<String>),
    /// In the other's evidence, by this sentence.
    Brief(String),
    /// Not at all, as the other has said as much.
    Implied,
}

#[derive(Default)]
pub struct Found {
    /// From zero to one. With zero it is told only as the symptom of another.
    pub weight: f64,
    pub subject: String,
    /// Without their full stops.
    pub sentences: Vec<String>,
    /// The whole of what those have had to cut.
    pub uncut: Vec<String>,
    pub next: String,
    /// Any of these is enough for it to be explained.
    pub about: Vec<Topic>,
    pub explains: Vec<Topic>,
    pub symptom: Symptom,
}

impl Found {
    /// One that stands by itself.
    pub fn new(weight: f64, subject: String, text: String, next: String) -> Self {
        Found { weight, subject, sentences: vec![text], next, ..Found::default() }
    }

    /// With more sentences.
    pub fn and(mut self, sentences: impl IntoIterator<Item = String>) -> Self {
        self.sentences.extend(sentences);
        self
    }

    pub fn about(mut self, topics: impl IntoIterator<Item = Topic>) -> Self {
        self.about.extend(topics);
        self
    }

    pub fn explaining(mut self, topics: impl IntoIterator<Item = Topic>) -> Self {
        self.explains.extend(topics);
        self
    }

    pub fn told_as(self, symptom: Symptom) -> Self {
        Found { symptom, ..self }
    }

    pub fn is_explained_by(&self, other: &Found) -> bool {
        self.about.iter().any(|topic| other.explains.contains(topic))
    }
}
