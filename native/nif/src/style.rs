//! How the shell is to print, as `ferrotrace_lines` says, and the lines that are no event's.

use std::mem::MaybeUninit;

use ferrotrace_analysis::Only;
use ferrotrace_format::{RecordKind, Term, external};
use ferrotrace_views::{Colour, Layout, Painter, Preferences, Syntax, Wording};
use regex_lite::Regex;
use rustler::{Error, NifMap, NifResult, NifTaggedEnum};

/// As `ferrotrace_lines:style()` has it.
#[derive(NifMap, Clone, Copy)]
#[rustler(decode)]
pub struct Style {
    pub elixir: bool,
    /// Whether the node has Elixir's `Inspect`, and whether that is to write all terms or just structs.
    pub has_inspect: bool,
    pub inspects_all: bool,
    pub tree: bool,
    /// Whether a tree is drawn once it is whole. If not, its events are indented as they come.
    pub draws_trees: bool,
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
}

/// Chooses events by their whole text.
pub struct TextFilter {
    matching: Vec<Regex>,
    exclude: Vec<Regex>,
}

impl Choices {
    pub fn preferences(&self) -> Preferences {
        Preferences { fields: self.fields.iter().cloned().collect(), has_no_strings: !self.strings }
    }

    /// The error is a pattern that is no regular expression.
    pub fn filter(&self) -> Result<TextFilter, String> {
        let compile = |patterns: &[String]| -> Result<_, String> {
            patterns.iter().map(|pattern| Regex::new(pattern).or(Err(pattern.clone()))).collect()
        };
        Ok(TextFilter { matching: compile(&self.matching)?, exclude: compile(&self.exclude)? })
    }
}

impl TextFilter {
    /// The text is dear to make, and so is asked for only if needed.
    pub fn admits(&self, text: impl FnOnce() -> String) -> bool {
        if self.matching.is_empty() && self.exclude.is_empty() {
            return true;
        }
        let text = text();
        let any = |patterns: &[Regex]| patterns.iter().any(|pattern| pattern.is_match(&text));
        (self.matching.is_empty() || any(&self.matching)) && !any(&self.exclude)
    }
}

impl Style {
    pub fn wording(self, node: &str) -> Wording<'_> {
        let syntax = if self.elixir { Syntax::Elixir } else { Syntax::Erlang };
        Wording::new(syntax, node, self.width, self.tree)
    }

    pub fn layout(self) -> Layout<'static> {
        let painter = Painter { colour: self.colour, unicode: self.unicode };
        Layout { painter, utc_offset: &utc_offset }
    }
}

/// For text that goes to a file.
pub const PLAIN_LAYOUT: Layout =
    Layout { painter: Painter { colour: false, unicode: true }, utc_offset: &utc_offset };

/// The seconds by which local time is ahead of UTC at a wall time.
fn utc_offset(wall: i64) -> i64 {
    let (seconds, mut local) = (wall.div_euclid(1_000_000_000), MaybeUninit::<libc::tm>::uninit());
    // SAFETY: both pointers are valid for the call. It gives null, or else `local` once it has
    // filled that.
    let local = unsafe { libc::localtime_r(&seconds, local.as_mut_ptr()).as_ref() };
    local.map_or(0, |local| local.tm_gmtoff)
}

/// Which events are printed.
#[derive(NifTaggedEnum, Clone, Copy)]
#[rustler(decode)]
pub enum Shown {
    All,
    SlowerThan(i64),
    Exceptions,
}

impl Shown {
    pub fn only(self) -> Option<Only> {
        match self {
            Shown::All => None,
            Shown::SlowerThan(limit) => Some(Only::SlowerThan(limit)),
            Shown::Exceptions => Some(Only::Exceptions),
        }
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
    /// The kind and data of one of Ferrotrace's own records.
    Record(rustler::Term<'a>, rustler::Term<'a>),
}

#[rustler::nif]
fn word_remark(remark: Remark, style: Style) -> NifResult<String> {
    let (layout, wording) = (style.layout(), style.wording(""));
    Ok(match remark {
        Remark::Notice(text) => layout.notice(&text),
        Remark::Plain(text) => layout.whole_line(Colour::Plain, &text),
        Remark::Total(counted, count) => {
            let name = match recorded(counted)? {
                Term::Atom(tag) => tag.to_string(),
                function => wording.function(&function),
            };
            layout.whole_line(Colour::Plain, &format!("{count:>12} {name}"))
        }
        Remark::Record(kind, data) => {
            let kind = RecordKind::from_name(&kind.atom_to_string()?).ok_or(Error::BadArg)?;
            let text = wording.record_text(kind, &recorded(data)?).ok_or(Error::BadArg)?;
            layout.whole_line(Colour::Plain, &text)
        }
    })
}

/// A small term of Ferrotrace's own making, as a reader would give it.
fn recorded(term: rustler::Term) -> NifResult<Term> {
    external::parse_whole(&term.to_binary()[1..]).or(Err(Error::BadArg))
}
