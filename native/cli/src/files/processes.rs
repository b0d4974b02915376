//! `ferrotrace processes`.

use std::io::Write;

use anyhow::Result;
use ferrotrace_format::Named;
use ferrotrace_text::Syntax;
use ferrotrace_views::tables::Measure;
use ferrotrace_views::views::processes::Processes;

use crate::flags::choice::{self, one_of};
use crate::flags::scope::ScopeFlags;
use crate::input::Input;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// What to sort by [default: the leaders by each in turn]
    #[arg(long, value_parser = one_of(Measure::NAMES))]
    sort: Option<Measure>,
    /// How many rows; 0 for all [default: 20, with --json 0]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// How to write names [default: the trace's language; with --json, erlang]
    #[arg(long, value_parser = choice::syntax())]
    syntax: Option<Syntax>,
    #[command(flatten)]
    scope: ScopeFlags,
}

pub fn run(
    Arguments { input, sort, limit, syntax, scope }: &Arguments,
    out: &mut dyn Write,
) -> Result<()> {
    let view = Processes { order: *sort, limit: input.most_rows(*limit, 20) };
    input.show(&view, input.settings(scope.scope(), *syntax), out)
}
