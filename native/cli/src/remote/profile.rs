//! `ferrotrace profile`: samples running nodes for a while, and says what they did.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use ferrotrace_analysis::calls::By;
use ferrotrace_analysis::driver::{Route, Scope, Settings};
use ferrotrace_analysis::stacks::StackSource;
use ferrotrace_export::Job;
use ferrotrace_export::pictures::flame_graph;
use ferrotrace_findings::Case;
use ferrotrace_format::Term;
use ferrotrace_text::Syntax;
use ferrotrace_views::page;
use ferrotrace_views::tables::Selection;
use ferrotrace_views::views::overview::{Overview, ROWS};
use ferrotrace_views::views::top::Top;

use super::controller::scratch_folder;
use super::feed::Order;
use super::outside::Plan;
use super::push::Push;
use super::sampling::Reach;
use super::session::{Loading, Request};
use super::{launch, options};
use crate::flags::check::Check;
use crate::flags::choice;
use crate::flags::secrets::Redaction;
use crate::input::Input;
use crate::output::{Output, has_ending};

const DEFAULT_MS: i64 = 10_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// Run this command, such as `mix test`, and profile the VM that it starts. The exit code is the command's
    #[arg(last = true, value_name = "COMMAND", conflicts_with_all = ["node", "os_pid", "address"])]
    command: Vec<OsString>,
    #[command(flatten)]
    reach: Reach,
    /// For how long to sample [default: 10s; a command until it ends; --push until stopped]
    #[arg(long, value_name = "DURATION", value_parser = options::milliseconds)]
    max_time: Option<i64>,
    /// Also keep the trace (.ftr, or a folder/), draw a flame graph (.svg), or write a page (.html)
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace a trace that exists
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    loading: Loading,
    /// Samples a second of each busy scheduler
    #[arg(long, value_name = "HZ", default_value = "99", value_parser = options::hertz)]
    sample_cpu: i64,
    /// How many functions; 0 for all [default: 10, with --json 0]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// How to write names [default: the node's language; with --json, erlang]
    #[arg(long, value_parser = choice::syntax())]
    syntax: Option<Syntax>,
    #[command(flatten)]
    redaction: Redaction,
    #[command(flatten)]
    check: Check,
    #[command(flatten)]
    push: Push,
}

pub fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let Arguments {
        command,
        reach,
        max_time,
        output,
        overwrite,
        loading,
        sample_cpu,
        redaction,
        ..
    } = arguments;
    let (picture, kept) = match output.as_deref() {
        Some(path) if has_ending(path, "svg") || has_ending(path, "html") => (Some(path), None),
        other => (None, other),
    };
    if let Some(folder) =
        picture.map(std::path::absolute).transpose()?.map(|path| path.with_file_name(""))
    {
        ensure!(folder.is_dir(), "cannot write in {}: there is no such folder", folder.display());
    }
    let (scratch, milliseconds) = (scratch_folder()?, max_time.unwrap_or(DEFAULT_MS));
    let (output, duration) =
        ((kept.unwrap_or(scratch.path()), *overwrite), |ms: i64| Duration::from_millis(ms as u64));
    // As `ferrotrace_preset` has it: five looks at the processes, or one a second.
    let interval = Some(duration((milliseconds / 5).clamp(100, 1000)));
    let plan = Plan { hertz: *sample_cpu as u32, interval, max_time: Some(duration(milliseconds)) };
    if let Some(url) = &arguments.push.url {
        let options = options::present([
            options::stream(false, Some("subscriber")),
            ("redact", Some(redaction.term())),
            ("sample_cpu", Some(Term::Integer(*sample_cpu))),
        ]);
        let request =
            [Request::record(&[], options, loading, None).pairs, loading.pairs()?].concat();
        let order = Order {
            reach: reach.clone(),
            request,
            plan: Plan { interval: None, max_time: None, ..plan },
        };
        return arguments.push.run(url, order, max_time.map_or(Duration::MAX, duration));
    }
    if !command.is_empty() {
        let launched =
            launch::run(command, Plan { max_time: max_time.map(duration), ..plan }, output)?;
        let route = Route {
            launched: command.iter().map(|word| word.to_string_lossy().into()).collect(),
            ..Route::default()
        };
        return launched.conclude(|file| {
            show(arguments, &Input::new(vec![file], reach.nodes.json), picture, route, out)
        });
    }
    let options = options::present([
        options::stream(true, None),
        ("max_time", Some(Term::Integer(milliseconds))),
        ("redact", Some(redaction.term())),
        ("sample_cpu", Some(Term::Integer(*sample_cpu))),
    ]);
    let mut request = Request::record(&[], options, loading, Some(output));
    request.pairs.push(("preset", Term::atom("profile")));
    let results = reach.record(request, plan, out)?;
    let input = Input::new(results.files.clone(), reach.nodes.json);
    if input.files.is_empty() {
        return results.check();
    }
    let shown = show(arguments, &input, picture, results.route.clone(), out);
    results.check().and(shown)
}

fn show(
    arguments: &Arguments,
    input: &Input,
    picture: Option<&Path>,
    route: Route,
    out: &mut dyn Write,
) -> Result<()> {
    let Arguments { limit, syntax, redaction, .. } = arguments;
    let page = picture.filter(|path| has_ending(path, "html"));
    let mut settings =
        Settings { route, ..input.redacting_settings(Scope::default(), *syntax, redaction) };
    if page.is_some() {
        // A page is for people, wherever the text goes.
        settings.syntax = *syntax;
    }
    let limit = input.most_rows(*limit, ROWS);
    let view = Overview(Top {
        by: By::Function,
        selection: Selection::default(),
        limit,
        source: StackSource::Cpu,
        is_of_fun: false,
    });
    let (evidence, driver) = input.read_view(&view, settings.clone())?;
    input.write_view(&view, &evidence, &driver, out)?;
    let case = Case { evidence: &evidence, traces: &driver.reading() };
    match picture.map(|path| Output::new(path, &input.files)).transpose()? {
        Some(file) if page.is_some() => file.put(&page::report(case))?,
        Some(mut file) => {
            let job = Job::new(&input.files, settings, &|_| {});
            flame_graph(&Job { source: StackSource::Cpu, is_by_process: true, ..job }, &mut file)?;
            file.finish()?;
        }
        None => {}
    }
    arguments.check.judge(case)
}
