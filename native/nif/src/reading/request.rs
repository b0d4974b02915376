//! What `ferrotrace_reader` can ask for, with `nil` for an option that is absent.

use std::fs::OpenOptions;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;

use ferrotrace_analysis::calls::By;
use ferrotrace_analysis::driver::{Driver, Query, Reading, Settings};
use ferrotrace_analysis::requests::Requests;
use ferrotrace_analysis::stacks::{CallStacks, CallsAndSamples, StackSource, Unit};
use ferrotrace_findings::Case;
use ferrotrace_format::{FileError, Function, Named, Source, Term};
use ferrotrace_text::Syntax;
use ferrotrace_views::stacks::Stacks;
use ferrotrace_views::tables::{Measure, Order, Selection};
use ferrotrace_views::views::dump::Dump;
use ferrotrace_views::views::memory::Memory;
use ferrotrace_views::views::overview::{self, Overview};
use ferrotrace_views::views::processes::Processes;
use ferrotrace_views::views::report::Report;
use ferrotrace_views::views::spans::Spans;
use ferrotrace_views::views::top::Top;
use ferrotrace_views::{FunctionFilter, View, notes, page};
use rustler::{Decoder, Env, Error, NifMap, NifResult, NifTaggedEnum};

use super::origin::{Origin, atoms_fit, failure};
use super::printing::Printing;
use super::rows;
use super::style::{Choices, Style};
use super::task::{Started, Task, Tuples, collecting};
use crate::control::secrets::SecretKeys;
use crate::vm::atoms;
use crate::vm::posix::NativePath;

/// An atom that names a variant.
pub struct Name<T>(T);

impl<'a, T: Named> Decoder<'a> for Name<T> {
    fn decode(term: rustler::Term<'a>) -> NifResult<Self> {
        let given = term.atom_to_string()?;
        T::NAMES
            .iter()
            .find(|(name, _)| *name == given)
            .map(|&(_, value)| Name(value))
            .ok_or(Error::BadArg)
    }
}

#[derive(NifTaggedEnum)]
#[rustler(decode)]
pub enum Request {
    /// The events as they are.
    Plain,
    Requests,
    Lines(Style, Choices),
    /// The rows of `analyze/1`.
    Rows,
    /// A view's lines, or `{nothing, Why}`.
    View(Name<Syntax>, ViewRequest),
}

#[derive(NifTaggedEnum)]
#[rustler(decode)]
pub enum ViewRequest {
    Top(TopOptions),
    Overview(TopOptions),
    Memory {
        limit: usize,
        interval: Option<i64>,
    },
    Processes {
        limit: usize,
        sort: Option<Name<Measure>>,
    },
    Dump {
        limit: usize,
    },
    Spans {
        limit: usize,
    },
    Report {
        page: Option<Target>,
        redact: SecretKeys,
    },
    /// Its lines say what the file lacks.
    Stacks {
        target: Target,
        samples: bool,
        waiting: bool,
        running: bool,
    },
}

#[derive(NifMap)]
#[rustler(decode)]
pub struct TopOptions {
    by: Name<By>,
    /// Module, function and arity, any of which can be left open.
    callers: Vec<(Option<String>, Option<String>, Option<u8>)>,
    sort: Option<Name<Order>>,
    samples: bool,
    waiting: bool,
    of_fun: bool,
    /// Only an overview may leave it out.
    limit: Option<usize>,
}

impl From<TopOptions> for Top {
    fn from(TopOptions { by, callers, sort, samples, waiting, of_fun, limit }: TopOptions) -> Self {
        let callees = (!callers.is_empty()).then(|| -> FunctionFilter {
            Arc::new(move |function: &Function| {
                callers.iter().any(|(module, name, arity)| {
                    module.as_ref().is_none_or(|module| **module == *function.module)
                        && name.as_ref().is_none_or(|name| **name == *function.name)
                        && arity.is_none_or(|arity| arity == function.arity)
                })
            })
        });
        let selection = Selection { order: sort.map(|sort| sort.0), callees };
        Top {
            by: by.0,
            selection,
            limit: limit.unwrap_or(overview::ROWS),
            source: StackSource::new(samples, waiting),
            is_of_fun: of_fun,
        }
    }
}

/// A file to write.
#[derive(NifMap)]
#[rustler(decode)]
pub struct Target {
    path: NativePath,
    overwrite: bool,
}

impl Target {
    /// As private as a trace, whose terms it may hold.
    fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), FileError> {
        let mut options = OpenOptions::new();
        options.write(true).create(true).truncate(true).create_new(!self.overwrite).mode(0o600);
        let written = options.open(&self.path.0).map(BufWriter::new).and_then(|mut file| {
            write(&mut file)?;
            file.flush()
        });
        written.map_err(|error| FileError { path: self.path.0.clone(), cause: error.into() })
    }
}

/// A task that gives nothing until its query is finished.
fn at_the_end<Q: Query + Send + 'static>(
    input: (Source, Settings),
    query: Q,
    result: impl Fn(&Q, &Reading) -> Result<Vec<Term>, FileError> + Send + 'static,
) -> Started {
    collecting(
        input,
        query,
        move |query, reading, is_done| {
            if is_done { result(query, reading) } else { Ok(Vec::new()) }
        },
    )
}

fn nothing(why: &str) -> Vec<Term> {
    vec![Term::Tuple(vec![Term::atom("nothing"), rows::text(why)])]
}

fn lines<V: View>(view: &V, query: &V::Query, reading: &Reading) -> Vec<Term> {
    view.why_empty(query).map_or_else(|| rows::texts(&view.lines(query, reading)), nothing)
}

fn show<V: View<Query: Send> + Send + 'static>(input: (Source, Settings), view: V) -> Started {
    at_the_end(input, view.query(), move |query, reading| Ok(lines(&view, query, reading)))
}

impl ViewRequest {
    fn start(self, mut input: (Source, Settings)) -> Started {
        match self {
            ViewRequest::Top(options) => show(input, Top::from(options)),
            ViewRequest::Overview(options) => show(input, Overview(options.into())),
            ViewRequest::Memory { limit, interval } => show(input, Memory { limit, interval }),
            ViewRequest::Processes { limit, sort } => {
                show(input, Processes { limit, order: sort.map(|sort| sort.0) })
            }
            ViewRequest::Spans { limit } => show(input, Spans { limit }),
            ViewRequest::Dump { limit } => show(input, Dump { limit }),
            ViewRequest::Report { page, redact } => {
                input.1.secrets = redact.0;
                at_the_end(input, Report::default().query(), move |evidence, traces| {
                    if let Some(target) = page.as_ref().filter(|_| !evidence.is_empty()) {
                        target.write(|file| {
                            file.write_all(page::report(Case { evidence, traces }).as_bytes())
                        })?;
                    }
                    Ok(lines(&Report::default(), evidence, traces))
                })
            }
            ViewRequest::Stacks { target, samples, waiting, running } => {
                let calls = CallStacks::new(
                    if running { Unit::Running } else { Unit::Wall },
                    0.0,
                    Vec::new(),
                );
                at_the_end(
                    input,
                    CallsAndSamples::new(calls, StackSource::new(samples, waiting)),
                    move |query, reading| match Stacks::new(query, reading) {
                        Ok(stacks) => target
                            .write(|file| stacks.fold(file, |_, _| {}))
                            .map(|()| rows::texts(&notes::lines(stacks.notes))),
                        Err(why) => Ok(nothing(why)),
                    },
                )
            }
        }
    }
}

impl Request {
    /// The error is the term to return.
    pub fn start(
        self,
        env: Env<'_>,
        origin: Origin,
        atom_room: usize,
    ) -> Result<(Driver, Box<dyn Task>), rustler::Term<'_>> {
        let is_live = matches!(origin, Origin::Live(..));
        let (source, failed) = (origin.open(env)?, |error| failure(env, error));
        // Events are refused before the first is given, and not halfway.
        let gives_events = !matches!(self, Request::Rows | Request::View(..));
        if gives_events && !atoms_fit(env, &source, atom_room).map_err(failed)? {
            return Err(env.error_tuple(atoms::too_many_atoms()));
        }
        let input = |syntax| (source, Settings { syntax: Some(syntax), ..Settings::default() });
        let started = match self {
            Request::Plain => {
                collecting(input(Syntax::Erlang), Tuples::default(), |tuples, _, _| {
                    Ok(std::mem::take(tuples).ready)
                })
            }
            Request::Requests => {
                collecting(input(Syntax::Erlang), Requests::default(), |requests, _, _| {
                    Ok(requests.ready.drain(..).map(|named| named.request.to_term()).collect())
                })
            }
            Request::Lines(style, choices) => {
                let options = choices
                    .options(style)
                    .map_err(|pattern| env.error_tuple((atoms::bad_regex(), pattern)))?;
                Printing::start(input(style.syntax()), style, options, is_live)
            }
            Request::Rows => {
                at_the_end(input(Syntax::Erlang), rows::VIEW.query(), |query, reading| {
                    Ok(rows::of(query, reading))
                })
            }
            Request::View(syntax, view) => view.start(input(syntax.0)),
        };
        started.map_err(failed)
    }
}
