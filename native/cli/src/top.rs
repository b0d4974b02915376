//! `ferrotrace top`.

use std::io::Write;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ferrotrace_analysis::{By, Profile};
use ferrotrace_format::Function;
use ferrotrace_views::{Order, Syntax, Top, filter, json};
use globset::GlobMatcher;
use serde_json::{Value, json};

use crate::input::{Input, warn};
use crate::scope::ScopeFlags;
use crate::syntax;

const BY: [(&str, By); 3] =
    [("function", By::Function), ("module", By::Module), ("process", By::Process)];
const ORDERS: [(&str, Order); 6] = [
    ("own", Order::Own),
    ("running", Order::Running),
    ("waiting", Order::Waiting),
    ("total", Order::Total),
    ("calls", Order::Calls),
    ("max", Order::Max),
];

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// What a row is for
    #[arg(long, default_value = "function", value_parser = one_of(&BY))]
    by: By,
    /// A row for each caller of these functions: shop:price/1, 'MyApp.Repo.*'
    #[arg(long, value_name = "GLOB", value_parser = filter::glob, conflicts_with = "by")]
    callers: Vec<GlobMatcher>,
    /// The column to sort by [default: own; running for processes; total for callers]
    #[arg(long, value_parser = one_of(&ORDERS))]
    sort: Option<Order>,
    /// How many rows; 0 for all [default: 20, with --json 0]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// How to write names
    #[arg(long, default_value = "erlang", value_parser = syntax::parser())]
    syntax: Syntax,
    #[command(flatten)]
    scope: ScopeFlags,
}

fn one_of<T: Copy + Send + Sync>(all: &'static [(&str, T)]) -> impl TypedValueParser<Value = T> {
    let value = |given: String| {
        all.iter().find(|(name, _)| *name == given).map_or(all[0].1, |(_, value)| *value)
    };
    PossibleValuesParser::new(all.iter().map(|(name, _)| *name)).map(value)
}

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let Arguments { input, by, callers, sort, limit, syntax, scope } = arguments;
    let profile = Profile::new(if callers.is_empty() { *by } else { By::Edge });
    let (mut replay, events) = scope.replay(input, profile, |_| Ok(()))?;
    let metas = events.metas();
    Profile::finish(&mut replay, &metas);
    let callee = |function: &Function| filter::names(callers, function);
    let top =
        Top { replay: &replay, metas: &metas, syntax: *syntax, order: *sort, callee: &callee };
    ensure!(
        callers.is_empty() || !top.rows().is_empty(),
        "no function of that name is called here; write module:function, or '*:function' for any module"
    );
    if top.rows().is_empty() {
        warn(
            "no call here; check --pid and the times, or see what 'ferrotrace info' says the trace holds",
        );
    }
    let limit = input.most_rows(*limit, 20);
    if input.json {
        let rows =
            Value::from_iter(top.rows().into_iter().take(limit).map(|row| json::row(&top, row)));
        writeln!(
            out,
            "{:#}",
            json::with_caveats(
                json!({"rows": rows}),
                &replay.caveats,
                events.is_complete(),
                top.spelling()
            )
        )?;
    } else {
        top.lines(limit).iter().try_for_each(|line| writeln!(out, "{line}"))?;
    }
    input.conclude(events)
}
