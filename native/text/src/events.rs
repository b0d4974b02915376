//! Writes the parts of an event: calls, results, exceptions and stacks.

use ferrotrace_format::{RecordDefinitions, Term};

use crate::fields::Preferences;
use crate::names::{NameFormatter, Syntax};
use crate::terms::TermFormatter;

/// The room for terms that stands for no limit.
pub const WHOLE: usize = 16 << 20;

/// Writes the terms of one line, within its room.
#[derive(Clone, Copy)]
pub struct EventFormatter<'a> {
    /// It writes the terms.
    pub terms: TermFormatter<'a>,
    /// About how many characters all the terms of a line may take.
    pub room: usize,
    /// Whether indentation shows a call's caller, so that the text need not.
    pub tree: bool,
}

impl<'a> EventFormatter<'a> {
    /// For the events of this node.
    pub fn new(syntax: Syntax, node: &'a str, room: usize, tree: bool) -> Self {
        EventFormatter { terms: TermFormatter::new(NameFormatter { syntax, node }), room, tree }
    }

    /// The same with field names for these records, which only Erlang's syntax has.
    pub fn with_records(self, records: &'a RecordDefinitions) -> Self {
        let records = (self.names().syntax != Syntax::Elixir).then_some((records, ""));
        EventFormatter { terms: TermFormatter { records, ..self.terms }, ..self }
    }

    /// The same as the user has asked.
    pub fn with_preferences(self, preferences: &'a Preferences) -> Self {
        EventFormatter {
            terms: TermFormatter { preferences: Some(preferences), ..self.terms },
            ..self
        }
    }

    /// The same with the records as the module of this `{Module, Function, _}` knows them.
    pub fn within(self, call: &'a Term) -> Self {
        let module = call.fields().first().and_then(Term::as_atom).unwrap_or_default();
        let records = self.terms.records.map(|(records, _)| (records, module));
        EventFormatter { terms: TermFormatter { records, ..self.terms }, ..self }
    }

    /// How it writes atoms, functions and pids.
    pub fn names(self) -> NameFormatter<'a> {
        self.terms.names
    }

    /// A term that has all the room to itself.
    pub fn term(self, term: &Term) -> String {
        self.terms.fit(term, self.room)
    }

    /// `{M, F, Arity}` as a name, or `{M, F, Arguments}` as a call.
    pub fn function(self, term: &Term) -> String {
        let Term::Tuple(items) = term else { return self.term(term) };
        match &items[..] {
            [Term::Atom(module), Term::Atom(name), Term::Integer(arity), result @ Term::Map(_)] => {
                let values = result.get("shown").map_or(&[][..], Term::items);
                format!("{}/{arity} {}", self.names().function(module, name), self.shown(values))
            }
            [Term::Atom(module), Term::Atom(name), Term::Integer(arity), ..] => {
                format!("{}/{arity}", self.names().function(module, name))
            }
            [Term::Atom(module), Term::Atom(name), Term::List(arguments)] => {
                format!(
                    "{}({})",
                    self.names().function(module, name),
                    self.terms.fit_all(arguments, self.room).join(", ")
                )
            }
            _ => self.term(term),
        }
    }

    /// The values of a `show`, as they stand after their function's name.
    pub fn shown(self, values: &[Term]) -> String {
        format!("({})", self.terms.fit_all(values, self.room).join(", "))
    }

    /// A line for each frame of a stack trace.
    pub fn stack(self, stack: &Term) -> Vec<String> {
        let place = |frame: &Term| {
            let Term::Tuple(items) = frame else { return None };
            let Term::List(file) = items.get(3)?.property("file")? else { return None };
            let character = |code: &Term| {
                if let Term::Integer(code) = code { char::from_u32(*code as u32) } else { None }
            };
            let file: String = file.iter().filter_map(character).collect();
            Some(format!(" ({file}:{})", self.term(items[3].property("line")?)))
        };
        match stack {
            Term::List(frames) => frames
                .iter()
                .map(|frame| self.function(frame) + &place(frame).unwrap_or_default())
                .collect(),
            other => vec![self.function(other)],
        }
    }
}
