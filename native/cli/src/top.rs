//! `ferrotrace top`.

use std::io::Write;

use anyhow::{Result, ensure};
use ferrotrace_analysis::{By, Profile};
use ferrotrace_format::Function;
use ferrotrace_views::samples::{self, CpuTable, CpuView, Grouping};
use ferrotrace_views::{Order, Syntax, Top, filter, json};
use globset::GlobMatcher;
use serde_json::{Value, json};

use crate::choice::{self, one_of};
use crate::input::{Input, shows_samples, warn};
use crate::scope::ScopeFlags;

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
    /// Read the CPU samples, even where the trace has timed calls
    #[arg(long)]
    samples: bool,
    /// How to write names [default: erlang; on a terminal, the trace's language]
    #[arg(long, value_parser = choice::syntax())]
    syntax: Option<Syntax>,
    #[command(flatten)]
    scope: ScopeFlags,
}

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let Arguments { input, by, callers, sort, limit, samples, syntax, scope } = arguments;
    let syntax = &input.syntax(*syntax)?;
    let by = if callers.is_empty() { *by } else { By::Edge };
    let (mut replay, events) = scope.replay(input, Profile::new(by), |_| Ok(()))?;
    let metas = events.metas();
    Profile::finish(&mut replay, &metas);
    let callee = |function: &Function| filter::names(callers, function);
    let (limit, is_complete) = (input.most_rows(*limit, 20), events.is_complete());
    let check_callers = |rows: usize| {
        ensure!(
            callers.is_empty() || rows > 0,
            "no function of that name is called here; write module:function, or '*:function' for any module"
        );
        Ok(())
    };
    if shows_samples(&replay.cpu, *samples, replay.observer.is_timed())? {
        let view = CpuView::new(&replay, &metas, *syntax);
        let table = CpuTable::new(view, Grouping::By(by), *sort, &callee);
        check_callers(table.rows.len())?;
        input.show(
            || samples::json::cpu(&table, limit, is_complete),
            || table.lines(limit),
            out,
        )?;
    } else {
        let top =
            Top { replay: &replay, metas: &metas, syntax: *syntax, order: *sort, callee: &callee };
        check_callers(top.rows().len())?;
        if top.rows().is_empty() {
            warn(
                "no call here; check --pid and the times, or see what 'ferrotrace info' says the trace holds",
            );
        }
        let as_json = || {
            let rows = Value::from_iter(
                top.rows().into_iter().take(limit).map(|row| json::row(&top, row)),
            );
            let view = json!({"rows": rows, "unattributed_ns": top.unattributed().wall});
            json::with_caveats(view, &replay.caveats, is_complete, top.spelling())
        };
        input.show(as_json, || top.lines(limit), out)?;
    }
    input.conclude(events)
}
