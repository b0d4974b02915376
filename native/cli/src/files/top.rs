//! `ferrotrace top`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ferrotrace_analysis::calls::By;
use ferrotrace_analysis::stacks::StackSource;
use ferrotrace_format::Named;
use ferrotrace_text::Syntax;
use ferrotrace_views::tables::{Order, Selection};
use ferrotrace_views::views::top::Top;
use globset::GlobMatcher;

use crate::flags::choice::{self, one_of};
use crate::flags::filter;
use crate::flags::scope::ScopeFlags;
use crate::input::Input;
use crate::live;
use crate::terminal::warn;

const BY: [(&str, By); 4] = [
    ("function", By::Function),
    ("line", By::Line),
    ("module", By::Module),
    ("process", By::Process),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Trace files. With none, it is the live view of a node
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Fail if a file is damaged or has no end
    #[arg(long, requires = "files")]
    strict: bool,
    /// What a row is for
    #[arg(long, default_value = "function", value_parser = one_of(&BY))]
    by: By,
    /// A row for each caller of these functions: shop:price/1, 'MyApp.Repo.*'
    #[arg(long, value_name = "GLOB", value_parser = filter::glob, conflicts_with = "by")]
    callers: Vec<GlobMatcher>,
    /// The column to sort by [default: own; running for processes; total for callers]
    #[arg(long, value_parser = one_of(Order::NAMES))]
    sort: Option<Order>,
    /// How many rows; 0 for all [default: 20, with --json 0]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// Read the CPU samples, even where the trace has timed calls
    #[arg(long)]
    samples: bool,
    /// Where processes wait, not where they run. It takes a trace with --sample-processes
    #[arg(long, conflicts_with = "samples")]
    waiting: bool,
    /// How to write names [default: the trace's language; with --json, erlang]
    #[arg(long, value_parser = choice::syntax())]
    syntax: Option<Syntax>,
    #[command(flatten)]
    scope: ScopeFlags,
    #[command(flatten)]
    live: live::Arguments,
}

pub fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let Arguments {
        files,
        strict,
        by,
        callers,
        sort,
        limit,
        samples,
        waiting,
        syntax,
        scope,
        live,
    } = arguments;
    if files.is_empty() {
        let is_plain =
            *by == By::Function && callers.is_empty() && sort.is_none() && !samples && !waiting;
        ensure!(
            is_plain && scope.scope().is_everything(),
            "those flags are for a file; the live view has keys in their place"
        );
        return live::run(live, *limit, *syntax, out);
    }
    let input = Input { files: files.clone(), json: live.reach.nodes.json, strict: *strict };
    let selection = Selection { order: *sort, callees: filter::functions(callers) };
    let top = Top {
        by: *by,
        selection,
        limit: input.most_rows(*limit, 20),
        source: StackSource::new(*samples, *waiting),
        is_of_fun: false,
    };
    let (query, driver) = input.read_view(&top, input.settings(scope.scope(), *syntax))?;
    if top.table(&query, &driver.reading()).is_empty() {
        ensure!(
            callers.is_empty(),
            "no function of that name is called here; write module:function, or '*:function' for any module"
        );
        warn(
            "no call here; check --pid and the times, or see what 'ferrotrace info' says the trace holds",
        );
    }
    input.write_view(&top, &query, &driver, out)
}
