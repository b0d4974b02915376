//! Flags that take one of a few words.

use std::io::{self, IsTerminal};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ferrotrace_format::Named;
use ferrotrace_text::Syntax;

pub fn one_of<T: Copy + Send + Sync>(
    all: &'static [(&str, T)],
) -> impl TypedValueParser<Value = T> {
    let value = |given: String| {
        all.iter().find(|(name, _)| *name == given).map_or(all[0].1, |(_, value)| *value)
    };
    PossibleValuesParser::new(all.iter().map(|(name, _)| *name)).map(value)
}

pub fn syntax() -> impl TypedValueParser<Value = Syntax> {
    one_of(Syntax::NAMES)
}

/// For what comes from a node as it happens. A terminal gets the language in which the spec is written.
pub fn syntax_for(given: Option<Syntax>, specs: &[String]) -> Option<Syntax> {
    given.or_else(|| io::stdout().is_terminal().then(|| syntax_of(specs)))
}

/// A spec of Elixir's begins with an alias or a colon.
pub fn syntax_of(specs: &[String]) -> Syntax {
    let begins = |spec: &String| {
        spec.trim_start().starts_with(|first: char| first.is_uppercase() || first == ':')
    };
    if specs.first().is_some_and(begins) { Syntax::Elixir } else { Syntax::Erlang }
}
