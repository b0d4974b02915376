//! `ferrotrace processes`.

use std::io::Write;

use anyhow::{Result, ensure};
use ferrotrace_views::samples::{self, Measure, ProcessSamples, ProcessTable};
use ferrotrace_views::{Syntax, json};
use serde_json::json;

use crate::choice::{self, one_of};
use crate::input::Input;
use crate::scope::ScopeFlags;

const MEASURES: [(&str, Measure); 3] = [
    ("mailbox", Measure::Mailbox),
    ("memory", Measure::Memory),
    ("reductions", Measure::Reductions),
];

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// What to sort by [default: the leaders by each in turn]
    #[arg(long, value_parser = one_of(&MEASURES))]
    sort: Option<Measure>,
    /// How many rows; 0 for all [default: 20, with --json 0]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// How to write names [default: erlang; on a terminal, the trace's language]
    #[arg(long, value_parser = choice::syntax())]
    syntax: Option<Syntax>,
    #[command(flatten)]
    scope: ScopeFlags,
}

pub fn run(
    Arguments { input, sort, limit, syntax, scope }: &Arguments,
    out: &mut impl Write,
) -> Result<()> {
    let (syntax, mut samples) = (&input.syntax(*syntax)?, ProcessSamples::default());
    let events = scope.read(input, |item, admitted| {
        if admitted {
            samples.take(item);
        }
        Ok(())
    })?;
    let ProcessSamples { mut leaders, mut caveats } = samples;
    ensure!(!leaders.0.is_empty(), samples::NO_PROCESSES);
    let (metas, scope) = (events.metas(), scope.scope());
    for meta in &metas {
        caveats.conclude(meta);
        if let Some(load) = leaders.0.get_mut(&meta.identity) {
            load.leaders.retain(|id, _| scope.is_about(id, meta));
        }
    }
    let (table, limit) =
        (ProcessTable::new(&leaders, &metas, *syntax, *sort), input.most_rows(*limit, 20));
    let as_json = || {
        let view = json::with_caveats(json!({}), &caveats, events.is_complete(), table.spelling);
        samples::json::with_processes(view, &table, limit)
    };
    input.show(as_json, || table.lines(limit), out)?;
    input.conclude(events)
}
