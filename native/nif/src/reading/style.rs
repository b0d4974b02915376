//! How the shell is to print, as `ferrotrace_lines` says, and the lines that are no event's.

use ferrotrace_analysis::calls::Only;
use ferrotrace_format::{Term, external};
use ferrotrace_text::{EventFormatter, Preferences, Syntax};
use ferrotrace_views::events::{Colour, Filter, ListingOptions, Painter, pattern, total_text};
use rustler::{Error, NifMap, NifResult, NifTaggedEnum};

use crate::control::settings::Shown;

/// As `ferrotrace_lines:style()` has it.
#[derive(NifMap, Clone, Copy)]
#[rustler(decode)]
pub struct Style {
    pub elixir: bool,
    /// Whether the node has Elixir's `Inspect`, and whether that is to write all terms or just structs.
    pub has_inspect: bool,
    pub inspects_all: bool,
    tree: bool,
    /// Whether a tree is drawn once it is whole. If not, its events are indented as they come.
    draws_trees: bool,
    pub width: usize,
    colour: bool,
    unicode: bool,
}

/// The rest of that map.
#[derive(NifMap)]
#[rustler(decode)]
pub struct Choices {
    fields: Vec<(String, Vec<String>)>,
    strings: bool,
    matching: Vec<String>,
    exclude: Vec<String>,
    only: Shown,
    last: Option<usize>,
}

impl Choices {
    /// The error is a pattern that is no regular expression.
    pub fn options(self, style: Style) -> Result<ListingOptions, String> {
        let compile = |all: Vec<String>| {
            all.into_iter().map(|text| pattern(&text).or(Err(text))).collect::<Result<_, _>>()
        };
        Ok(ListingOptions {
            indents: style.tree,
            draws_trees: style.draws_trees,
            draws_requests: style.tree,
            only: match self.only {
                Shown::All => None,
                Shown::SlowerThan(limit) => Some(Only::SlowerThan(limit)),
                Shown::Exceptions => Some(Only::Exceptions),
            },
            filter: Filter {
                matching: compile(self.matching)?,
                exclude: compile(self.exclude)?,
                ..Filter::default()
            },
            preferences: Preferences {
                fields: self.fields.into_iter().collect(),
                has_no_strings: !self.strings,
            },
            last: self.last,
            around_trigger: None,
        })
    }
}

impl Style {
    pub fn syntax(self) -> Syntax {
        if self.elixir { Syntax::Elixir } else { Syntax::Erlang }
    }

    pub fn painter(self) -> Painter {
        Painter { colour: self.colour, unicode: self.unicode }
    }
}

/// A line that is not an event's.
#[derive(NifTaggedEnum)]
#[rustler(decode)]
enum Remark<'a> {
    Notice(String),
    Plain(String),
    /// A function or a tag, and how often it came.
    Total(rustler::Term<'a>, u64),
}

#[rustler::nif]
fn format_remark(remark: Remark, style: Style) -> NifResult<String> {
    let formatter = EventFormatter::new(style.syntax(), "", style.width, false);
    let (colour, text) = match remark {
        Remark::Notice(text) => (Colour::Magenta, format!("ferrotrace: {text}")),
        Remark::Plain(text) => (Colour::Plain, text),
        Remark::Total(counted, count) => {
            (Colour::Plain, total_text(formatter, &recorded(counted)?, count))
        }
    };
    Ok(style.painter().line(colour, &text))
}

/// A small term of Ferrotrace's own making, as a reader would give it.
fn recorded(term: rustler::Term) -> NifResult<Term> {
    external::parse_whole(&term.to_binary()[1..]).or(Err(Error::BadArg))
}
