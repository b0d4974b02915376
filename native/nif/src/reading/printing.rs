//! The lines that the shell prints.
//!
//! Three things only the node can tell: how Elixir's `Inspect` writes a struct, which records a
//! module defines, and a live process's name. So a batch first gives its [`Question`]s, and is
//! put into words once `ferrotrace_lines` has answered them.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ferrotrace_analysis::driver::{Driver, DriverError, Progress, Reading, Settings};
use ferrotrace_format::{Id, RecordDefinitions, Source, Term, external};
use ferrotrace_text::{EventFormatter, Inspection, Structs};
use ferrotrace_views::events::{Entry, Layout, Listing, ListingOptions};

use super::style::Style;
use super::task::{Answer, Batch, Started, Task};

/// Past this many modules, no more are asked for their records.
const MAX_MODULES: usize = 4000;

enum Question {
    Inspect(Term),
    Records(Arc<str>),
    Name(Arc<Id>),
}

pub struct Printing {
    listing: Listing,
    style: Style,
    /// Whether the events are happening now, so that the node knows its processes' names.
    is_live: bool,
    /// Those of the traces, and those that the node was asked for.
    records: RecordDefinitions,
    /// How many the traces had when they were last taken from them.
    taken_records: usize,
    asked_modules: HashSet<Arc<str>>,
    /// These two are of the latest batch.
    entries: Vec<Entry>,
    questions: Vec<Question>,
}

impl Task for Printing {
    fn batch(&mut self, driver: &mut Driver) -> Result<Batch, DriverError> {
        let progress = driver.batch(&mut self.listing)?;
        let ((entries, bytes), reading) = (self.listing.next_batch(), driver.reading());
        self.take_records(&reading);
        self.questions = self.questions_about(&entries, &reading);
        self.entries = entries;
        let terms =
            self.questions.iter().map(|question| self.question_term(question).into()).collect();
        Ok(Batch {
            progress: if self.listing.has_ready() { Progress::More } else { progress },
            terms,
            bytes,
        })
    }

    fn asks_questions(&self) -> bool {
        true
    }

    fn lines(&mut self, answers: Vec<Answer>, reading: &Reading) -> Vec<(String, Option<i64>)> {
        let (mut inspections, mut names) = (HashMap::new(), HashMap::new());
        for (question, answer) in self.questions.drain(..).zip(answers) {
            match (question, answer) {
                (Question::Inspect(term), Answer::Text(text)) => {
                    _ = inspections.insert(key(&term), Inspection::Text(text))
                }
                (Question::Inspect(term), Answer::ByFields) => {
                    _ = inspections.insert(key(&term), Inspection::ByFields)
                }
                (Question::Name(id), Answer::Text(name)) => _ = names.insert(id, name),
                (Question::Records(module), Answer::Records(records)) => {
                    records.into_iter().for_each(|(name, fields)| {
                        self.records.define((module.to_string(), name, fields))
                    });
                }
                _ => {}
            }
        }
        let inspected =
            |term: &Term| inspections.get(&key(term)).cloned().unwrap_or(Inspection::Hidden);
        let entries = std::mem::take(&mut self.entries);
        let line = |mut entry: Entry| {
            if let Entry::Event(event) = &mut entry {
                event.name = event
                    .tracee
                    .as_ref()
                    .and_then(|id| names.get(id).cloned())
                    .or(event.name.take());
            }
            (self.text(&entry, &inspected, reading), entry.time())
        };
        entries.into_iter().map(line).collect()
    }
}

impl Printing {
    pub fn start(
        (source, settings): (Source, Settings),
        style: Style,
        options: ListingOptions,
        is_live: bool,
    ) -> Started {
        let mut listing = Listing::new(options);
        let driver = Driver::new(source, settings, &mut listing)?;
        let (records, taken_records, asked_modules, entries, questions) = Default::default();
        Ok((
            driver,
            Box::new(Printing {
                listing,
                style,
                is_live,
                records,
                taken_records,
                asked_modules,
                entries,
                questions,
            }),
        ))
    }

    fn take_records(&mut self, reading: &Reading) {
        let count = reading.metas.iter().map(|meta| meta.records.count()).sum();
        if std::mem::replace(&mut self.taken_records, count) != count {
            reading
                .record_definitions()
                .definitions()
                .into_iter()
                .for_each(|one| self.records.define(one));
        }
    }

    fn questions_about(&mut self, entries: &[Entry], reading: &Reading) -> Vec<Question> {
        let (mut questions, mut asked_names) = (Vec::new(), HashSet::new());
        // A trace that has no definitions is from an earlier release, or is live and has just begun.
        let lacks_records = !self.style.elixir && (self.taken_records == 0 || self.is_live);
        for entry in entries {
            for function in entry.functions().into_iter().filter(|_| lacks_records) {
                if self.asked_modules.len() < MAX_MODULES
                    && self.asked_modules.insert(function.module.clone())
                {
                    questions.push(Question::Records(function.module.clone()));
                }
            }
            if let Entry::Event(event) = entry {
                let unasked =
                    event.tracee.as_ref().filter(|&id| self.is_live && asked_names.insert(id));
                questions.extend(unasked.cloned().map(Question::Name));
            }
            if self.style.has_inspect {
                questions.extend(
                    self.terms_to_inspect(entry, reading).into_iter().map(Question::Inspect),
                );
            }
        }
        questions
    }

    /// Writes the entry once with no answers, to find the terms that `Inspect` has to write.
    fn terms_to_inspect(&self, entry: &Entry, reading: &Reading) -> Vec<Term> {
        let found = RefCell::new(Vec::new());
        let note = |term: &Term| {
            if !found.borrow().contains(term) {
                found.borrow_mut().push(term.clone());
            }
            Inspection::Hidden
        };
        self.text(entry, &note, reading);
        found.take()
    }

    fn question_term(&self, question: &Question) -> Term {
        let Style { width, .. } = self.style;
        let terms = EventFormatter::new(self.style.syntax(), "", width, false).terms;
        let (tag, subject) = match question {
            Question::Inspect(term) => ("inspect", terms.with_cuts_as_text(term, width)),
            Question::Records(module) => ("records", Term::Binary(module.as_bytes().into())),
            Question::Name(id) => ("name", Term::Id(id.clone())),
        };
        Term::Tuple(vec![Term::atom(tag), subject])
    }

    fn text(
        &self,
        entry: &Entry,
        inspect: &dyn Fn(&Term) -> Inspection,
        reading: &Reading,
    ) -> String {
        let mut formatter =
            self.listing.options.formatter(reading, self.style.width).with_records(&self.records);
        if self.style.has_inspect {
            formatter.terms.structs =
                Structs::Inspected { inspect, is_for_all: self.style.inspects_all };
        }
        Layout::local(self.style.painter()).entry(formatter, entry)
    }
}

/// A term in a form that can be hashed.
fn key(term: &Term) -> Vec<u8> {
    let mut bytes = Vec::new();
    external::write(term, &mut bytes);
    bytes
}
