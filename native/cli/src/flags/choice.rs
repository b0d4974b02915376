//! Flags that take one of a few words.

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

/// A spec of Elixir's begins with an alias or a colon.
pub fn syntax_of(specs: &[String]) -> Syntax {
    let begins = |spec: &String| {
        spec.trim_start().starts_with(|first: char| first.is_uppercase() || first == ':')
    };
    if specs.first().is_some_and(begins) { Syntax::Elixir } else { Syntax::Erlang }
}
