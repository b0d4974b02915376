//! Flags that take one of a few words.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ferrotrace_views::Syntax;

pub fn one_of<T: Copy + Send + Sync>(
    all: &'static [(&str, T)],
) -> impl TypedValueParser<Value = T> {
    let value = |given: String| {
        all.iter().find(|(name, _)| *name == given).map_or(all[0].1, |(_, value)| *value)
    };
    PossibleValuesParser::new(all.iter().map(|(name, _)| *name)).map(value)
}

pub fn syntax() -> impl TypedValueParser<Value = Syntax> {
    one_of(&[("erlang", Syntax::Erlang), ("elixir", Syntax::Elixir)])
}
