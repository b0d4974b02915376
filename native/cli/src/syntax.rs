//! The `--syntax` flag.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ferrotrace_views::Syntax;

pub fn parser() -> impl TypedValueParser<Value = Syntax> {
    PossibleValuesParser::new(["erlang", "elixir"])
        .map(|name| if name == "elixir" { Syntax::Elixir } else { Syntax::Erlang })
}
